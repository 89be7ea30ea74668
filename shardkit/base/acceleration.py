"""Whether the C extensions are in use. Without them, libraries and NumPy do the same work."""

import functools
import importlib
import os

_SWITCH = "SHARDKIT_KERNEL"
_EXTENSIONS = ("shardkit.pixels._kernel", "shardkit.storage._bulk")


def accelerated() -> bool:
    """Whether the C kernel is in use: it was built, and `SHARDKIT_KERNEL=0` is not set."""
    return _is_built() and os.environ.get(_SWITCH) != "0"


def describe_acceleration() -> str:
    """A few words for `--version` and `bench` on which path is in use, and why."""
    if accelerated():
        return f"C kernel, {importlib.import_module(_EXTENSIONS[0]).FORM}"
    if _is_built():
        return f"library path, since {_SWITCH}=0"
    return "library path, since the C kernel was not built; install again with a C compiler"


@functools.cache
def _is_built() -> bool:
    try:
        for name in _EXTENSIONS:
            importlib.import_module(name)
    except ImportError:
        return False
    return True
