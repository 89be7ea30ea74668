"""DALI's tar index: a count, then a line of `extension offset size name` entries per sample."""

import functools
import logging
import operator
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardkit.base.acceleration import accelerated
from shardkit.base.errors import DataError
from shardkit.base.messages import quoted
from shardkit.base.randomness import Indices
from shardkit.formats.extents import Extents, require_inside
from shardkit.formats.table import whole_lines
from shardkit.formats.tar.headers import BLOCK, END_MARKER, HEADER
from shardkit.formats.tar.members import Members, list_members
from shardkit.formats.tar.names import percent_encode
from shardkit.storage.reading import File

_log = logging.getLogger(__name__)

ENTRY = b"%b %d %d %b"

_WHITESPACE = b" \t\n\r\f\v"
_TITLE = re.compile(rb"v1\.2 (\d{1,18})\n")
_KEY_AND_EXTENSION = re.compile(rb"\n((?:[^\n/]*+/)*+[^\n.]++)\.([^\n]++)")
_LONGEST_TITLE = 32
_LONGEST_PADDING = 1 << 20
_EMPTY_TAR_BYTES = 10240  # Writers fill up to a record of 20 blocks.
_SPOT_CHECKS = 32


def title(count: int) -> bytes:
    """The first line of an index."""
    return b"v1.2 %d\n" % count


def join_lines(lines: list[bytes]) -> bytes:
    """A whole index, from the line of each sample."""
    return title(len(lines)) + b"\n".join(lines) + b"\n"


def format_lines(columns: Sequence[Any], counts: Indices) -> bytes:
    """The lines of samples with `counts` members each.

    The columns are the members' extensions, offsets, sizes and names.
    """
    entries = np.stack([np.asarray(column, object) for column in columns], axis=1)
    return b"".join(map(_line_format, counts.tolist())) % tuple(entries.ravel().tolist())


@functools.lru_cache(maxsize=64)
def _line_format(members: int) -> bytes:
    return b" ".join([ENTRY] * members) + b"\n"


class Grouping(NamedTuple):
    """A tar's members sorted into samples. Each is given by its number in the tar."""

    samples: list[dict[bytes, int]]
    """The number of each sample's members, by extension."""
    scattered: list[int]
    """Members that do not follow the rest of their sample."""
    strays: list[int]
    """Members that are no part of a sample."""


