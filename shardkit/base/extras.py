"""Optional dependencies, and what to say when one is absent."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

from shardkit.base.errors import MissingExtraError

_MODULES = {
    "coco": ("pycocotools",),
    "dali": ("nvidia.dali", "torch"),
    "dask": ("distributed",),
    "ffcv": ("ffcv", "torch"),
    "gcs": ("gcsfs",),
    "grib": ("eccodes", "pyproj"),
    "hdf5": ("h5py",),
    "http": ("aiohttp",),
    "lightning": ("lightning", "torch"),
    "litdata": ("litdata",),
    "lmdb": ("lmdb",),
    "matlab": ("scipy",),
    "parquet": ("pyarrow",),
    "proj": ("pyproj",),
    "s3": ("s3fs",),
    "streaming": ("streaming", "torch"),
    "tensorflow": ("tensorflow",),
    "torch": ("torch",),
    "torchvision": ("torchvision", "torch"),
    "vector": ("pyogrio", "shapely"),
    "webdataset": ("webdataset", "torch"),
}

# These extras name one build of several, and pip would put it in the place of the user's own.
_OTHER_BUILDS = {
    "dali": "for CUDA 13, run pip install nvidia-dali-cuda130 torch instead",
    "tensorflow": 'for a GPU, run pip install "tensorflow[and-cuda]" instead',
    "torchvision": "to keep the torch that you have, install the torchvision made for it instead",
}


def installed(extra: str) -> bool:
    """Whether an extra's packages are present, without importing them."""
    return all(map(_is_present, _MODULES[extra]))


def _is_present(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def install_hint(extra: str) -> str:
    """How to get an extra without replacing a build that is there, worded to end a message."""
    if extra == "dali" and _is_present("nvidia.dali"):
        return "run pip install torch, which keeps the DALI that you have"
    hint = f'run pip install ".[{extra}]" in the shardkit checkout'
    return f"{hint}; {_OTHER_BUILDS[extra]}" if extra in _OTHER_BUILDS else hint


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that its absence is one line that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if installed(extra):  # Installing it again could replace the user's own build.
            raise MissingExtraError(
                f"the packages of the '{extra}' extra are installed, but they need {error.name}, "
                "which is not; install it, or run pip check to see what is missing"
            ) from error
        raise MissingExtraError(
            f"this needs the '{extra}' extra ({error.name} is not installed): {install_hint(extra)}"
        ) from None
