"""The `on_error` argument, which conversions and loaders share."""

from typing import Literal, get_args

from shardkit.base.errors import UsageError

OnError = Literal["fail", "skip"]


def require_on_error(on_error: str) -> None:
    """Raise unless an `on_error` argument is one of its two values."""
    if on_error not in get_args(OnError):
        raise UsageError(f"on_error is 'fail' or 'skip', not {on_error!r}")
