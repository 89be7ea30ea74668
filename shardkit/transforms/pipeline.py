"""One field's way from its stored values to a batch."""

import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import override

from shardkit.base.acceleration import accelerated
from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Keys, derive, make_key
from shardkit.core.fields import Array, Field, Image
from shardkit.core.lazy import LazyArray
from shardkit.pixels import codec
from shardkit.pixels.rendering import AS_PIXELS, Finish, render
from shardkit.pixels.resample import Interpolation
from shardkit.pixels.standardizing import standardize
from shardkit.transforms.cuts import Cut
from shardkit.transforms.geometric import Geometric
from shardkit.transforms.geometry import Geometry
from shardkit.transforms.images import cut_each, empty_results, render_cuts
from shardkit.transforms.normalize import Normalize
from shardkit.transforms.steps import Salted, Seeded, Transform, foldable_runs, with_salts

Dense = tuple[tuple[int, ...], np.dtype[Any]]
"""The shape and dtype that all the values of a column share."""


class FieldPipeline:
    """Decodes and transforms one field. It has no state, so threads share it."""

    is_nullable = False

    def __init__(
        self,
        field: Field,
        transforms: Sequence[Transform],
        image_size: tuple[int, int] | None,
        fast: bool,
    ) -> None:
        self.field, self.fast = field, fast
        steps = list(transforms)
        self.normalize = steps[-1] if steps and isinstance(steps[-1], Normalize) else None
        if self.normalize:
            steps.pop()
            self.mean, self.std = self.normalize.in_stored_units(field)
        self.steps = with_salts(steps)
        self.runs = foldable_runs(self.steps)
        """The steps in groups that are applied as one."""
        for step in steps:
            self._check(step)
        self.has_functions = not all(isinstance(step, Geometric) for step in steps)
        self.is_one_cut = not self.has_functions and len(self.runs) <= 1
        """Whether the steps fold into one crop, resize, flip and turn for each sample."""
        self.dense = None if self.has_functions else self._dense(image_size)
        """Shape and dtype of every result, if they are known and shared."""

    def _check(self, step: object) -> None:
        if isinstance(step, Normalize):
            raise UsageError("Normalize must be the last transform of its list")
        if isinstance(step, type) or not (isinstance(step, Geometric | Seeded) or callable(step)):
            raise UsageError(f"{step!r} is not a transform; give an instance, or a function")
        has_planes = isinstance(self.field, Array) and len(self.field.shape) >= 2
        if isinstance(step, Geometric) and not (has_planes or isinstance(self.field, Image)):
            raise UsageError(f"{step} needs an Image, or an Array of two or more dimensions")
        if isinstance(step, Geometric) and _seems_channels_last(self.field):
            raise UsageError(
                f"{step} acts on the last two axes of {self.field}; if the last one holds "
                "channels, declare dims=('y', 'x', 'channel'), and otherwise declare any other dims"
            )

    @property
    def _channels_last(self) -> bool:
        if not isinstance(self.field, Array):
            return True
        axes = len(self.field.shape)
        return axes > 2 and self.field.channel_axis == axes - 1

    @property
    def _to_chw(self) -> bool:
        if self.normalize is None:
            return False
        return isinstance(self.field, Image) and self.normalize.layout == "CHW"

    def _dense(self, image_size: tuple[int, int] | None) -> Dense | None:
        shape: list[Any]
        if isinstance(self.field, Array):
            shape, dtype = list(self.field.shape), self.field.dtype
        else:
            height, width = image_size or (None, None)
            shape, dtype = [height, width, 3], np.dtype(np.uint8)
        plane = np.s_[-3:-1] if self._channels_last else np.s_[-2:]
        for step, _ in self.steps:
            size = None if None in shape[plane] else tuple(shape[plane])
            shape[plane] = step.output_size(size) or (None, None)
        if None in shape:
            return None
        if self._to_chw:
            shape.insert(0, shape.pop())
        return tuple(shape), self.normalize.dtype if self.normalize else dtype

    def geometry(
        self, sizes: ArrayLike, keys: Keys, steps: Iterable[Salted] | None = None
    ) -> Geometry:
        """What geometric `steps`, by default all, do to samples of these sizes and random keys."""
        if steps is None:
            steps = self.steps
        geometry = Geometry(sizes)
        for step, salt in steps:
            step.apply(geometry, keys ^ salt)
        return geometry

    def run(self, stored: Sequence[Any], keys: Keys, out: NDArray[Any] | None) -> list[Any]:
        """Fill `out` if there is one; otherwise return the results.

        `stored` is a column of stored values, or LazyArrays if the steps start with geometry.
        """
        if isinstance(self.field, Image) and self.is_one_cut and accelerated():
            return self._render(list(stored), keys, out)
        is_only_normalized = self.normalize and not self.steps
        if is_only_normalized and out is not None and _is_stacked(stored):
            standardize(stored, self.mean, self.std, out)
            return []
        targets = itertools.repeat(None) if out is None else out
        return list(map(self._deliver, self._one_by_one(stored, keys), targets))

    def _one_by_one(self, stored: Sequence[Any], keys: Keys) -> Iterable[Any]:
        """Each value after the steps, made on demand so that it is still in the CPU's cache."""
        is_image = isinstance(self.field, Image)
        values: Iterable[Any] = (
            codec.decode(value, self.fast) if is_image else self.field.decode(value)
            for value in stored
        )
        for number, steps in enumerate(self.runs):
            first_step, salt = steps[0]
            if not isinstance(first_step, Geometric):
                values = _call(first_step, values, keys ^ salt)
            elif is_image and number == 0:
                geometry = self.geometry(codec.sizes_of(list(stored)), keys, steps)
                values = cut_each(stored, geometry, self.fast, self._fill(geometry))
            elif number == 0 and isinstance(stored[0], LazyArray):
                values = self._read_cuts(stored, keys, steps)
            else:
                values = self._cut_all(list(map(np.asarray, values)), keys, steps)
        return values

    @cached_property
    def _finish(self) -> Finish:
        if not self.normalize:
            return AS_PIXELS
        mean, std = (np.broadcast_to(figures, 3).tolist() for figures in (self.mean, self.std))
        return Finish(mean, std, self._to_chw)

    def _render(self, images: list[Any], keys: Keys, out: NDArray[Any] | None) -> list[Any]:
        """All the images and all their steps, in one call of the kernel."""
        if out is not None and not self.steps:
            render(images, None, out, self._finish, self.fast)
            return []
        geometry = self.geometry(codec.sizes_of(images), keys)
        results = []
        if out is None:
            dtype = self.normalize.dtype if self.normalize else np.uint8
            results = empty_results(geometry.shape, self._finish, dtype)
        targets = results if out is None else out
        render_cuts(images, geometry, targets, self._finish, self.fast, self._fill(geometry))
        return results

    def _fill(self, geometry: Geometry) -> Any:
        return geometry.fill

    @property
    def interpolation(self) -> Interpolation:
        """The filter of its first resize."""
        named = [step.interpolation for step, _ in self.steps if hasattr(step, "interpolation")]
        return named[0] if named else "bilinear"

    @property
    def starts_with_geometry(self) -> bool:
        """Whether its first step is a crop, resize, flip or turn."""
        return bool(self.steps) and isinstance(self.steps[0][0], Geometric)

    def share_of_rows_read(self) -> float:
        """About how much of each LazyArray it reads, if the field has one shape; otherwise 1."""
        if not self.field.dense:
            return 1
        size = self._plane_of(self.field.dense[0])
        keys = derive(make_key("trial"), np.arange(16))
        try:
            low, high, _, _ = self.geometry([size] * len(keys), keys, self.runs[0]).regions()
        except DataError:  # The first batch will report it, with the sample.
            return 1
        rows_read = (high - low)[:, 0]
        return float(rows_read.mean() / size[0])

    def _plane_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The height and width within the shape of a value."""
        return shape[-3:-1] if self._channels_last else shape[-2:]

    def _read_cuts(
        self, arrays: Sequence[LazyArray], keys: Keys, steps: list[Salted]
    ) -> Iterable[Any]:
        """Each array after the steps, with only the region under its crop read from storage."""
        geometry = self.geometry([self._plane_of(array.shape) for array in arrays], keys, steps)
        for array, cut in zip(arrays, geometry.cuts(), strict=True):
            axis = len(array.shape) - (3 if self._channels_last else 2)
            region = array.crop(axis, cut.rows, cut.columns)
            yield self._cut(
                region, cut._replace(rows=slice(None), columns=slice(None)), self._fill(geometry)
            )

    def _cut_all(self, values: list[Any], keys: Keys, steps: list[Salted]) -> Iterable[Any]:
        geometry = self.geometry([self._plane_of(value.shape) for value in values], keys, steps)
        if isinstance(self.field, Image) and all(map(_is_rgb, values)):
            return cut_each(values, geometry, self.fast, self._fill(geometry))
        return map(self._cut, values, geometry.cuts(), itertools.repeat(self._fill(geometry)))

    def _cut(self, value: NDArray[Any], cut: Cut, fill: ArrayLike) -> NDArray[Any]:
        # Integers may be class codes, unless they are named channels such as a scene's bands.
        blend = value.dtype.kind == "f" or bool(getattr(self.field, "channels", None))
        if self._channels_last:
            return np.moveaxis(cut.of_planes(np.moveaxis(value, -1, 0), blend, fill), 0, -1)
        return cut.of_planes(value, blend, fill)

    def _deliver(self, value: Any, target: NDArray[Any] | None) -> Any:
        """Normalise a value if asked to, and write it into `target` or into memory of its own."""
        if self._to_chw:
            value = np.asarray(value).transpose(2, 0, 1)
        if target is not None and value.shape != target.shape:
            raise DataError(
                f"it has shape {value.shape}, not {target.shape}; run `shardkit verify --deep`"
            )
        if self.normalize:
            value, mean, std = np.asarray(value), self.mean, self.std
            if self._to_chw:
                mean, std = mean[:, None, None], std[:, None, None]
            target = np.empty(value.shape, self.normalize.dtype) if target is None else target
            standardize(value, mean, std, target)
        elif target is None:
            is_view = isinstance(value, np.ndarray) and value.base is not None
            if is_view:  # It would keep the whole of its frame in memory.
                return np.array(value, order="C")
            return _owned(value)
        elif value.ndim == 3 and value.strides[1] < 0 < value.strides[2] and value.shape[2] == 3:
            # A mirrored RGB image, which NumPy would copy three bytes at a time.
            for channel in range(3):
                target[..., channel] = value[..., channel]
        else:
            target[...] = value
        return target


class NullablePipeline(FieldPipeline):
    """For a field that some samples lack: their results are None, and a batch is a list."""

    is_nullable = True

    def __init__(self, field: Field, transforms: Sequence[Transform], fast: bool) -> None:
        super().__init__(field, transforms, None, fast)
        self.dense, self.has_functions = None, False

    @override
    def run(self, stored: Sequence[Any], keys: Keys, out: NDArray[Any] | None) -> list[Any]:
        rows = [row for row, value in enumerate(stored) if value is not None]
        results: list[Any] = [None] * len(stored)
        if rows:
            made = super().run([stored[row] for row in rows], keys[rows], None)
            for row, result in zip(rows, made, strict=True):
                results[row] = result
        return results


def _seems_channels_last(field: Field) -> bool:
    """Whether an array that declares no axes has the shape of an image, such as (H, W, 3)."""
    if not isinstance(field, Array) or field.dims or field.channels or len(field.shape) < 3:
        return False
    return field.shape[-1] in (1, 2, 3, 4) and field.shape[-3] not in (1, 2, 3, 4)


def _is_stacked(column: object) -> TypeGuard[NDArray[Any]]:
    return isinstance(column, np.ndarray) and column.ndim > 1


def _is_rgb(value: NDArray[Any]) -> bool:
    return value.dtype == np.uint8 and value.shape[2:] == (3,)


def _owned(value: Any) -> Any:
    """Arrays as the caller expects them: contiguous and writable."""
    return np.require(value, None, ("C", "W")) if isinstance(value, np.ndarray) else value


def _call(step: Any, values: Iterable[Any], keys: Keys) -> Iterable[Any]:
    # Generators, since `map` would take a function's StopIteration for the end of the batch.
    if isinstance(step, Seeded):
        generators = map(np.random.default_rng, keys.tolist())
        return (step.function(_owned(v), rng) for v, rng in zip(values, generators, strict=True))
    return (step(_owned(value)) for value in values)
