"""Saying what a lack of memory was for, and which option asks for less."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from shardkit.base.errors import StorageError


class OutOfMemoryError(StorageError, MemoryError):
    """Memory ran out. No sample is at fault, so none is skipped."""


@contextmanager
def explaining_memory(doing: str, remedy: str) -> Iterator[None]:
    """Turn a lack of memory into an OutOfMemoryError, unless it is one already.

    Args:
        doing: What the memory was for, worded to follow "while".
        remedy: The options that lower the need.
    """
    try:
        yield
    except (MemoryError, OSError) as error:
        if isinstance(error, OutOfMemoryError) or not _is_lack_of_memory(error):
            raise
        # NumPy's message gives the size, shape and dtype. Python's own is empty.
        asked = f" ({error})" if str(error) else ""
        raise OutOfMemoryError(f"memory ran out while {doing}{asked}; {remedy}") from error


def is_samples_fault(error: Exception) -> bool:
    """Whether an error in reading a sample may be blamed on it, and not on storage or memory."""
    return not (isinstance(error, StorageError) or _is_lack_of_memory(error))


def _is_lack_of_memory(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError)
