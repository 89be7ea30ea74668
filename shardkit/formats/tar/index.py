"""DALI's tar index: a count, then a line of `extension offset size name` entries per sample."""

import logging
import os
import re
from typing import NamedTuple

import numpy as np

from shardkit.errors import DataError
from shardkit.formats.extents import Extents, require_inside
from shardkit.formats.tar.headers import BLOCK, END_MARKER, HEADER
from shardkit.formats.tar.members import Members, list_members
from shardkit.formats.tar.names import percent_encode
from shardkit.randomness import Indices
from shardkit.storage.reading import File

_log = logging.getLogger(__name__)

ENTRY = b"%b %d %d %b"

_WHITESPACE = b" \t\n\r\f\v"
_SPOT_CHECKS = 32


def join_lines(lines: list[bytes]) -> bytes:
    return b"v1.2 %d\n%b\n" % (len(lines), b"\n".join(lines))


class Grouping(NamedTuple):
    samples: list[dict[bytes, int]]
    """The number of each sample's members, by extension."""
    scattered: list[int]
    """Members that do not follow the rest of their sample."""
    strays: list[int]
    """Members that are no part of a sample."""


def group_members(file: File, members: Members) -> Grouping:
    """By key, as webdataset does. A key that returns with a new extension joins its sample."""
    found, latest = Grouping([], [], []), dict[bytes, dict[bytes, int]]()
    last_key, sample = None, dict[bytes, int]()
    for number, name in enumerate(members.names):
        base = name.rfind(b"/") + 1
        dot = name.find(b".", base)
        key, extension = name[:dot], name[dot + 1 :]
        if (
            dot <= base
            or not extension
            or (key[:2] == b"__" and name.partition(b"/")[0][-2:] == b"__")
        ):
            found.strays.append(number)
            continue
        if key != last_key:
            last_key = key
            if key in latest and extension not in (sample := latest[key]):
                found.scattered.append(number)
            else:
                found.samples.append(sample := {})
                latest[key] = sample
        elif extension in sample:
            raise DataError(
                f"{file.path}: {os.fsdecode(name)!r} comes twice in a row (again at offset "
                f"{members.offsets[number]}), so readers would lose one; "
                "write the tar again with distinct keys"
            )
        sample[extension] = number
    if not found.samples:
        raise DataError(
            f"{file.path} holds no samples from offset 0 to its end; "
            "WebDataset members must be files named KEY.EXTENSION"
        )
    return found


def make_index(file: File) -> tuple[bytes, int]:
    names, offsets, sizes = members = list_members(file)
    if len((joined := b"".join(names)).translate(None, _WHITESPACE)) < len(joined):
        # DALI splits lines at whitespace, and takes the name only as a label.
        names = [re.sub(rb"\s", lambda found: percent_encode(found[0]), name) for name in names]
    samples, scattered, _ = group_members(file, members._replace(names=names))
    if scattered:
        _log.warning(
            "%s: members such as %r lie apart from their sample; they were regrouped by key",
            *(file.path, os.fsdecode(names[scattered[0]])),
        )
    lines = [
        b" ".join(
            [ENTRY % (extension, offsets[n], sizes[n], names[n]) for extension, n in each.items()]
        )
        for each in samples
    ]
    return join_lines(lines), len(lines)


class ParsedIndex(NamedTuple):
    """One entry per member; `firsts` holds the number of each sample's first member."""

    extensions: list[bytes]
    offsets: Indices
    sizes: Indices
    names: list[bytes]
    firsts: Indices


def parse_index(file: File, index: bytes) -> ParsedIndex:
    title, _, body = index.partition(b"\n")
    tokens = body.split()
    members = np.array([line.count(b" ") + 1 for line in body.splitlines()], np.int64) // 4
    if title != b"v1.2 %d" % len(members) or not members.all() or 4 * members.sum() != len(tokens):
        raise ValueError("it is not a whole tar index of version 1.2")
    offsets, sizes = (np.array(list(map(int, tokens[place::4])), np.int64) for place in (1, 2))
    require_inside(file, Extents(offsets, sizes))
    return ParsedIndex(tokens[::4], offsets, sizes, tokens[3::4], np.cumsum(members) - members)


def meaning(index: bytes) -> object:
    title, *lines = index.splitlines() or [b""]
    width = 3 if title.startswith(b"v1.1") else 4
    entries = [[line.split()[place::width] for place in range(3)] for line in lines]
    return title.split()[1:], entries


def surely_fits(file: File, index: bytes) -> bool:
    """The members must be evenly spaced up to the end marker, so that none can be missing."""
    extensions, offsets, sizes, names, firsts = parse_index(file, index)
    ends = offsets + sizes + -sizes % BLOCK
    gaps = offsets - np.append(0, ends[:-1])
    keys = [name[: -len(extension) - 1] for name, extension in zip(names, extensions, strict=True)]
    if (
        len(set(gaps.tolist())) != 1
        or gaps[0] not in (BLOCK, 3 * BLOCK)
        or len(set(keys)) != len(firsts)
    ):
        return False
    for member in {*range(0, len(names), len(names) // _SPOT_CHECKS + 1), len(names) - 1}:
        header = np.frombuffer(file.read(int(offsets[member]) - BLOCK, BLOCK), HEADER)[0]
        if (
            header["name"] != names[member]
            or int(header["size"].tobytes()[:11], 8) != sizes[member]
        ):
            return False
    tail = file.size - int(ends[-1])
    return len(END_MARKER) <= tail <= 1 << 20 and not file.read(int(ends[-1]), tail).strip(b"\0")
