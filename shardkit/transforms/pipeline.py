"""One field's way from its stored values to a batch."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.acceleration import accelerated
from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices, Keys, derive, make_key
from shardkit.core import layout
from shardkit.core.fields import Array, Field, Image
from shardkit.core.lazy import LazyArray
from shardkit.pixels import codec
from shardkit.pixels.rendering import AS_PIXELS, Finish, render
from shardkit.pixels.standardizing import standardize
from shardkit.transforms import functions
from shardkit.transforms.cuts import Cut
from shardkit.transforms.geometry import Geometry
from shardkit.transforms.images import cut_each, empty_results, render_cuts
from shardkit.transforms.steps import Steps, is_geometric

Dense = tuple[tuple[int, ...], np.dtype[Any]]
"""The shape and dtype that all the values of a column share."""


@dataclass(frozen=True)
class Subject:
    """The field that a pipeline acts on."""

    name: str
    """That of the stored field."""
    field: Field
    size: layout.Size | None = None
    """The height and width of every value, if they are known and shared."""
    is_mask: bool = False
    """Whether it holds classes, even if as floats."""
    fill: float | None = None
    """What it is padded with, unless a step names it. With None, the step's own value."""


class Lead(NamedTuple):
    """What the geometry of fields that move together is drawn for. Each has a row per sample."""

    sizes: Indices
    grid: Indices | None
    """The multiples at which a crop starts on a whole pixel of every field."""


