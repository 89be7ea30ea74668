"""The grids that inputs lie on, and what a source says about each."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices
from shardkit.series.areas import CELL_AREA

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class RegularGrid:
    """Points in rows of one latitude and columns of one longitude."""

    latitude: Floats
    longitude: Floats

    def __str__(self) -> str:
        north, south, west, east = *self.latitude[[0, -1]], *self.longitude[[0, -1]]
        rows, columns = self.shape
        return f"{rows}x{columns} points, {north:g} to {south:g} N, {west:g} to {east:g} E"

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.latitude), len(self.longitude)

    @property
    def sizes(self) -> dict[str, int]:
        """The axes of one channel of a sample, with their lengths."""
        return {"latitude": len(self.latitude), "longitude": len(self.longitude)}

    def attrs(self) -> dict[str, Any]:
        """The grid's entries in a source's `attrs`."""
        return {"latitude": self.latitude.tolist(), "longitude": self.longitude.tolist()}

    def static(self) -> dict[str, Floats]:
        """The grid's entries in a source's `static`."""
        return {}


@dataclass(frozen=True, eq=False)
class PlaneAxis:
    """The coordinate along the rows or the columns of a projected grid."""

    values: Floats
    attrs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class IrregularGrid:
    """Points that each have their own latitude and longitude, in the input's order.

    The arrays are (rows, columns). The cells of an unstructured grid are one row.
    """

    latitude: Floats
    longitude: Floats
    dims: tuple[str, ...]
    """The input's names for its two dimensions, or for the one along its cells."""
    mapping: dict[str, Any] = field(default_factory=dict)
    """The attributes of the CF grid mapping, if there is one."""
    axes: dict[str, PlaneAxis] = field(default_factory=dict)
    """Those of "y" and "x" that are known."""
    area: Floats | None = None
    """In square metres, if it is known."""

    def __str__(self) -> str:
        size = "x".join(map(str, self.sizes.values()))
        south, north = np.nanmin(self.latitude), np.nanmax(self.latitude)
        west, east = np.nanmin(self.longitude), np.nanmax(self.longitude)
        return f"{size} {self.kind} points, {north:g} to {south:g} N, {west:g} to {east:g} E"

    @property
    def kind(self) -> Literal["projected", "curvilinear", "unstructured"]:
        """A grid with rows and columns is projected if its projection is known."""
        if len(self.dims) == 1:
            return "unstructured"
        return "projected" if self.mapping else "curvilinear"

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        rows, columns = self.latitude.shape
        return rows, columns

    @property
    def sizes(self) -> dict[str, int]:
        """The axes of one channel of a sample, with their lengths."""
        rows, columns = self.shape
        return {"cell": columns} if self.kind == "unstructured" else {"y": rows, "x": columns}

    def attrs(self) -> dict[str, Any]:
        """The grid's entries in a source's `attrs`."""
        described: dict[str, Any] = {"kind": self.kind, "dims": list(self.dims)}
        if self.mapping:
            described["mapping"] = dict(sorted(self.mapping.items()))
        for name, axis in self.axes.items():
            described |= {name: axis.values.tolist(), f"{name}_attrs": axis.attrs}
        return {"grid": described}

    def static(self) -> dict[str, Floats]:
        """The grid's entries in a source's `static`."""
        arrays = {"latitude": self.latitude, "longitude": self.longitude, CELL_AREA: self.area}
        shape = tuple(self.sizes.values())
        return {name: each.reshape(shape) for name, each in arrays.items() if each is not None}

    def at(self, rows: Indices, columns: Indices) -> "IrregularGrid":
        """The part of the grid in some rows and columns."""
        where, along = np.ix_(rows, columns), {"y": rows, "x": columns}
        return dataclasses.replace(
            self,
            latitude=self.latitude[where],
            longitude=self.longitude[where],
            axes={
                name: PlaneAxis(axis.values[along[name]], axis.attrs)
                for name, axis in self.axes.items()
            },
            area=None if self.area is None else self.area[where],
        )


Grid = RegularGrid | IrregularGrid
