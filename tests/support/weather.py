"""ERA5-like fixtures. Every value says where and when it belongs."""

import numpy as np
import xarray as xr

LATITUDE, LONGITUDE = np.array([60.0, 30, 0, -30]), np.arange(0.0, 360, 60)


def hours(count, start="2020-01-01", every=6):
    return np.datetime64(start, "ns") + np.arange(count) * np.timedelta64(every, "h")


def seconds(times):
    return np.asarray(times).astype("datetime64[s]").astype(int).tolist()


def weather(times=None):
    """t2m, and z on two levels, in the new CDS layout."""
    times = hours(6) if times is None else times
    data = xr.Dataset(
        coords={
            "valid_time": times,
            "pressure_level": [850.0, 500],
            "latitude": LATITUDE,
            "longitude": LONGITUDE,
        }
    )
    hour = (data.valid_time - np.datetime64("2020-01-01")) / np.timedelta64(1, "h")
    field = hour + data.latitude / 8 + data.longitude / 1024
    data["t2m"] = (280 + field).astype("f4").assign_attrs(units="K")
    z = (field + 10 * data.pressure_level).astype("f4")
    data["z"] = z.transpose("valid_time", "pressure_level", ...).assign_attrs(units="m**2 s**-2")
    return data


def rain(count):
    """Hourly amounts that come and go, from 01:00."""
    like = weather(hours(count, "2020-01-01T01", every=1)).t2m
    amounts = np.random.default_rng(0).random(like.shape, "f4")
    return like.copy(data=amounts).assign_attrs(units="m").to_dataset(name="tp")


def since_midnight(hourly):
    """Whole days of `rain()` as ERA5-Land has them."""
    days = hourly.tp.values.reshape(-1, 24, *hourly.tp.shape[1:])
    return hourly.copy(data={"tp": days.cumsum(axis=1).reshape(hourly.tp.shape)})


def frames_of(data):
    """What `weather()` must become: channels t2m, z_500 and z_850."""
    planes = [data.t2m, data.z.sel(pressure_level=500), data.z.sel(pressure_level=850)]
    return np.stack([plane.values for plane in planes], 1)


def frames(source):
    return np.stack([sample["data"] for sample in source])


def times_of(source):
    return [sample["time"] for sample in source.select("time")]


def saved(data, path, **options):
    if path.suffix == ".zarr":
        data.to_zarr(path, **{"consolidated": False, **options})
    else:
        data.to_netcdf(path, **options)
    return path


def packed(data):
    """The old CDS encoding: int16, scaled to each file's own range."""
    return {
        name: {
            "dtype": "int16",
            "scale_factor": float(values.max() - values.min()) / 65532,
            "add_offset": float(values.max() + values.min()) / 2,
            "_FillValue": -32767,
        }
        for name, values in data.data_vars.items()
    }