class FieldPipeline:
    """Decodes and transforms one field. It has no state, so threads share it.

    `size` is the height and width of every result, if they are known and shared.
    """

    def __init__(
        self, subject: Subject, steps: Steps, size: layout.Size | None, fast: bool
    ) -> None:
        self.subject, self.field, self.steps, self.fast = subject, subject.field, steps, fast
        self.size = size
        steps.require_suit(self.field)
        self.normalize = steps.normalize
        if self.normalize:
            self.mean, self.std = self.normalize.in_stored_units(self.field)
        self._is_image = isinstance(self.field, Image)
        self._channels_last = layout.has_channels_last(self.field)
        self.to_chw = self._is_image and bool(self.normalize and self.normalize.layout == "CHW")
        self.dense = None if steps.has_functions else self._dense(size)
        """Shape and dtype of every result, if they are known and shared."""

    def _dense(self, size: layout.Size | None) -> Dense | None:
        shape: list[Any] = [None, None, 3]
        dtype = np.dtype(np.uint8)
        if isinstance(self.field, Array):
            shape, dtype = list(self.field.shape), self.field.dtype
        if self._is_image or self.steps.salted:
            shape[layout.plane_axes(self.field)] = size or (None, None)
        if None in shape:
            return None
        if self.to_chw:
            shape.insert(0, shape.pop())
        return tuple(shape), self.normalize.dtype if self.normalize else dtype

    def run(
        self, stored: Sequence[Any], keys: Keys, out: NDArray[Any] | None, lead: Lead | None = None
    ) -> list[Any]:
        """Fill `out` if there is one; otherwise return the results.

        `stored` is a column of stored values, or LazyArrays if the steps start with geometry.
        With a `lead`, the geometry is drawn for that, and scaled to this field.
        """
        if self._is_image and self.steps.is_one_cut and accelerated():
            return self._render(list(stored), keys, out, lead)
        is_only_normalized = self.normalize and not self.steps.salted
        if is_only_normalized and out is not None and _is_stacked(stored):
            standardize(stored, self.mean, self.std, out)
            return []
        values = self._one_by_one(stored, keys, lead)
        if self._is_image and self.steps.has_functions:
            values = map(self._after_functions, values, stored)
        targets = itertools.repeat(None) if out is None else out
        return list(map(self._deliver, values, targets))

    def geometry(self, sizes: ArrayLike, keys: Keys, lead: Lead | None, run: int = 0) -> Geometry:
        """What one run of steps does to values of these sizes and random keys."""
        if lead is None:
            return self.steps.geometry(run, Geometry(sizes), keys)
        return self.steps.geometries(lead.sizes, keys, lead.grid)[run].scaled_to(sizes)

    def _one_by_one(self, stored: Sequence[Any], keys: Keys, lead: Lead | None) -> Iterable[Any]:
        """Each value after the steps, made on demand so that it is still in the CPU's cache."""
        values: Iterable[Any] = (
            codec.decode(value, self.fast) if self._is_image else self.field.decode(value)
            for value in stored
        )
        for number, run in enumerate(self.steps.runs):
            if not is_geometric(run):
                step, salt = run[0]
                values = self._through_function(step, values, keys ^ salt, lead)
            elif number == 0 and (self._is_image or isinstance(stored[0], LazyArray)):
                geometry = self.geometry(layout.sizes_of(self.field, stored), keys, lead)
                values = self._cut_stored(stored, geometry)
            else:
                as_array = functions.as_picture if self._is_image else np.asarray
                arrays = list(map(as_array, values))
                geometry = self.geometry(layout.sizes_of(self.field, arrays), keys, lead, number)
                values = self._cut_arrays(arrays, geometry)
        return values

    def _through_function(
        self, step: Any, values: Iterable[Any], keys: Keys, lead: Lead | None
    ) -> Iterator[Any]:
        if lead is None:
            yield from functions.call_on_each(step, values, keys, self._channels_last)
            return
        for value, key in zip(values, keys[:, None], strict=True):
            (result,) = functions.call_on_each(step, [value], key, self._channels_last)
            functions.require_same_size(value, result, self._channels_last)
            yield result

    # Images

    @cached_property
    def _finish(self) -> Finish:
        if not self.normalize:
            return AS_PIXELS
        mean, std = (np.broadcast_to(figures, 3).tolist() for figures in (self.mean, self.std))
        return Finish(mean, std, self.to_chw)

    def _render(
        self, images: list[Any], keys: Keys, out: NDArray[Any] | None, lead: Lead | None
    ) -> list[Any]:
        """All the images and all their steps, through the kernel."""
        if out is not None and not self.steps.salted:
            render(images, None, out, self._finish, self.fast)
            return []
        geometry = self.geometry(codec.sizes_of(images), keys, lead)
        results = []
        if out is None:
            dtype = self.normalize.dtype if self.normalize else np.uint8
            results = empty_results(geometry.shape, self._finish, dtype)
        targets = results if out is None else out
        render_cuts(images, geometry, targets, self._finish, self.fast, self._fill(geometry))
        return results

    def _after_functions(self, value: Any, original: Any) -> Any:
        """An image as `Normalize` takes it, or with no `Normalize`, as it is delivered."""
        if self.steps.ends_in_torchvision and value.dtype.kind == "f":
            return functions.to_pixel_scale(value) if self.normalize else value.transpose(2, 0, 1)
        if not self.normalize:
            return value
        picture = functions.as_picture(value)
        if self.std.max() > 1:  # Or else the user has scaled the mean and std to suit.
            functions.require_pixel_scale(picture, original)
        return picture

    # Cutting

    def share_of_rows_read(self) -> float:
        """About how much of each LazyArray it reads, if the field has one shape; otherwise 1."""
        size = self.subject.size
        if not (self.field.dense and size):
            return 1
        keys = derive(make_key("trial"), np.arange(16))
        try:
            low, high, _, _ = self.geometry([size] * len(keys), keys, None).regions()
        except DataError:  # The first batch will report it, with the sample.
            return 1
        rows_read = (high - low)[:, 0]
        return float(rows_read.mean() / size[0])

    def _cut_stored(self, stored: Sequence[Any], geometry: Geometry) -> Iterator[Any]:
        """Each image or unread array, with only the region under its crop decoded or read."""
        fill = self._fill(geometry)
        if self._is_image:
            yield from cut_each(stored, geometry, self.fast, fill)
            return
        for array, cut in zip(stored, geometry.cuts(), strict=True):
            axis = len(array.shape) - (3 if self._channels_last else 2)
            region = array.crop(axis, cut.rows, cut.columns)
            yield self._cut(region, cut._replace(rows=slice(None), columns=slice(None)), fill)

    def _cut_arrays(self, arrays: list[NDArray[Any]], geometry: Geometry) -> Iterable[Any]:
        fill = self._fill(geometry)
        if self._is_image and all(map(_is_rgb, arrays)):
            return cut_each(arrays, geometry, self.fast, fill)
        if self._is_image and self.steps.ends_in_torchvision and arrays[0].dtype.kind == "f":
            fill = np.divide(fill, 255)
        return map(self._cut, arrays, geometry.cuts(), itertools.repeat(fill))

    def _cut(self, value: NDArray[Any], cut: Cut, fill: ArrayLike) -> NDArray[Any]:
        # Integers may be class codes, unless they are named channels such as a scene's bands.
        is_measured = value.dtype.kind == "f" or bool(getattr(self.field, "channels", None))
        blend = is_measured and not self.subject.is_mask
        if self._channels_last:
            return np.moveaxis(cut.of_planes(np.moveaxis(value, -1, 0), blend, fill), 0, -1)
        return cut.of_planes(value, blend, fill)

    def _fill(self, geometry: Geometry) -> ArrayLike:
        """What this field is padded with."""
        own = self.subject.fill
        if isinstance(geometry.fill, Mapping):
            return geometry.fill.get(self.subject.name, own or 0)
        return geometry.fill if own is None else own

    def _deliver(self, value: Any, target: NDArray[Any] | None) -> Any:
        """Normalise a value if asked to, and write it into `target` or into memory of its own."""
        if self.to_chw:
            value = np.asarray(value).transpose(2, 0, 1)
        if target is not None and value.shape != target.shape:
            raise DataError(
                f"it has shape {value.shape}, not {target.shape}; run `shardkit verify --deep`"
            )
        if self.normalize:
            value, mean, std = np.asarray(value), self.mean, self.std
            if self.to_chw:
                mean, std = mean[:, None, None], std[:, None, None]
            target = np.empty(value.shape, self.normalize.dtype) if target is None else target
            standardize(value, mean, std, target)
        elif target is None:
            is_view = isinstance(value, np.ndarray) and value.base is not None
            if is_view:  # It would keep the whole of its frame in memory.
                return np.array(value, order="C")
            return functions.owned(value)
        elif value.ndim == 3 and value.strides[1] < 0 < value.strides[2] and value.shape[2] == 3:
            # A mirrored RGB image, which NumPy would copy three bytes at a time.
            for channel in range(3):
                target[..., channel] = value[..., channel]
        else:
            target[...] = value
        return target


def _is_stacked(column: object) -> TypeGuard[NDArray[Any]]:
    return isinstance(column, np.ndarray) and column.ndim > 1


def _is_rgb(value: NDArray[Any]) -> bool:
    return value.dtype == np.uint8 and value.shape[2:] == (3,)
