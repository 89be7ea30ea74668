"""The ERA5 source."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from shardkit.fields import Array, Scalar
from shardkit.schema import KEY, Sample, Schema
from shardkit.source import Source
from shardkit.storage import paths

_AXES = {"valid_time": "time", "pressure_level": "level", "model_level": "level"}


class ERA5(Source):
    """Time steps of NetCDF files or Zarr stores, as `data` (C, lat, lon) and `time`."""

    def __init__(
        self,
        inputs: paths.Inputs,
        *,
        vars: Sequence[str] | None = None,
        levels: Sequence[float] | None = None,
        start: str | None = None,
        end: str | None = None,
    ) -> None:
        parts = [
            xr.open_dataset(path, engine="zarr" if path.is_dir() else None)
            for path in paths.expand(inputs)
        ]
        parts = [part.rename({a: b for a, b in _AXES.items() if a in part.dims}) for part in parts]
        data = xr.concat(parts, "time", join="exact").sortby("time").sel(time=slice(start, end))
        data = data.sortby("latitude", ascending=False)
        planes = {}
        for name in vars or data.data_vars:
            if "level" in data[name].dims:
                for level in sorted(levels or data.level.values):
                    planes[f"{name}_{level:g}"] = data[name].sel(level=level)
            else:
                planes[str(name)] = data[name]
        self._planes = [p.transpose("time", "latitude", "longitude") for p in planes.values()]
        self._times = data.time.values.astype("datetime64[s]")
        shape = (len(planes), data.sizes["latitude"], data.sizes["longitude"])
        dims = ("channel", "latitude", "longitude")
        self.schema = Schema(data=Array("float32", shape, dims, list(planes)), time=Scalar())
        self.attrs = {axis: data[axis].values.tolist() for axis in dims[1:]}

    def __len__(self) -> int:
        return len(self._times)

    def __getitem__(self, index: int) -> Sample:
        data = np.stack([plane[index].values for plane in self._planes]).astype(np.float32)
        time = self._times[index]
        return {KEY: str(time), "data": data, "time": int(time.astype(np.int64))}
