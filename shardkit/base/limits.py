"""Sizes beyond real use, past which a file is taken for damaged before memory is spent on it."""

import functools
import os

from shardkit.base.errors import DataError, UsageError

_VARIABLE = "SHARDKIT_LIMITS"
_DEFAULTS = {
    "sample_bytes": 4 * 2**30,
    "pixels": 2**28,
    "fields": 4096,
    "nesting": 32,
    "unpacked_bytes": 2**40,
}


def limit(name: str) -> int:
    """The value of a limit: its default, or what SHARDKIT_LIMITS says."""
    return _limits(os.environ.get(_VARIABLE, ""))[name]


def require_within(name: str, value: int, what: str) -> None:
    """Raise DataError if `value` is past the limit `name`. The message starts with `what`."""
    most = limit(name)
    if value > most:
        raise DataError(
            f"{what}: {value:,} is past the limit {name}={most:,}; "
            f"if the data is sound, raise it with {_VARIABLE}={name}={2 * value}"
        )


@functools.cache
def _limits(setting: str) -> dict[str, int]:
    try:
        pairs = (entry.split("=") for entry in setting.split(",") if entry)
        given = {name.strip(): int(float(value)) for name, value in pairs}
        if given.keys() <= _DEFAULTS.keys():
            return _DEFAULTS | given
    except (ValueError, OverflowError):
        pass
    raise UsageError(
        f"{_VARIABLE}={setting} is not like pixels=1e9,fields=9000; "
        f"the limits are {', '.join(_DEFAULTS)}"
    )
