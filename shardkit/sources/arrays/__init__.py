"""NumPy files paired by name, and Zarr or HDF5 arrays along their first axis."""

from shardkit.sources.arrays.source import Arrays

__all__ = ["Arrays"]
