"""Where the points of a frame lie, as sunlight and xarray need it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.core.source import Source
from shardkit.series.areas import CELL_AREA
from shardkit.series.selection import data_field

LATITUDE, LONGITUDE = "latitude", "longitude"

Coordinate = tuple[tuple[str, ...], NDArray[Any], dict[str, Any]]
"""Dimensions, values and attributes, as xarray takes a variable."""

_UNITS = {LATITUDE: "degrees_north", LONGITUDE: "degrees_east"}
_MAPPING = "crs"


@dataclass(frozen=True)
class Plane:
    """The axes of one channel of a frame, with those of their coordinates that are known."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coordinates: dict[str, Coordinate]
    attrs: dict[str, Any] = field(default_factory=dict)
    """What CF has each variable on the plane say about it."""

    @classmethod
    def of(cls, source: Source) -> "Plane":
        """The plane of a source's frames."""
        frames = data_field(source)
        shape = tuple(size or 0 for size in frames.shape[1:])
        if all(name in source.attrs for name in _UNITS):
            return cls._regular(source, shape)
        dims = frames.dims[1:] if frames.dims else tuple(f"axis{n + 1}" for n in range(len(shape)))
        return cls._irregular(source, dims, shape)

    @classmethod
    def _irregular(cls, source: Source, dims: tuple[str, ...], shape: tuple[int, ...]) -> "Plane":
        """A plane with a place for each point, and the input's dimensions and projection."""
        grid = source.attrs.get("grid")
        grid = grid if isinstance(grid, Mapping) else {}
        if len(grid.get("dims", ())) == len(shape):
            dims = tuple(grid["dims"])
        coordinates: dict[str, Coordinate] = {
            name: (dims, source.static[name], {"units": units})
            for name, units in (_UNITS | {CELL_AREA: "m2"}).items()
            if name in source.static and source.static[name].shape == shape
        }
        for axis, dim, size in zip("yx", dims, shape, strict=False):
            if len(grid.get(axis, ())) == size:
                coordinates[dim] = (dim,), np.array(grid[axis]), dict(grid.get(f"{axis}_attrs", {}))
        if "mapping" not in grid:
            return cls(dims, shape, coordinates)
        coordinates[_MAPPING] = (), np.array(0, np.int32), dict(grid["mapping"])
        return cls(dims, shape, coordinates, {"grid_mapping": _MAPPING})

    @classmethod
    def _regular(cls, source: Source, shape: tuple[int, ...]) -> "Plane":
        axes = {name: np.array(source.attrs[name], np.float64) for name in _UNITS}
        sizes = tuple(axis.size for axis in axes.values())
        if sizes != shape:
            raise DataError(
                f"the frames have {shape} points, but attrs has {sizes} latitudes and longitudes; "
                "give map() the new ones, as attrs={'latitude': [...], 'longitude': [...]}"
            )
        coordinates: dict[str, Coordinate] = {
            name: ((name,), axis, {"units": _UNITS[name]}) for name, axis in axes.items()
        }
        return cls(tuple(axes), shape, coordinates)

    def degrees(self, name: str) -> NDArray[np.float64]:
        """The latitudes or the longitudes, with as many axes as the plane, to broadcast over it."""
        if name not in self.coordinates:
            raise UsageError(
                f"the source has no {name} to compute forcings from; if map() dropped the "
                "coordinates, pass it keep=['latitude', 'longitude']"
            )
        dims, values, _ = self.coordinates[name]
        shape = [
            size if dim in dims else 1 for dim, size in zip(self.dims, self.shape, strict=True)
        ]
        return np.asarray(values, np.float64).reshape(shape)
