"""Finding the rasters that lie under a scene."""

from collections.abc import Sequence

import numpy as np
from rasterio import Affine

from shardkit.sources.geotiff.grid import Grid

_ANYWHERE = "EPSG:4326"
_MOSTLY = 0.75


class Footprints:
    """Grids, by their bounds on the ground."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        systems = {grid.crs for grid in grids}
        self._grids = grids
        self._ground = Grid(
            1, 1, Affine.identity(), min(systems) if len(systems) == 1 else _ANYWHERE
        )
        self._south, self._west, self._north, self._east = np.array(
            [self._bounds(grid) for grid in grids]
        ).T.copy()

    def _bounds(self, grid: Grid) -> list[float]:
        outline = grid.outline_in(self._ground)
        return [*outline.min(axis=0, initial=np.inf), *outline.max(axis=0, initial=-np.inf)]

    def under(self, scene: Grid) -> list[int]:
        """The numbers of the grids that share ground with a scene."""
        south, west, north, east = self._bounds(scene)
        is_near = (self._south < north) & (self._north > south)
        is_near &= (self._west < east) & (self._east > west)
        return [n for n in np.flatnonzero(is_near).tolist() if scene.meets(self._grids[n])]


def first_rivals(grids: Sequence[Grid]) -> tuple[int, int] | None:
    """Two grids of which one lies mostly within the other, unlike the neighbours in a mosaic."""
    if len(grids) < 2:
        return None
    footprints = Footprints(grids)
    for number, grid in enumerate(grids):
        for other in footprints.under(grid):
            if other != number and grid.share_within(grids[other]) > _MOSTLY:
                return min(number, other), max(number, other)
    return None
