"""Optional dependencies, and what to say when one is absent."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

from shardkit.base.errors import MissingExtraError

_MODULES = {
    "dali": ("nvidia.dali", "torch"),
    "dask": ("distributed",),
    "ffcv": ("ffcv", "torch"),
    "gcs": ("gcsfs",),
    "grib": ("eccodes",),
    "hdf5": ("h5py",),
    "http": ("aiohttp",),
    "lightning": ("lightning", "torch"),
    "litdata": ("litdata",),
    "lmdb": ("lmdb",),
    "s3": ("s3fs",),
    "streaming": ("streaming", "torch"),
    "tensorflow": ("tensorflow",),
    "torch": ("torch",),
    "torchvision": ("torchvision", "torch"),
    "webdataset": ("webdataset", "torch"),
}


def installed(extra: str) -> bool:
    """Whether an extra's packages are present, without importing them."""
    try:
        return all(importlib.util.find_spec(module) for module in _MODULES[extra])
    except ModuleNotFoundError:
        return False


def install_hint(extra: str) -> str:
    """How to install an extra, worded to end an error message."""
    return f'run pip install ".[{extra}]" in the shardkit checkout'


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that its absence is one line that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs the '{extra}' extra ({error.name} is not installed): {install_hint(extra)}"
        ) from None
