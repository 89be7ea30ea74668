"""DALI's tar index: a count, then a line of `extension offset size name` entries per sample."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardkit.errors import DataError
from shardkit.formats.tar.members import list_members
from shardkit.formats.tar.names import percent_encode, split_name
from shardkit.randomness import Indices

ENTRY = b"%b %d %d %b"
_WHITESPACE = re.compile(rb"\s")


def join_lines(lines: list[bytes]) -> bytes:
    return b"v1.2 %d\n%b\n" % (len(lines), b"\n".join(lines))


def make_index(path: Path) -> tuple[bytes, int]:
    """Group adjacent members by key, as webdataset does."""
    names, offsets, sizes = list_members(path)
    if _WHITESPACE.search(b"".join(names)):
        # DALI splits lines at whitespace, and takes the name only as a label.
        names = [_WHITESPACE.sub(lambda found: percent_encode(found[0]), name) for name in names]
    samples: list[dict[bytes, bytes]] = []
    last_key = None
    for name, offset, size in zip(names, offsets, sizes, strict=True):
        if not (parts := split_name(name)) or not parts[1]:
            continue
        key, extension = parts
        if key != last_key:
            last_key = key
            samples.append({})
        elif extension in samples[-1]:
            raise DataError(
                f"{path}: {os.fsdecode(name)!r} comes twice in a row (again at offset {offset}), "
                "so readers would lose one; write the tar again with distinct keys"
            )
        samples[-1][extension] = ENTRY % (extension, offset, size, name)
    if not samples:
        raise DataError(
            f"{path} holds no samples from offset 0 to its end; "
            "WebDataset members must be files named KEY.EXTENSION"
        )
    return join_lines([b" ".join(sample.values()) for sample in samples]), len(samples)


class ParsedIndex(NamedTuple):
    """One entry per member; `firsts` holds the number of each sample's first member."""

    extensions: list[bytes]
    offsets: Indices
    sizes: Indices
    names: list[bytes]
    firsts: Indices


def parse_index(index: bytes) -> ParsedIndex:
    body = index.partition(b"\n")[2]
    tokens = body.split()
    members = np.array([line.count(b" ") + 1 for line in body.splitlines()]) // 4
    offsets, sizes = (np.array(list(map(int, tokens[place::4]))) for place in (1, 2))
    return ParsedIndex(tokens[::4], offsets, sizes, tokens[3::4], np.cumsum(members) - members)
