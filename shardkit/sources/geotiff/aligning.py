"""Laying the bands of files over a scene's grid."""

from collections.abc import Sequence

from shardkit.base.errors import DataError
from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.layers import Layer, Shifted, Stored, Warped
from shardkit.sources.geotiff.rasters import Band, Raster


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
