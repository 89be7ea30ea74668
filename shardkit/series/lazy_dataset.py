"""Time steps as an xarray Dataset that reads only what is indexed."""

from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from shardkit.base.randomness import Indices
from shardkit.core.source import Source
from shardkit.series.coordinates import Plane
from shardkit.series.physical import PhysicalFrames
from shardkit.series.planes import static_planes
from shardkit.series.sample_axes import SampleAxes
from shardkit.series.variables import ABSENT, Naming, Variables


def to_xarray(source: Source, names: Naming) -> xr.Dataset:
    """What `Source.to_xarray` returns."""
    frames, plane, axes = PhysicalFrames(source), Plane.of(source), SampleAxes.of(source)
    static = [name for name in static_planes(source) if name not in plane.coordinates]
    variables = Variables.of(source, [*frames.channels, *static], names)
    static_arrays = dict(enumerate((source.static[name] for name in static), len(frames.channels)))

    arrays = {}
    for name, variable in variables.by_name.items():
        dims = (*variable.dims, *plane.dims)
        values: Any
        if variable.places.max() in static_arrays:
            absent = np.full(plane.shape, np.nan, np.float32)
            planes = [static_arrays.get(int(place), absent) for place in variable.places.flat]
            values = np.reshape(planes, (*variable.places.shape, *plane.shape))
        else:
            dims = (*axes.dims, *dims)
            values = indexing.LazilyIndexedArray(_Unread(frames, axes.samples, variable.places))
        # With `chunks={}`, Dask then takes a time step at a time.
        encoding = {"preferred_chunks": {dim: 1 for dim in axes.dims if dim in dims}}
        arrays[name] = xr.Variable(dims, values, variable.attrs | plane.attrs, encoding)
    return xr.Dataset(arrays, {**axes.coordinates, **variables.coordinates, **plane.coordinates})


class _Unread(BackendArray):
    """One variable. Its axes are those of `samples`, then of `channels`, then of a plane."""

    def __init__(self, frames: PhysicalFrames, samples: Indices, channels: Indices) -> None:
        self._frames, self._samples, self._channels = frames, samples, channels
        self.shape = (*samples.shape, *channels.shape, *frames.plane_shape)
        self.dtype = frames.dtype

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # It never changes, and xarray would copy the source for many operations.

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        """The values at an integer, a slice or an array of integers for each axis."""
        chosen = [np.arange(size)[along] for size, along in zip(self.shape, key, strict=True)]
        remaining = (np.atleast_1d(along) for along in chosen)
        samples = self._samples[np.ix_(*[next(remaining) for _ in self._samples.shape])].ravel()
        channels = self._channels[np.ix_(*[next(remaining) for _ in self._channels.shape])].ravel()
        points = list(remaining)

        values = np.full((len(samples), len(channels), *map(len, points)), np.nan, self.dtype)
        is_stored = channels != ABSENT
        if values.size and is_stored.any():
            for index, planes in zip(samples.tolist(), values, strict=True):
                if index != ABSENT:
                    planes[is_stored] = self._frames.read(index, channels[is_stored], points)
        return values.reshape([len(along) for along in chosen if along.ndim])
