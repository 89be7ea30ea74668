"""A tile's label: classes where the image and the label are both there, and otherwise `ignore`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.precision import loss_in
from shardkit.core.fields import Scalar
from shardkit.sources.geotiff.class_map import ClassMap
from shardkit.sources.geotiff.grid import Box
from shardkit.sources.geotiff.layers import Patch
from shardkit.sources.geotiff.rasters import BandName, Reader, in_dtype
from shardkit.sources.geotiff.scenes import Scene


class Labels:
    def __init__(
        self,
        scenes: Sequence[Scene],
        class_map: ClassMap | None,
        ignore: int,
        dtype: DTypeLike | None,
    ) -> None:
        self._map, self._ignore = class_map, ignore
        layers = (next(iter(scene.labels.values())) for scene in scenes)
        self._kinds = {(x.bands[0].dtype, str(x.bands[0].nodata)): x for x in layers}
        known = class_map.classes if class_map else [ignore]
        if dtype:
            self.dtype = Scalar(dtype).dtype
        elif class_map:
            self.dtype = _smallest_for(known)
        else:  # Earth Engine exports class codes as floats.
            stored = (np.int16 if kind.kind == "f" else kind for kind, _ in self._kinds)
            self.dtype = np.result_type(_smallest_for(known), *stored)
        if unfit := [value for value in known if in_dtype(value, self.dtype) is None]:
            raise UsageError(
                f"{self.dtype} labels cannot hold {unfit[0]}; choose another --label-dtype, "
                "or another --ignore"
            )

    def attrs(self) -> dict[str, Any]:
        return {"ignore": self._ignore} | ({"class_map": str(self._map)} if self._map else {})

    def notes(self) -> Iterator[str]:
        for layer in self._kinds.values():
            nodata = layer.bands[0].nodata
            if nodata == 0 or (self._map and nodata in self._map.codes):
                yield (
                    f"The label {nodata:g} is nodata in {layer.raster.file}, so it is ignored; "
                    "if it is a class, give the class map an entry such as missing=0"
                )

    def read(
        self, reader: Reader, scene: Scene, box: Box, valid: NDArray[np.bool_]
    ) -> NDArray[Any]:
        def read_band(name: BandName) -> tuple[Patch, str]:
            layer = scene.labels[name]
            return layer.read(reader, box), f"band {layer.bands[0].number} of {layer.raster.file}"

        band = next(iter(scene.labels))
        label = np.full(valid.shape, self._ignore, self.dtype)
        if self._map:
            np.copyto(label, self._map.apply(read_band, band, valid), "unsafe", valid)
            return label
        patch, origin = read_band(band)
        codes = patch.values[0][present := valid & ~patch.missing[0]]
        if loss := loss_in(self.dtype, codes):
            raise DataError(f"{origin} {loss}; choose another --label-dtype, such as {codes.dtype}")
        label[present] = codes
        return label

    def measure(self, label: NDArray[Any]) -> dict[str, Any]:
        """Pixels by class, and those ignored."""
        values, counts = np.unique(label, return_counts=True)
        found = dict.fromkeys(self._map.classes if self._map else [self._ignore], 0)
        found |= zip(values.tolist(), counts.tolist(), strict=True)
        ignored = found.pop(self._ignore)
        return {
            "histogram": {str(value): found[value] for value in sorted(found)},
            "ignored": ignored,
        }


def _smallest_for(values: Sequence[int]) -> np.dtype[Any]:
    kinds = map(np.dtype, ("uint8", "int8", "int16", "int32"))
    fitting = (kind for kind in kinds if all(in_dtype(v, kind) is not None for v in values))
    return next(fitting, np.dtype("int64"))
