"""Laying the bands of files over a scene's grid."""

from collections.abc import Sequence

import numpy as np

from shardkit.base.errors import DataError
from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.layers import Extended, Layer, Shifted, Stored, Warped
from shardkit.sources.geotiff.rasters import Band, Raster

_HALF_A_PIXEL = 0.5


def beside(base: Raster, raster: Raster, bands: Sequence[Band], nodata: float | None) -> Stored:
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


def reaching_edges_of(base: Raster, band_file: Stored) -> Layer:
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


def require_overlap(base: Raster, layer: Layer) -> None:
    """Raise unless a layer has some pixel over `base`."""
    if not base.grid.meets(layer.grid):
        raise DataError(
            f"{layer.raster.file} does not overlap {base.file}; check their coordinates and CRS, "
            "and that they belong together"
        )


def onto(grid: Grid, layer: Layer) -> Layer:
    """A layer on a grid."""
    if layer.grid == grid:
        return layer
    offset = grid.offset_in(layer.grid)
    return Warped(layer, grid) if offset is None else Shifted(layer, grid, offset)
