"""A label for each pixel: a class or a target where it is known, and otherwise `ignore`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.precision import loss_in
from shardkit.core.fields import Scalar
from shardkit.core.stats import FieldStats, channel_stats
from shardkit.sources.geotiff.grid import Box
from shardkit.sources.geotiff.rasters import Reader, in_dtype
from shardkit.sources.geotiff.scenes import Scene


class TileLabel(NamedTuple):
    """The label of one tile."""

    values: NDArray[Any]
    is_ignored: NDArray[np.bool_]


class PixelLabels(ABC):
    """How the field `label` is made, where it has a value for each pixel.

    Attributes:
        dtype: Of the field. With floats, the labels are the targets of a regression.
        ignore: The label where there is none, or where the image is not valid.
        background: The label that means that nothing was marked, if there is one.
    """

    def __init__(
        self, dtype: np.dtype[Any], known: Iterable[float], ignore: float, background: float | None
    ) -> None:
        """`known` are the classes that the statistics list even if no pixel has them."""
        self.dtype, self.ignore, self.background = dtype, ignore, background
        self._known = sorted({*known, ignore})
        unfit = [value for value in self._known if in_dtype(value, dtype) is None]
        if unfit:
            raise UsageError(
                f"{dtype} labels cannot hold {unfit[0]}; choose another --label-dtype, "
                "or another --ignore"
            )

    @abstractmethod
    def _fill(
        self, label: NDArray[Any], reader: Reader, scene: Scene, box: Box, valid: NDArray[np.bool_]
    ) -> NDArray[np.bool_] | None:
        """Set the pixels that have a label. Say which, if a target may equal `ignore` by chance."""

    def files_of(self, scene: Scene) -> Sequence[str]:
        """The files that a scene's label depends on, beside the scene's own rasters."""
        return ()

    def attrs(self) -> dict[str, Any]:
        """The source's attributes that say what the labels mean."""
        return {"ignore": self.ignore}

    def notes(self) -> Iterator[str]:
        """What the user should know about the labels."""
        are_targets = self.dtype.kind == "f" and "class_map" not in self.attrs()
        if are_targets and not math.isnan(self.ignore):
            yield (
                f"Missing targets become {self.ignore:g}, which a real target may equal; "
                "to make them NaN, pass --ignore nan"
            )

    def read(self, reader: Reader, scene: Scene, box: Box, valid: NDArray[np.bool_]) -> TileLabel:
        """The label in a box of a scene. `valid` says where the image has its pixels."""
        label = np.full(valid.shape, self.ignore, self.dtype)
        present = self._fill(label, reader, scene, box, valid)
        if present is not None and self.dtype.kind == "f":
            return TileLabel(label, ~present)
        return TileLabel(label, label == self.ignore)

    def share_labelled(self, label: TileLabel) -> float:
        """The share of a tile's pixels that are neither ignored nor background."""
        is_labelled = ~label.is_ignored
        if self.background is not None:
            is_labelled &= label.values != self.background
        return float(is_labelled.mean())

    def measure(self, label: TileLabel) -> FieldStats:
        """The count of ignored pixels, with that of each class or the moments of the targets."""
        ignored = int(np.count_nonzero(label.is_ignored))
        if self.dtype.kind == "f":
            return channel_stats(label.values[None], ~label.is_ignored) | {"ignored": ignored}
        values, counts = np.unique(label.values, return_counts=True)
        found = dict.fromkeys(self._known, 0)
        found |= zip(values.tolist(), counts.tolist(), strict=True)
        del found[self.ignore]
        histogram = {str(value): found[value] for value in sorted(found)}
        return {"histogram": histogram, "ignored": ignored}


def label_dtype(
    given: DTypeLike | None, known: Sequence[float], stored: Iterable[DTypeLike] = ()
) -> np.dtype[Any]:
    """The type that was given, or else the smallest for the known labels and the stored types."""
    if given:
        return Scalar(given).dtype
    if any(map(math.isnan, known)):
        return np.dtype("float32")
    for name in ("uint8", "int8", "int16", "int32", "int64"):
        if all(in_dtype(value, np.dtype(name)) is not None for value in known):
            break
    return np.result_type(name, *stored)


def require_fit(codes: NDArray[Any], dtype: np.dtype[Any], origin: str) -> None:
    """Raise if labels would change in the field's type. `origin` says where they are from."""
    loss = loss_in(dtype, codes)
    if loss:
        for_targets = ", and for the targets of a regression --ignore nan"
        remedy = f"such as {codes.dtype}{for_targets if codes.dtype.kind == 'f' else ''}"
        raise DataError(f"{origin} {loss}; choose another --label-dtype, {remedy}")
