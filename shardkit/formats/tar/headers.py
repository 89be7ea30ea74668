"""The 512-byte member header, built and checked many at a time."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices

BLOCK = 512
NAME_BYTES = 100
MAX_MEMBER_BYTES = 8**11 - 1
END_MARKER = bytes(2 * BLOCK)

HEADER = np.dtype(
    [
        ("name", "S100"),
        ("mode", "S8"),
        ("uid", "S8"),
        ("gid", "S8"),
        ("size", "u1", 12),
        ("mtime", "S12"),
        ("checksum", "u1", 8),
        ("type", "S1"),
        ("link", "S100"),
        ("magic", "S8"),
        ("owner", "S80"),
        ("prefix", "S155"),
        ("padding", "S12"),
    ]
)
USTAR_MAGIC = b"ustar\x0000"


def make_headers(names: Sequence[bytes], sizes: Indices) -> NDArray[Any]:
    """ustar headers of regular files, with no owner and no time so that output is repeatable."""
    headers = np.frombuffer(bytearray(_blank_header().tobytes()) * len(names), HEADER)
    headers["name"] = names
    headers["size"][:, :11] = _octal_digits(sizes, 11)
    # Only the name and the size differ from the blank header, so only they need adding up.
    filled = headers.view(np.uint8).reshape(-1, BLOCK)[:, : max(map(len, names))]
    sums = _sums(_blank_header()) + filled.sum(1, np.int64) + headers["size"].sum(1, np.int64)
    headers["checksum"][:, :6] = _octal_digits(sums, 6)
    headers["checksum"][:, 7] = ord(" ")
    return headers


@functools.cache
def _blank_header() -> NDArray[Any]:
    """A header with all filled in but the name, the size and the checksum."""
    header = np.zeros(1, HEADER)
    header["type"], header["magic"], header["mtime"] = b"0", USTAR_MAGIC, b"00000000000"
    header["mode"], header["uid"], header["gid"] = b"0000644", b"0000000", b"0000000"
    return header


def _octal_digits(numbers: Indices, width: int) -> Indices:
    return (numbers[:, None] >> np.arange(3 * width - 3, -1, -3) & 7) + ord("0")


def _sums(headers: NDArray[Any]) -> Indices:
    """The checksum: the sum of a header's bytes, with spaces in the place of the checksum."""
    # Half a header's sum fits 16 bits, which NumPy adds several times faster than 32.
    halves = headers.view(np.uint8).reshape(-1, 2, BLOCK // 2).sum(2, np.uint16)
    total = halves[:, 0].astype(np.int64) + halves[:, 1]
    sums: Indices = total - headers["checksum"].sum(1, np.int64) + 8 * ord(" ")
    return sums


def intact(headers: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each header matches its own checksum."""
    stated = np.zeros(len(headers), np.int64)
    for characters in headers["checksum"].T:
        digits = characters - np.uint8(ord("0"))
        stated = np.where(digits < 8, stated * 8 + digits, stated)
    matches: NDArray[np.bool_] = stated == _sums(headers)
    return matches


def starts_with_header(head: bytes) -> bool:
    """Whether a file's first bytes are a tar's: a header of any flavour, or the end marker."""
    if head.startswith(END_MARKER) or head[257:262] == USTAR_MAGIC[:5]:
        return True
    return len(head) >= BLOCK and bool(intact(np.frombuffer(head, HEADER, 1))[0])