def group_members(file: File, members: Members) -> Grouping:
    """Group members into samples by key, as webdataset does.

    Unlike there, a key that returns later with a new extension joins its sample.
    """
    found = Grouping([], [], [])
    latest_by_key: dict[bytes, dict[bytes, int]] = {}
    sample: dict[bytes, int] = {}
    last_key = None
    for number, name in enumerate(members.names):
        base = name.rfind(b"/") + 1
        dot = name.find(b".", base)
        key, extension = name[:dot], name[dot + 1 :]
        # webdataset keeps top-level names like `__meta__` for itself.
        is_reserved = key[:2] == b"__" and name.partition(b"/")[0].endswith(b"__")
        if dot <= base or not extension or is_reserved:
            found.strays.append(number)
            continue
        if key != last_key:
            last_key = key
            if key in latest_by_key and extension not in latest_by_key[key]:
                sample = latest_by_key[key]
                found.scattered.append(number)
            else:
                sample = latest_by_key[key] = {}
                found.samples.append(sample)
        elif extension in sample:
            raise DataError(
                f"{file.path}: {quoted(os.fsdecode(name))} comes twice in a row (again at offset "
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


def is_empty(file: File) -> bool:
    """Whether a tar was closed with no file in it. A larger one of zeros is a copy that failed."""
    return file.size <= _EMPTY_TAR_BYTES and not list_members(file).names


def make_index(file: File) -> tuple[bytes, int]:
    """A tar's index and its number of samples, by a scan. Raises DataError if it is damaged."""
    if is_empty(file):
        return title(0), 0
    members = list_members(file)
    names, offsets, sizes = members
    if _has_whitespace(b"".join(names)):
        # DALI splits lines at whitespace, and takes the name only as a label.
        names = [re.sub(rb"\s", lambda found: percent_encode(found[0]), name) for name in names]
    order, extensions, counts = _grouped_as_listed(names) or _regrouped(file, members, names)
    columns = [np.array(column, object)[order] for column in (offsets, sizes, names)]
    return title(len(counts)) + format_lines([extensions, *columns], counts), len(counts)


def _has_whitespace(text: bytes) -> bool:
    return len(text.translate(None, _WHITESPACE)) < len(text)


class _Lines(NamedTuple):
    """The members in the order of the index, their extensions, and how many each line has."""

    order: Indices
    extensions: list[bytes]
    counts: Indices


def _grouped_as_listed(names: list[bytes]) -> _Lines | None:
    """What `group_members` finds in the usual tar, where each key's members follow one another."""
    joined = b"\n".join([b"", *names])
    # Splitting gives what no name matched, then a key and an extension, and so on in threes.
    parts = _KEY_AND_EXTENSION.split(joined)
    unmatched, keys, extensions = parts[0::3], parts[1::3], parts[2::3]
    if not names or any(unmatched) or b"\n__" in joined:
        return None
    is_first = np.fromiter(map(operator.ne, keys, [None, *keys]), bool, len(keys))
    some_key_returns = len(set(keys)) < is_first.sum()
    if some_key_returns or len(set(names)) < len(names):
        return None
    counts = np.diff(np.flatnonzero(is_first), append=len(names))
    return _Lines(np.arange(len(names)), extensions, counts)


def _regrouped(file: File, members: Members, names: list[bytes]) -> _Lines:
    samples, scattered, _ = group_members(file, members._replace(names=names))
    if scattered:
        _log.warning(
            "%s: members such as %s lie apart from their sample; they were regrouped by key",
            file.path,
            quoted(os.fsdecode(names[scattered[0]])),
        )
    return _Lines(
        np.array([number for sample in samples for number in sample.values()]),
        [extension for sample in samples for extension in sample],
        np.array(list(map(len, samples))),
    )


class ParsedIndex(NamedTuple):
    """An index by column, with an entry for each member.

    `firsts` holds the number of each sample's first member.
    """

    extensions: list[bytes]
    offsets: Indices
    sizes: Indices
    names: list[bytes]
    firsts: Indices


def parse_index(file: File, index: bytes) -> ParsedIndex:
    """The entries of an index. Raises ValueError if it is damaged or reaches outside the file."""
    heading, _, body = index.partition(b"\n")
    tokens = body.split()
    member_counts = np.array([line.count(b" ") + 1 for line in body.splitlines()], np.int64) // 4
    has_true_title = heading + b"\n" == title(len(member_counts))
    if not has_true_title or not member_counts.all() or 4 * member_counts.sum() != len(tokens):
        raise ValueError("it is not a whole tar index of version 1.2")
    offsets = np.array(list(map(int, tokens[1::4])), np.int64)
    sizes = np.array(list(map(int, tokens[2::4])), np.int64)
    require_inside(file, Extents(offsets, sizes))
    firsts = np.cumsum(member_counts) - member_counts
    return ParsedIndex(tokens[0::4], offsets, sizes, tokens[3::4], firsts)


def locate_members(
    file: File, index: File, values: Sequence[Sequence[bytes]]
) -> Iterator[list[Extents]]:
    """The member that holds each value, given the extensions that it may have, in runs of samples.

    Its offset is 0 where a sample has none. One more entry follows the values: the offset of each
    sample's first member, with the size of its name's stem.
    """
    heading = _TITLE.match(index.head(_LONGEST_TITLE))
    if not heading:
        raise ValueError("it is not a tar index of version 1.2")
    for lines in whole_lines(index, heading.end()):
        located = _locate_in_c(lines, values) if accelerated() else None
        yield located or _locate_in_python(file, lines, values)


def _locate_in_c(lines: bytes, values: Sequence[Sequence[bytes]]) -> list[Extents] | None:
    from shardkit.storage import _bulk

    numbered = tuple((each, n) for n, extensions in enumerate(values) for each in extensions)
    table = _bulk.parse_tar_index(lines, numbered, len(values))
    if table is None:
        return None
    pairs = np.frombuffer(table, np.int64).reshape(len(values) + 1, 2, -1)
    return [Extents(offsets, sizes) for offsets, sizes in pairs]


def _locate_in_python(file: File, lines: bytes, values: Sequence[Sequence[bytes]]) -> list[Extents]:
    members = parse_index(file, join_lines(lines.splitlines()))
    firsts, extensions = members.firsts, np.array(members.extensions)
    sample_of = np.searchsorted(firsts, np.arange(len(extensions)), "right") - 1
    located = []
    for alternatives in values:
        found = np.flatnonzero(np.isin(extensions, alternatives))
        if (np.diff(sample_of[found]) == 0).any():
            raise ValueError(f"a sample has more than one {alternatives[0].decode()} member")
        pair = np.zeros((2, len(firsts)), np.int64)
        pair[:, sample_of[found]] = members.offsets[found], members.sizes[found]
        located.append(Extents(*pair))
    stems = [len(members.names[n]) - len(members.extensions[n]) - 1 for n in firsts.tolist()]
    return [*located, Extents(members.offsets[firsts], np.array(stems, np.int64))]


def meaning(index: bytes) -> object:
    """What DALI takes from an index: all but the version and the members' names."""
    heading, *lines = index.splitlines() or [b""]
    width = 3 if heading.startswith(b"v1.1") else 4
    entries = []
    for line in lines:
        tokens = line.split()
        extensions, offsets, sizes = tokens[0::width], tokens[1::width], tokens[2::width]
        entries.append([extensions, offsets, sizes])
    return heading.split()[1:], entries


def surely_fits(file: File, index: bytes) -> bool:
    """Whether an index is certainly a tar's own, judged from a few headers.

    The members must be evenly spaced up to the end marker, so that none can be missing.
    """
    extensions, offsets, sizes, names, firsts = parse_index(file, index)
    ends = offsets + sizes + -sizes % BLOCK
    gaps = offsets - np.append(0, ends[:-1])
    keys = [name[: -len(extension) - 1] for name, extension in zip(names, extensions, strict=True)]
    # Between two members lies one header, or a PAX header and its one block before that.
    is_evenly_spaced = len(set(gaps.tolist())) == 1 and gaps[0] in (BLOCK, 3 * BLOCK)
    if not is_evenly_spaced or len(set(keys)) != len(firsts):
        return False
    for member in {*range(0, len(names), len(names) // _SPOT_CHECKS + 1), len(names) - 1}:
        header = np.frombuffer(file.read(int(offsets[member]) - BLOCK, BLOCK), HEADER)[0]
        if header["name"] != names[member]:
            return False
        if int(header["size"].tobytes()[:11], 8) != sizes[member]:
            return False
    end = int(ends[-1])
    if not len(END_MARKER) <= file.size - end <= _LONGEST_PADDING:
        return False
    return not file.read(end, file.size - end).strip(b"\0")
