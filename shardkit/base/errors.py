"""The errors shardkit raises on purpose. Each message gives the place, the cause and a way out."""

from shardkit.base.messages import printable

__all__ = [
    "DataError",
    "MissingExtraError",
    "SampleError",
    "ShardkitError",
    "StorageError",
    "UsageError",
]


class ShardkitError(Exception):
    """Base of every expected failure. The command line prints these without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class DataError(ShardkitError):
    """An input, shard, index or manifest is damaged or cannot be used. Exit status 1."""


class SampleError(DataError):
    """One sample could not be read, decoded or transformed."""

    key: str | None = None
    """The sample's key, if that could be read."""
    index: int | None = None
    """Its index in the source that was being read."""
    shard: str | None = None
    """The path or URL of the shard that holds it, if one does."""


class ShardError(DataError):
    """A whole shard is missing, cut short or unlike its index. A loader never skips that."""


class LossyCastError(DataError):
    """A value would change if it were stored in its field's dtype."""


class StorageError(DataError):
    """A disk is full, or a store cannot be reached. No sample is at fault, so none is skipped."""


class UsageError(ShardkitError, ValueError):
    """The arguments are wrong, whatever the data. Exit status 2."""


class TransformError(UsageError):
    """A list of transforms is wrong for any sample, as only running it could show."""


class MissingExtraError(UsageError, ImportError):
    """An optional dependency is not installed."""


class UnsupportedVersionError(UsageError):
    """The installed version of a dependency lacks something that shardkit needs."""


def cause_of(error: BaseException) -> str:
    """Word an exception for the inside of another message."""
    if isinstance(error, ShardkitError):
        return str(error)
    return f"{type(error).__name__}: {error}"
