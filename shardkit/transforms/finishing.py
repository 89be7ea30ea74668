"""The end of a field's way that a device can take over: flips, turns, casting and normalising.

The host then hands over stored numbers, which take a half or a quarter of the bytes of float32.
"""

import copy
import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Keys
from shardkit.core import layout
from shardkit.core.fields import Field
from shardkit.transforms.geometry import Geometry
from shardkit.transforms.pipeline import Dense, FieldPipeline, Lead

MIRRORS = "mirrors"
MIRRORS_ROW: Dense = (3,), np.dtype(np.int32)
"""Whether to transpose a sample's plane, and after that the steps of its rows and columns: ±1."""

Mirroring = Literal["none", "flips", "flips and turns"]


class Unfinished(NamedTuple):
    """A column as it leaves the host. Each part has a row for each sample, or is None."""

    values: Any
    """An array, or a list of arrays if their shapes vary. So is `static`."""
    mean: Any = None
    std: Any = None
    static: Any = None
    """With `mean` and `std`, as in `Source.stored_form`."""
    mirrors: Any = None
    """See `MIRRORS_ROW`."""


class Planes(NamedTuple):
    """Consecutive channels of a result that are consecutive in `values`, or in `static`."""

    is_static: bool
    start: int
    stop: int


@dataclass(frozen=True)
class Finishing:
    """What a device does to an `Unfinished` column, in the order of these attributes.

    All arithmetic is `(value - mean) / std` in float32, so the results equal the host's.
    """

    columns: dict[str, str]
    """For each part that it has, the column in which the host makes it."""
    shape: tuple[int | None, ...]
    """Of one value before any step, with None for what varies."""
    mirroring: Mirroring
    rows_axis: int
    """The axis of a value's rows. The next is that of its columns."""
    planes: list[Planes]
    """How static planes go among the rescaled ones, if there are any."""
    channel_axis: int
    to_chw: bool
    figures: tuple[NDArray[np.float32], NDArray[np.float32]] | None
    """The mean and std of `Normalize`, which broadcast over one value."""
    dtype: str | None
    """The name of the type that `Normalize` gives."""


class HostPipeline(FieldPipeline):
    """A pipeline without its `Normalize`, and without the flips and turns that are left.

    `field` is what it reads, which may be one part of the whole pipeline's field.
    """

    def __init__(self, whole: FieldPipeline, field: Field, mirroring: Mirroring) -> None:
        self._whole, self._mirroring = whole, mirroring
        steps = copy.copy(whole.steps)
        steps.normalize = None
        super().__init__(
            dataclasses.replace(whole.subject, field=field), steps, whole.size, whole.fast
        )

    @override
    def geometry(self, sizes: ArrayLike, keys: Keys, lead: Lead | None, run: int = 0) -> Geometry:
        geometry = super().geometry(sizes, keys, lead, run)
        if self._mirroring != "none":
            geometry.flip = np.zeros_like(geometry.flip)
        if self._mirroring == "flips and turns":
            geometry.transposed = np.zeros_like(geometry.transposed)
        return geometry

    def mirrors(self, stored: Any, keys: Keys, lead: Lead | None) -> NDArray[np.int32]:
        """What `run` leaves undone, with a `MIRRORS_ROW` for each value."""
        geometry = super().geometry(layout.sizes_of(self.field, stored), keys, lead)
        transposed = geometry.transposed[:, None]
        flips = np.where(transposed, geometry.flip[:, ::-1], geometry.flip)
        is_turn_left = transposed & (self._mirroring == "flips and turns")
        return np.hstack([is_turn_left, np.where(flips, -1, 1)]).astype(np.int32)

    @override
    def _after_functions(self, value: Any, original: Any) -> Any:
        picture = self._whole._after_functions(value, original)
        channels = len(self._whole.mean)
        if channels not in (1, picture.shape[-1]):
            raise DataError(
                f"a function gave an image of shape {picture.shape}, and Normalize is for "
                f"{channels} channels; give it one mean and one std"
            )
        return picture if picture.dtype == np.uint8 else picture.astype(np.float32)
