"""An area of interest: the tiles that reach into it, and the pixels that lie within it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.extras import needs
from shardkit.base.units import plural
from shardkit.sources.geotiff.grid import Box, Grid
from shardkit.sources.geotiff.vectors.burning import NO_SHAPE, Overlay
from shardkit.sources.geotiff.vectors.finding import files_at, stored_in, vector_files
from shardkit.sources.geotiff.vectors.reading import Choice
from shardkit.sources.geotiff.vectors.shapes import on_files, read_vector_files
from shardkit.storage import paths

with needs("vector"):
    import shapely

_SHAPES_AT_ONCE = 20_000


class Area:
    """The polygons in some vector files, taken together."""

    def __init__(self, given: paths.Inputs, layer: str | None) -> None:
        found = vector_files(files_at(given))
        if not found:
            raise DataError(
                f"{paths.listed(given)[0]} is no GeoJSON, GeoPackage or Shapefile; "
                "export the area as one of those"
            )
        faults: list[str] = []
        self.files = read_vector_files(found, Choice(None, layer, "--aoi-layer"), faults)
        if faults:
            raise DataError(faults[0])

    @property
    def stored_in(self) -> list[str]:
        """The files that it depends on."""
        return [part for file in self.files for part in stored_in(file.path)]

    def notes(self, kept: int, tiles: int) -> list[str]:
        """Lines for the summary, given how many of the tiles reach into it. Raises if none does."""
        if not kept:
            raise DataError(
                f"no tile reaches into the area in {self.files[0]}; check its coordinates and CRS"
            )
        outside = plural(tiles - kept, "tile")
        return [f"Left out {outside} outside the area in {self.files[0]}", *on_files(self.files)]

    def reaches(self, grid: Grid, boxes: Sequence[Box]) -> NDArray[np.bool_]:
        """For some boxes of a grid, whether it reaches the centres of their outermost pixels."""
        top, left, height, width = np.array(boxes).reshape(-1, 4).T
        bottom, right = np.minimum(top + height, grid.height), np.minimum(left + width, grid.width)
        centres = shapely.box(left + 0.5, top + 0.5, right - 0.5, bottom - 0.5)
        tree, reached = shapely.STRtree(centres), np.zeros(len(boxes), bool)
        for file in self.files:
            overlay = Overlay(file, grid)
            near = overlay.near(grid.box)
            for start in range(0, len(near), _SHAPES_AT_ONCE):
                shapes = overlay.in_pixels(near[start : start + _SHAPES_AT_ONCE])
                if (shapely.get_dimensions(shapes) < 2).any():
                    raise DataError(f"{file} has lines or points; an area is made of polygons")
                reached[tree.query(shapes, "intersects")[1]] = True
        return reached

    def covers(self, grid: Grid, box: Box) -> NDArray[np.bool_]:
        """For each pixel of a box, whether its centre lies within the area."""
        inside = [Overlay(file, grid).burn(box) != NO_SHAPE for file in self.files]
        covered: NDArray[np.bool_] = np.logical_or.reduce(inside)
        return covered
