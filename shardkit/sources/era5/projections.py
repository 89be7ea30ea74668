"""Map projections, as CF grid mappings. pyproj is imported only when points must be computed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, cause_of
from shardkit.base.extras import needs
from shardkit.sources.era5.grids import Floats, IrregularGrid, PlaneAxis

_METRES = {"m": 1, "metre": 1, "meter": 1, "metres": 1, "meters": 1, "km": 1000}
_WRF_EARTH_RADIUS = 6_370_000.0


def plain_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Attributes as JSON values, without the private ones of NetCDF and Zarr."""
    public = {str(name): value for name, value in attrs.items() if not str(name).startswith("_")}
    return {name: np.asarray(value).tolist() for name, value in public.items()}


def unprojected(mapping: dict[str, Any], y: PlaneAxis, x: PlaneAxis) -> tuple[Floats, Floats]:
    """The latitude and longitude of each point of a grid that has only projected coordinates."""
    with needs("proj"):
        import pyproj

    try:
        crs = pyproj.CRS.from_cf(mapping)
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise DataError(
            f"it has no latitude and longitude, and its grid mapping is not understood "
            f"({cause_of(error)}); give a file that has them as --grid"
        ) from None
    if crs.is_projected:
        metres_per_unit = crs.axis_info[0].unit_conversion_factor
        across, down = (_in_metres(axis) / metres_per_unit for axis in (x, y))
    else:
        across, down = x.values, y.values
    # A rotated pole is a geographic system that is derived from the true one.
    geographic = crs.source_crs if crs.is_geographic and crs.source_crs else crs.geodetic_crs
    transformer = pyproj.Transformer.from_crs(crs, geographic, always_xy=True)
    points = np.array(transformer.transform(*np.meshgrid(across, down)))
    longitude, latitude = np.where(np.isfinite(points), points, np.nan)
    return latitude, longitude


def _in_metres(axis: PlaneAxis) -> Floats:
    units = axis.attrs.get("units", "m")
    if units not in _METRES:
        raise DataError(
            f"it has no latitude and longitude, and its x and y are in {units!r} and not m or km; "
            "give a file that has them as --grid"
        )
    return axis.values * _METRES[units]


def projected_grid(
    proj: str, first: tuple[float, float], down: Floats, across: Floats
) -> IrregularGrid:
    """The grid whose rows and columns lie so many metres from a first latitude and longitude."""
    with needs("grib"):
        import pyproj

    projection = pyproj.Proj(proj)
    first_x, first_y = projection(first[1], first[0])
    # Rounded to the millimetre, so that the attrs do not depend on the machine.
    y, x = np.round(first_y + down, 3), np.round(first_x + across, 3)
    eastings, northings = np.meshgrid(x, y)
    longitude, latitude = projection(eastings, northings, inverse=True)
    stated = projection.crs.to_cf()
    mapping = {name: value for name, value in stated.items() if not isinstance(value, str)}
    mapping["grid_mapping_name"] = stated["grid_mapping_name"]
    axes = {
        name: PlaneAxis(values, {"standard_name": f"projection_{name}_coordinate", "units": "m"})
        for name, values in (("y", y), ("x", x))
    }
    return IrregularGrid(latitude, longitude % 360, ("y", "x"), plain_attrs(mapping), axes)


def wrf_mapping(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The grid mapping that WRF's global attributes describe, or nothing."""
    names = ("MAP_PROJ", "TRUELAT1", "TRUELAT2", "STAND_LON", "MOAD_CEN_LAT")
    if not all(name in attrs for name in names):
        return {}
    number, first, second, meridian, centre = (float(attrs[name]) for name in names)
    by_number: dict[float, dict[str, Any]] = {
        1: {
            "grid_mapping_name": "lambert_conformal_conic",
            "standard_parallel": [first, second],
            "longitude_of_central_meridian": meridian,
            "latitude_of_projection_origin": centre,
        },
        2: {
            "grid_mapping_name": "polar_stereographic",
            "standard_parallel": first,
            "straight_vertical_longitude_from_pole": meridian,
            "latitude_of_projection_origin": 90.0 if first > 0 else -90.0,
        },
        3: {
            "grid_mapping_name": "mercator",
            "standard_parallel": first,
            "longitude_of_projection_origin": meridian,
        },
    }
    return by_number[number] | {"earth_radius": _WRF_EARTH_RADIUS} if number in by_number else {}
