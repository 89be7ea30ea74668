"""The grid of a variable: from its coordinates, its grid mapping, or a separate file."""

import dataclasses
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from shardkit.base.errors import DataError
from shardkit.sources.era5 import healpix
from shardkit.sources.era5.cell_areas import healpix_area, polygon_areas, ring_areas
from shardkit.sources.era5.cf.coordinates import Coordinates, dims_of, stated
from shardkit.sources.era5.grids import Floats, Grid, IrregularGrid, PlaneAxis, RegularGrid
from shardkit.sources.era5.projections import plain_attrs, unprojected, wrf_mapping
from shardkit.sources.era5.scanning import NO_COORDINATES, KnownGrids

_SQUARE_METRES_IN = {"m2": 1, "km2": 1e6, "": 1}


class Located(NamedTuple):
    """A variable's grid, and its dimension for each of the axes "row" and "column" that it has."""

    grid: Grid
    dims: dict[str, str]


class Grids:
    """The grids of one dataset."""

    def __init__(self, coordinates: Coordinates, known: KnownGrids) -> None:
        self._coordinates, self._known = coordinates, known
        self._variables = coordinates.variables
        self._located: dict[tuple[Any, ...], Located] = {}

    def of(self, variable: xr.Variable, other_dims: Collection[str]) -> Located:
        """A variable's grid. `other_dims` are those of its times, members and levels."""
        free = tuple(dim for dim in dims_of(variable) if dim not in other_dims)
        key = free, *(stated(variable, name) for name in ("coordinates", "grid_mapping"))
        if key not in self._located:
            self._located[key] = self._locate(variable, free)
        return self._located[key]

    def _locate(self, variable: xr.Variable, free: tuple[str, ...]) -> Located:
        latitude = self._coordinates.find("latitude", variable)
        longitude = self._coordinates.find("longitude", variable)
        if not (latitude and longitude):
            return _with_dims(self._without_coordinates(variable, free))
        down, across = (self._position(name, free) for name in (latitude, longitude))
        if np.nanmax(np.abs(down.values), initial=0) > 90.01:
            raise DataError(f"its {latitude!r} is beyond the poles, so it cannot be in degrees")
        shares_dims = set(down.dims) & set(across.dims)
        if not shares_dims and down.ndim <= 1 and across.ndim <= 1:
            along = {"row": dims_of(down), "column": dims_of(across)}
            regular = RegularGrid(down.values.ravel(), across.values.ravel())
            return Located(regular, {axis: dims[0] for axis, dims in along.items() if dims})
        if set(down.dims) != set(across.dims) or down.ndim > 2:
            raise DataError(
                f"its grid has the dimensions {', '.join(free)}; stack them into one in xarray, "
                "and convert that Dataset"
            )
        dims = self._rows_first(variable, dims_of(down))
        points = [np.atleast_2d(each.transpose(*dims).values) for each in (down, across)]
        grid = IrregularGrid(points[0], points[1], dims, self._mapping(variable))
        grid = dataclasses.replace(grid, axes=self._axes(variable, dims))
        return _with_dims(
            self._known.shared(grid, lambda: self._with_area(grid, variable, latitude, longitude))
        )

    def _position(self, name: str, free: tuple[str, ...]) -> xr.Variable:
        """Latitudes or longitudes in degrees, without the time axis that WRF gives them."""
        coordinate = self._variables[name]
        repeated = [dim for dim in coordinate.dims if dim not in free]
        first = coordinate.isel(dict.fromkeys(repeated, 0))
        values = first.values if repeated else self._coordinates.values(name)
        if repeated:
            last = coordinate.isel(dict.fromkeys(repeated, -1)).values
            if not np.array_equal(values, last, equal_nan=True):
                raise DataError(f"its {name!r} changes along {repeated[0]!r}, as on a moving grid")
        return xr.Variable(first.dims, _in_degrees(values, coordinate))

    def _rows_first(self, variable: xr.Variable, dims: tuple[str, ...]) -> tuple[str, ...]:
        """The dimensions of a grid in the variable's order, unless that is x before y."""
        ordered = tuple(dim for dim in dims_of(variable) if dim in dims)
        of_x = self._coordinates.dims(self._coordinates.find("x", variable))
        return ordered[::-1] if of_x == ordered[:1] else ordered

    def _axes(self, variable: xr.Variable, dims: tuple[str, ...]) -> dict[str, PlaneAxis]:
        axes = {}
        for role, dim in zip(("y", "x"), dims if len(dims) == 2 else (), strict=False):
            name = self._coordinates.find(role, variable) or dim  # type: ignore[arg-type]
            coordinate = self._variables.get(name)
            if (
                coordinate is None
                or coordinate.dims != (dim,)
                or coordinate.dtype.kind not in "iuf"
            ):
                continue
            attrs = {key: stated(coordinate, key) for key in ("standard_name", "units")}
            values = self._coordinates.values(name).astype(np.float64)
            axes[role] = PlaneAxis(values, {key: text for key, text in attrs.items() if text})
        return axes

    def _mapping(self, variable: xr.Variable) -> dict[str, Any]:
        """The attributes of the grid mapping that a variable names, or else of the only one."""
        name = stated(variable, "grid_mapping").partition(":")[0]
        if name in self._variables:
            return plain_attrs(self._variables[name].attrs)
        # Arithmetic in xarray may drop the attribute that names it.
        found = [each for each in self._variables.values() if "grid_mapping_name" in each.attrs]
        if len(found) == 1:
            return plain_attrs(found[0].attrs)
        return wrf_mapping(self._coordinates.attrs)

    def _with_area(
        self, grid: IrregularGrid, variable: xr.Variable, latitude: str, longitude: str
    ) -> IrregularGrid:
        area = self._stated_area(variable, grid.dims)
        if area is None and grid.kind == "unstructured":
            area = ring_areas(grid.latitude, grid.longitude)
        if area is None:
            corners = [self._corners(name, grid.dims) for name in (latitude, longitude)]
            if corners[0] is not None and corners[1] is not None:
                area = polygon_areas(corners[0], corners[1])
        return dataclasses.replace(grid, area=None if area is None else area.reshape(grid.shape))

    def _stated_area(self, variable: xr.Variable, dims: tuple[str, ...]) -> Floats | None:
        measures = re.findall(r"area:\s*(\S+)", stated(variable, "cell_measures"))
        for name, each in self._variables.items():
            is_area = name in measures or "cell_area" in (name, stated(each, "standard_name"))
            units = re.sub(r"[*^ ]", "", stated(each, "units"))
            if is_area and set(each.dims) == set(dims) and units in _SQUARE_METRES_IN:
                return each.transpose(*dims).values.astype(np.float64) * _SQUARE_METRES_IN[units]
        return None

    def _corners(self, name: str, dims: tuple[str, ...]) -> Floats | None:
        coordinate = self._variables[name]
        bounds = self._variables.get(stated(coordinate, "bounds"))
        if bounds is None or bounds.dims[:-1] != dims or bounds.shape[-1] < 3:
            return None
        return _in_degrees(bounds.values, coordinate)

    def _without_coordinates(self, variable: xr.Variable, free: tuple[str, ...]) -> IrregularGrid:
        dims = tuple(dim for dim in free if variable.sizes[dim] > 1)
        if given := self._known.given_for([variable.sizes[dim] for dim in dims]):
            return self._known.shared(dataclasses.replace(given, dims=dims))
        mapping = self._mapping(variable)
        if mapping.get("grid_mapping_name") == "healpix" and dims:
            return self._healpix(mapping, dims[-1], variable.sizes[dims[-1]])
        dims = self._rows_first(variable, dims[-2:])
        axes = self._axes(variable, dims)
        if not mapping or len(axes) < 2:
            raise DataError(NO_COORDINATES)
        nowhere = np.empty((0, 0))
        outline = IrregularGrid(nowhere, nowhere, dims, mapping, axes)
        return self._known.shared(outline, lambda: self._projected(outline, variable))

    def _projected(self, outline: IrregularGrid, variable: xr.Variable) -> IrregularGrid:
        latitude, longitude = unprojected(outline.mapping, outline.axes["y"], outline.axes["x"])
        area = self._stated_area(variable, outline.dims)
        return dataclasses.replace(outline, latitude=latitude, longitude=longitude, area=area)

    def _healpix(self, mapping: dict[str, Any], dim: str, count: int) -> IrregularGrid:
        nside = int(mapping.get("healpix_nside") or 2 ** mapping.get("refinement_level", 0))
        order = mapping.get("healpix_order") or mapping.get("indexing_scheme")
        is_numbered = dim in self._variables
        cells = self._coordinates.values(dim).astype(np.int64) if is_numbered else np.arange(count)
        fits = cells.max() < 12 * nside**2 if is_numbered else count == 12 * nside**2
        if order not in ("nest", "nested", "ring") or not fits:
            raise DataError(
                f"its {count:,} cells do not fit a HEALPix grid with nside {nside} in {order!r} "
                f"order; a part of a grid needs the cells' numbers as the coordinate {dim!r}"
            )
        latitude, longitude = healpix.centres(nside, cells, is_nested=order != "ring")
        area = np.full((1, count), healpix_area(nside))
        grid = IrregularGrid(latitude[None], longitude[None], (dim,), mapping, area=area)
        return self._known.shared(grid)


def _with_dims(grid: IrregularGrid) -> Located:
    axes = ("row", "column")[-len(grid.dims) :]
    return Located(grid, dict(zip(axes, grid.dims, strict=True)))


def _in_degrees(values: Any, coordinate: xr.Variable) -> Floats:
    wide: Floats = np.asarray(values, np.float64)
    return np.degrees(wide) if stated(coordinate, "units").startswith("rad") else wide


def only_grid(data: xr.Dataset) -> IrregularGrid:
    """The grid of a file that holds coordinates for others. Raises DataError if it has none."""
    coordinates = Coordinates(data)
    # ICON's files also place the edges and the corners of their cells.
    names = sorted(coordinates.named("latitude"), key=lambda name: name != "clat")
    if names:
        variable = coordinates.variables[names[0]]
        single = [dim for dim in dims_of(variable) if variable.sizes[dim] == 1]
        grid = Grids(coordinates, KnownGrids()).of(variable, single).grid
        if isinstance(grid, IrregularGrid):
            return grid
    raise DataError("it has no latitude and longitude for each point")
