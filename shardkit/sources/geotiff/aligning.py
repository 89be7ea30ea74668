"""Laying the bands of files over a scene's grid."""

import itertools
from collections.abc import Sequence

import numpy as np

from shardkit.base.errors import DataError
from shardkit.sources.geotiff.grid import Box, Grid
from shardkit.sources.geotiff.layers import Extended, Layer, Mosaic, Shifted, Stored, Warped
from shardkit.sources.geotiff.rasters import Band, FileBand, Raster

_HALF_A_PIXEL = 0.5


def finest(bands: Sequence[FileBand]) -> Raster:
    """Of some files that cover the same ground, the one with the smallest pixels."""
    return max((each.raster for each in bands), key=lambda raster: raster.grid.width)


def band_files(base: Raster, bands: Sequence[FileBand], nodata: float | None) -> list[Layer]:
    """The layers of one product that lies over `base`: one for each run of bands in a file."""
    own = finest(bands)
    _require_overlap(base, own)
    are_placed = base.grid.is_placed and own.grid.is_placed
    layers = []
    for (raster, _), run in itertools.groupby(bands, lambda each: (each.raster, each.band.dtype)):
        stored = _beside(base, raster, [each.band for each in run], nodata)
        layers.append(_reaching_edges_of(own, stored) if are_placed else stored)
    return layers


def _beside(base: Raster, raster: Raster, bands: Sequence[Band], nodata: float | None) -> Stored:
    """Bands that belong with `base`. If either has no coordinates, they pair pixel by pixel."""
    ours, theirs = raster.grid, base.grid
    if ours == theirs or (ours.is_placed and theirs.is_placed):
        return Stored(raster, bands, nodata, ours)
    if ours.box != theirs.box:
        raise DataError(
            f"{raster.file} has {ours.height}x{ours.width} pixels and {base.file} has "
            f"{theirs.height}x{theirs.width}, and one has no coordinates to align them by; "
            "georeference both, or export them at one size"
        )
    return Stored(raster, bands, nodata, theirs)


def _reaching_edges_of(base: Raster, band_file: Stored) -> Layer:
    """A band file that covers `base`, if need be by repeating its outermost pixels.

    Raises unless the corners of the two agree to within one of the band's pixels.
    """
    own = band_file.grid
    if own == base.grid:
        return band_file
    outline = base.grid.outline_in(own)
    if len(outline):
        low, high = outline.min(axis=0), outline.max(axis=0)
        overhang = np.array([-low, high - (own.height, own.width)])
        if np.abs(overhang).max() <= 1:
            base_pixel = (high - low) / (base.grid.height, base.grid.width)
            leaves_a_strip = (overhang >= _HALF_A_PIXEL * base_pixel - 1e-6).any()
            return Extended(band_file) if leaves_a_strip else band_file
    raise DataError(
        f"{base.file} and {band_file.raster.file} are named like bands of one scene, but cover "
        "different ground; if they are separate scenes, pass --no-stack"
    )


def over(base: Raster, raster: Raster, bands: Sequence[Band], nodata: float | None) -> Stored:
    """Bands that lie over `base`. Raises if they have no pixel there."""
    _require_overlap(base, raster)
    return _beside(base, raster, bands, nodata)


def _require_overlap(base: Raster, raster: Raster) -> None:
    if not base.grid.meets(raster.grid):
        raise DataError(
            f"{raster.file} does not overlap {base.file}; check their coordinates and CRS, and "
            "that they belong together"
        )


def onto(grid: Grid, layers: Sequence[Layer], resampling: str) -> Layer:
    """One layer on a grid, or the mosaic of several, of which the earlier lie on top."""
    if len(layers) == 1:
        return _moved(grid, layers[0], resampling)
    _require_alike(layers)
    # Neighbours whose pixels line up are joined first, so that interpolation crosses their seams.
    runs = [[layers[0]]]
    for layer in layers[1:]:
        if layer.grid.offset_in(runs[-1][0].grid) is None:
            runs.append([])
        runs[-1].append(layer)
    return Mosaic([_moved(grid, _joined(run), resampling) for run in runs])


def _moved(grid: Grid, layer: Layer, resampling: str) -> Layer:
    if layer.grid == grid:
        return layer
    offset = grid.offset_in(layer.grid)
    return Warped(layer, grid, resampling) if offset is None else Shifted(layer, grid, offset)


def _joined(layers: Sequence[Layer]) -> Layer:
    """The mosaic of layers whose pixels line up, on the smallest grid that holds them all."""
    if len(layers) == 1:
        return layers[0]
    first = layers[0].grid
    starts = np.array([layer.grid.offset_in(first) for layer in layers])
    ends = starts + np.array([(layer.grid.height, layer.grid.width) for layer in layers])
    corner = starts.min(axis=0)
    whole = first.part(Box(*corner.tolist(), *(ends.max(axis=0) - corner).tolist()))
    offsets = (corner - starts).tolist()
    pairs = zip(layers, offsets, strict=True)
    return Mosaic([Shifted(layer, whole, (down, across)) for layer, (down, across) in pairs])


def _require_alike(layers: Sequence[Layer]) -> None:
    def meaning(layer: Layer) -> list[tuple[str, float, float]]:
        return [(band.dtype.name, band.scale, band.offset) for band in layer.bands]

    for layer in layers[1:]:
        if meaning(layer) != meaning(layers[0]):
            raise DataError(
                f"{layers[0].raster.file} and {layer.raster.file} cannot form a mosaic: the dtype, "
                f"scale and offset of their bands are {meaning(layers[0])} and {meaning(layer)}; "
                "export them alike"
            )
