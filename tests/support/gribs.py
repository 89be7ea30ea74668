"""GRIB files, written with ecCodes and read back with cfgrib."""

import numpy as np
import xarray as xr

from tests.support import needs


def write_messages(path, messages, sample="regular_ll_sfc_grib2"):
    """A file of (keys, values). The keys are set in order, and the values are broadcast."""
    needs.extra("grib")
    import eccodes

    with path.open("wb") as file:
        for keys, values in messages:
            handle = eccodes.codes_grib_new_from_samples(sample)
            for key, value in ({"bitsPerValue": 24} | keys).items():
                eccodes.codes_set(handle, key, value)
            count = (
                np.size(values) if np.ndim(values) else eccodes.codes_get(handle, "numberOfValues")
            )
            eccodes.codes_set_values(handle, np.broadcast_to(np.ravel(values), count).astype(float))
            eccodes.codes_write(handle, file)
            eccodes.codes_release(handle)
    return path


def by_cfgrib(path):
    return xr.load_dataset(path, engine="cfgrib", indexpath="", decode_timedelta=True)
