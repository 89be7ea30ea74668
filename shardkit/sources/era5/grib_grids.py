"""The grid of a GRIB message, and the order in which its values are stored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.extras import needs
from shardkit.sources.era5.cell_areas import ring_areas
from shardkit.sources.era5.grids import Floats, Grid, IrregularGrid, PlaneAxis, RegularGrid
from shardkit.sources.era5.projections import projected_grid
from shardkit.sources.era5.scanning import NO_COORDINATES, KnownGrids

with needs("grib"):
    import eccodes

Handle = int
"""ecCodes' reference to one message."""

_REGULAR = ("regular_ll", "regular_gg")
_ROTATED = ("rotated_ll", "rotated_gg")
_SPACING_KEYS = {
    "lambert": ("DyInMetres", "DxInMetres"),
    "lambert_lam": ("DyInMetres", "DxInMetres"),
    "polar_stereographic": ("DyInMetres", "DxInMetres"),
    "mercator": ("DjInMetres", "DiInMetres"),
    "lambert_azimuthal_equal_area": (
        "yDirectionGridLengthInMetres",
        "xDirectionGridLengthInMetres",
    ),
}
_OFFSET_ROWS = 0b1110
"""The bits of a scanning mode that shift rows or columns by half a step."""


def get(handle: Handle, key: str, kind: type | None = None) -> Any:
    """The value of a key, or None if the message does not define it."""
    return eccodes.codes_get(handle, key, kind) if eccodes.codes_is_defined(handle, key) else None


def as_plane(handle: Handle, values: NDArray[Any]) -> NDArray[Any]:
    """A message's values as (rows, columns), whatever its scanning mode. Cells are one row."""
    lines = _as_lines(handle, values)
    if get(handle, "alternativeRowScanning"):
        lines = lines.copy()
        lines[1::2] = lines[1::2, ::-1]
    return lines.T if _is_by_column(handle) else lines


def _has_rows(handle: Handle) -> bool:
    return get(handle, "gridType") in (*_REGULAR, *_ROTATED, *_SPACING_KEYS)


def _is_by_column(handle: Handle) -> bool:
    return _has_rows(handle) and bool(get(handle, "jPointsAreConsecutive"))


def _as_lines(handle: Handle, values: NDArray[Any]) -> NDArray[Any]:
    """The values as they are stored: row after row, or column after column."""
    if not _has_rows(handle):
        return values[None]
    rows, columns = get(handle, "Ny") or get(handle, "Nj"), get(handle, "Nx") or get(handle, "Ni")
    if rows * columns != values.size:
        raise DataError(f"a message has {values.size:,} values for {rows}x{columns} points")
    return values.reshape((columns, rows) if _is_by_column(handle) else (rows, columns))


def grid_of(handle: Handle, known: KnownGrids) -> Grid:
    """A message's grid. Raises DataError with the reason if its points cannot be placed."""
    grid_type = get(handle, "gridType")
    if grid_type == "sh":
        raise DataError("it holds spherical harmonics; download it on a grid")
    if grid_type == "unstructured_grid":
        given = known.given_for([get(handle, "numberOfDataPoints")])
        if given is None:
            raise DataError(NO_COORDINATES)
        return given
    has_offset_rows = (get(handle, "scanningMode") or 0) & _OFFSET_ROWS
    if has_offset_rows or (get(handle, "alternativeRowScanning") and not _has_rows(handle)):
        raise DataError(
            f"its scanning mode {get(handle, 'scanningMode')} is not supported on a {grid_type} "
            "grid; regrid it first"
        )
    try:
        return _projected(handle) if grid_type in _SPACING_KEYS else _from_points(handle)
    except (eccodes.CodesInternalError, RuntimeError) as error:  # pyproj's are RuntimeErrors.
        raise DataError(
            f"the points of its {grid_type} grid cannot be computed ({error}); download it again, "
            "or on a latitude-longitude grid"
        ) from None


def _points(handle: Handle, key: str) -> Floats:
    # ecCodes lists the points as if every row ran the same way, so these are not turned round.
    lines = _as_lines(handle, eccodes.codes_get_array(handle, key))
    return lines.T if _is_by_column(handle) else lines


def _from_points(handle: Handle) -> Grid:
    latitude, longitude = _points(handle, "latitudes"), _points(handle, "longitudes")
    if get(handle, "gridType") in _REGULAR:
        return RegularGrid(latitude[:, 0].copy(), longitude[0].copy())
    if not _has_rows(handle):
        return IrregularGrid(latitude, longitude, ("values",), area=ring_areas(latitude, longitude))
    mapping = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": -get(handle, "latitudeOfSouthernPoleInDegrees"),
        "grid_north_pole_longitude": get(handle, "longitudeOfSouthernPoleInDegrees") % 360 - 180,
    }
    eccodes.codes_set(handle, "iteratorDisableUnrotate", 1)
    axes = {
        "y": _rotated_axis(_points(handle, "latitudes")[:, 0], "grid_latitude"),
        "x": _rotated_axis(_points(handle, "longitudes")[0], "grid_longitude"),
    }
    return IrregularGrid(latitude, longitude, ("y", "x"), mapping, axes)


def _rotated_axis(degrees: Floats, standard_name: str) -> PlaneAxis:
    return PlaneAxis(degrees.round(6), {"standard_name": standard_name, "units": "degrees"})


def _projected(handle: Handle) -> IrregularGrid:
    """The grid by pyproj, since ecCodes places these as if all were scanned north and east."""
    rows, columns = get(handle, "Ny") or get(handle, "Nj"), get(handle, "Nx") or get(handle, "Ni")
    height, width = (get(handle, key, float) for key in _SPACING_KEYS[get(handle, "gridType")])
    down = np.arange(rows) * (height if get(handle, "jScansPositively") else -height)
    across = np.arange(columns) * (-width if get(handle, "iScansNegatively") else width)
    latitude = get(handle, "latitudeOfFirstGridPointInDegrees")
    longitude = get(handle, "longitudeOfFirstGridPointInDegrees")
    proj = eccodes.codes_get(handle, "projString")
    if get(handle, "gridType") == "mercator":  # Centred on the grid, which may cross the date line.
        proj = proj.replace("+lon_0=0 ", f"+lon_0={longitude} ")
    return projected_grid(proj, (latitude, longitude), down, across)
