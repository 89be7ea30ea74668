"""What the scans of all of a source's inputs share."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from shardkit.sources.era5.grids import Grid, IrregularGrid
from shardkit.storage.checksums import checksum

NO_COORDINATES = (
    "it has no latitude and longitude; if they are in another file, as ICON's are, "
    "give that as --grid"
)


@dataclass
class KnownGrids:
    """The grids seen so far. A thousand files of one grid then hold its coordinates once."""

    given: IrregularGrid | None = None
    """The user's grid for variables that have no coordinates."""
    is_given_used: bool = False
    of_grib: dict[str, Grid] = field(default_factory=dict)
    """By ecCodes' hash of the section that describes each."""
    _by_content: dict[Hashable, IrregularGrid] = field(default_factory=dict)

    def shared(
        self, grid: IrregularGrid, complete: Callable[[], IrregularGrid] | None = None
    ) -> IrregularGrid:
        """The one object for grids that equal this. `complete` adds what is costly to compute."""
        points = checksum(grid.latitude.tobytes()), checksum(grid.longitude.tobytes())
        key = points, repr(grid.attrs())
        if key not in self._by_content:
            self._by_content[key] = complete() if complete else grid
        return self._by_content[key]

    def given_for(self, shape: Sequence[int]) -> IrregularGrid | None:
        """The user's grid, if there is one and it has this shape."""
        fits = self.given is not None and list(self.given.sizes.values()) == list(shape)
        self.is_given_used |= fits
        return self.given if fits else None
