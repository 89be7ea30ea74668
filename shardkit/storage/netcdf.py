"""The lock around the netCDF library, which is not safe for threads, even on different files."""

import threading

from shardkit.base.forks import PerProcess

netcdf_lock = PerProcess(threading.RLock)
