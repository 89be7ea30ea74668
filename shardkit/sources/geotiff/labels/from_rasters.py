"""Labels from rasters, by a class map or as they are."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.sources.geotiff.grid import Box
from shardkit.sources.geotiff.labels import colours
from shardkit.sources.geotiff.labels.options import LabelOptions
from shardkit.sources.geotiff.labels.pixels import PixelLabels, label_dtype, require_fit
from shardkit.sources.geotiff.layers import Layer, Patch
from shardkit.sources.geotiff.rasters import BandName, Reader
from shardkit.sources.geotiff.scenes import Scene


class RasterLabels(PixelLabels):
    """The labels in the scenes' label layers."""

    def __init__(self, scenes: Sequence[Scene], options: LabelOptions) -> None:
        self._map, self._kinds = options.raster_map, _distinct_layers(scenes)
        self._is_one_band_of_files = options.has_label_files and len(scenes[0].labels) == 1
        known: Sequence[float] = self._map.classes if self._map else [options.ignore]
        stored = [] if self._map else [layer.bands[0].dtype for layer in self._kinds]
        # Earth Engine exports class codes as floats.
        whole = [np.dtype("int16") if each.kind == "f" else each for each in stored]
        dtype = label_dtype(options.label_dtype, known, whole)
        super().__init__(dtype, known, options.ignore, options.background_label)

    @override
    def attrs(self) -> dict[str, Any]:
        return super().attrs() | ({"class_map": str(self._map)} if self._map else {})

    @override
    def notes(self) -> Iterator[str]:
        yield from super().notes()
        for layer in self._kinds:
            nodata = self._nodata_that_looks_like_a_class(layer)
            if nodata:
                yield (
                    f"The label {nodata} is nodata in {layer.raster.file}, so it is ignored; "
                    "if it is a class, give the class map an entry such as missing=0"
                )
        if self._is_one_band_of_files:
            yield from colours.on_merged_colours(self._kinds[0].raster, self._kinds[0].bands[0])

    def _nodata_that_looks_like_a_class(self, layer: Layer) -> str | None:
        nodata = layer.bands[0].nodata
        if nodata is None:
            return None
        if self._map and self._map.is_of_colours:
            grey = nodata * colours.DARKEST_GREY
            return colours.spelled(int(grey)) if grey in self._map.codes else None
        return f"{nodata:g}" if nodata == 0 or (self._map and nodata in self._map.codes) else None

    @override
    def _fill(
        self, label: NDArray[Any], reader: Reader, scene: Scene, box: Box, valid: NDArray[np.bool_]
    ) -> NDArray[np.bool_] | None:
        def read_band(name: BandName) -> tuple[Patch, str]:
            layer = scene.labels[name]
            return layer.read(reader, box), f"band {layer.bands[0].number} of {layer.raster.file}"

        def read_colours(name: BandName) -> tuple[Patch, str]:
            patches = [scene.labels[number].read(reader, box) for number in colours.BANDS]
            return colours.packed(patches), str(scene.labels[name].raster.file)

        band = next(iter(scene.labels))
        if self._map:
            read = read_colours if self._map.is_of_colours else read_band
            np.copyto(label, self._map.apply(read, band, valid), casting="unsafe", where=valid)
            return None
        patch, origin = read_band(band)
        present: NDArray[np.bool_] = valid & ~patch.missing[0]
        codes = patch.values[0][present]
        require_fit(codes, self.dtype, origin)
        label[present] = codes
        return present


def _distinct_layers(scenes: Sequence[Scene]) -> list[Layer]:
    """One of the scenes' label layers for each pair of a dtype and a nodata value."""
    layers = {}
    for scene in scenes:
        layer = next(iter(scene.labels.values()))
        band = layer.bands[0]
        layers[band.dtype, str(band.nodata)] = layer  # As text, since NaN does not equal itself.
    return list(layers.values())
