"""Fingerprints that tell apart other tools' shards of equal names, sizes and counts.

Saved loader states hold the plain fingerprint, so its rule cannot change. A state holds this one
beside it. It is asked for through the context, which reaches a dataset under any view or wrapper.
"""

from collections.abc import Callable
from contextvars import ContextVar

from shardkit.storage.checksums import checksum
from shardkit.storage.reading import File

# Loader states depend on these. In a store, each spot is a request.
_SPOT_BYTES, _LARGEST_READ_WHOLE = 1 << 15, 1 << 20

_is_wanted = ContextVar("is_wanted", default=False)


def glimpse_of(file: File) -> str:
    """A checksum of a small file, or of the start, middle and end of a large one."""
    if file.size <= _LARGEST_READ_WHOLE:
        return checksum(file.read(0, file.size))
    offsets = [0, file.size // 2, file.size - _SPOT_BYTES]
    return checksum(b"".join(file.read_many(offsets, [_SPOT_BYTES] * len(offsets))))


def fingerprint_by_content(fingerprint: Callable[[], str]) -> str:
    """What `fingerprint` gives when every dataset below it includes what its files hold."""
    token = _is_wanted.set(True)
    try:
        return fingerprint()
    finally:
        _is_wanted.reset(token)


def content_is_wanted() -> bool:
    """Whether the fingerprint that is being made is for `fingerprint_by_content`."""
    return _is_wanted.get()
