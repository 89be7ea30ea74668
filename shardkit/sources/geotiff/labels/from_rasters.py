"""A tile's label: classes where the image and the label are both there, and otherwise `ignore`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.precision import loss_in
from shardkit.core.fields import Scalar
from shardkit.core.stats import FieldStats
from shardkit.sources.geotiff.grid import Box
from shardkit.sources.geotiff.labels.class_map import ClassMap
from shardkit.sources.geotiff.layers import Layer, Patch
from shardkit.sources.geotiff.rasters import BandName, Reader, in_dtype
from shardkit.sources.geotiff.scenes import Scene


class Labels:
    """How the scenes' label rasters become the field `label`, by a class map or as they are."""

    def __init__(
        self,
        scenes: Sequence[Scene],
        class_map: ClassMap | None,
        ignore: int,
        dtype: DTypeLike | None,
    ) -> None:
        self._map, self._ignore = class_map, ignore
        self._kinds = _distinct_layers(scenes)
        known = class_map.classes if class_map else [ignore]
        if dtype:
            self.dtype = Scalar(dtype).dtype
        elif class_map:
            self.dtype = _smallest_for(known)
        else:  # Earth Engine exports class codes as floats.
            stored = [layer.bands[0].dtype for layer in self._kinds]
            whole = [np.int16 if each.kind == "f" else each for each in stored]
            self.dtype = np.result_type(_smallest_for(known), *whole)
        unfit = [value for value in known if in_dtype(value, self.dtype) is None]
        if unfit:
            raise UsageError(
                f"{self.dtype} labels cannot hold {unfit[0]}; choose another --label-dtype, "
                "or another --ignore"
            )

    def attrs(self) -> dict[str, Any]:
        """The source's attributes that say what the labels mean."""
        attrs: dict[str, Any] = {"ignore": self._ignore}
        if self._map:
            attrs["class_map"] = str(self._map)
        return attrs

    def notes(self) -> Iterator[str]:
        """A note for each nodata value that looks as if it were meant as a class."""
        for layer in self._kinds:
            nodata = layer.bands[0].nodata
            if nodata == 0 or (self._map and nodata in self._map.codes):
                yield (
                    f"The label {nodata:g} is nodata in {layer.raster.file}, so it is ignored; "
                    "if it is a class, give the class map an entry such as missing=0"
                )

    def read(
        self, reader: Reader, scene: Scene, box: Box, valid: NDArray[np.bool_]
    ) -> NDArray[Any]:
        """The label in a box of a scene. `valid` says where the image has its pixels."""

        def read_band(name: BandName) -> tuple[Patch, str]:
            layer = scene.labels[name]
            return layer.read(reader, box), f"band {layer.bands[0].number} of {layer.raster.file}"

        band = next(iter(scene.labels))
        label = np.full(valid.shape, self._ignore, self.dtype)
        if self._map:
            classes = self._map.apply(read_band, band, valid)
            np.copyto(label, classes, casting="unsafe", where=valid)
            return label
        patch, origin = read_band(band)
        present = valid & ~patch.missing[0]
        codes = patch.values[0][present]
        loss = loss_in(self.dtype, codes)
        if loss:
            raise DataError(f"{origin} {loss}; choose another --label-dtype, such as {codes.dtype}")
        label[present] = codes
        return label

    def measure(self, label: NDArray[Any]) -> FieldStats:
        """The statistics of one label: how many pixels each class has, and how many are ignored."""
        values, counts = np.unique(label, return_counts=True)
        found = dict.fromkeys(self._map.classes if self._map else [self._ignore], 0)
        found |= zip(values.tolist(), counts.tolist(), strict=True)
        ignored = found.pop(self._ignore)
        return {
            "histogram": {str(value): found[value] for value in sorted(found)},
            "ignored": ignored,
        }


def _distinct_layers(scenes: Sequence[Scene]) -> list[Layer]:
    """One of the scenes' label layers for each pair of a dtype and a nodata value."""
    layers = {}
    for scene in scenes:
        layer = next(iter(scene.labels.values()))
        band = layer.bands[0]
        layers[band.dtype, str(band.nodata)] = layer  # As text, since NaN does not equal itself.
    return list(layers.values())


def _smallest_for(values: Sequence[int]) -> np.dtype[Any]:
    """The smallest integer type that holds all these values."""
    for name in ("uint8", "int8", "int16", "int32"):
        dtype = np.dtype(name)
        if all(in_dtype(value, dtype) is not None for value in values):
            return dtype
    return np.dtype("int64")
