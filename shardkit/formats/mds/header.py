"""The start of an MDS shard: a count, each sample's offset and the end, then its columns in JSON.

A sample is the size of each column that varies, then the values. All these numbers are uint32.
"""

import json
from typing import NamedTuple

import numpy as np

from shardkit.base.limits import require_within
from shardkit.base.randomness import Indices
from shardkit.formats.base import damaged
from shardkit.storage.reading import File

WORD = 4

_VERSION = 2
_LONGEST_JSON = 1 << 24


class Column(NamedTuple):
    """One value of every sample. `size` is None if it varies."""

    name: str
    encoding: str
    size: int | None


class Header(NamedTuple):
    """A shard's columns, and where its samples start and the last one ends."""

    columns: list[Column]
    bounds: Indices


def words(data: bytes, start: int, count: int) -> Indices:
    """Up to `count` numbers from `start` on: as many as `data` holds."""
    piece = data[start : start + WORD * count]
    return np.frombuffer(piece, "<u4", len(piece) // WORD).astype(np.int64)


def _json_start(head: bytes) -> int:
    count = int.from_bytes(head[:WORD], "little")
    return WORD * (count + 2)


def starts_like_shard(head: bytes) -> bool:
    """Whether a file's first bytes are a shard's. The format has no magic number."""
    json_start = _json_start(head)
    bounds = words(head[:json_start], WORD, len(head))
    if not len(bounds) or not json_start < bounds[0] <= json_start + _LONGEST_JSON:
        return False
    if len(head) > json_start:
        return head.startswith(b'{"', json_start)
    # Of a shard with many samples, the head holds only offsets. Other files have constant runs.
    return bool((np.diff(bounds) > 0).all())


def read_header(file: File) -> Header:
    """A shard's header. Raises DataError if it is damaged, or the file has another size."""
    json_start = _json_start(file.head(WORD))
    if json_start > file.size:
        raise damaged(file.path, 0, "the MDS shard is cut short, or its sample count is damaged")
    bounds = words(file.read(0, json_start), WORD, json_start)
    if not json_start < bounds[0] <= json_start + _LONGEST_JSON or (np.diff(bounds) < 0).any():
        raise damaged(file.path, WORD, "the offsets of the MDS shard's samples are damaged")
    if bounds[-1] != file.size:
        fault = "is cut short" if bounds[-1] > file.size else "is too long"
        cause = f"the MDS shard {fault}: it has {file.size:,} bytes, not {bounds[-1]:,}"
        raise damaged(file.path, min(file.size, int(bounds[-1])), cause)
    require_within("sample_bytes", int(np.diff(bounds).max(initial=0)), f"{file.path}, a sample")
    try:
        columns = _columns(file.read(json_start, int(bounds[0]) - json_start))
    except (ValueError, KeyError, TypeError, RecursionError):
        cause = f"the list of columns is damaged, or is not that of MDS version {_VERSION}"
        raise damaged(file.path, json_start, cause) from None
    require_within("fields", len(columns), f"{file.path}, its columns")
    return Header(columns, bounds)


def _columns(text: bytes) -> list[Column]:
    config = json.loads(text)
    lists = config["column_names"], config["column_encodings"], config["column_sizes"]
    columns = [Column(*each) for each in zip(*lists, strict=True)]
    are_distinct = len({column.name for column in columns}) == len(columns)
    if config["version"] != _VERSION or not are_distinct or not all(map(_is_sound, columns)):
        raise ValueError
    return columns


def _is_sound(column: Column) -> bool:
    has_size = column.size is None or (isinstance(column.size, int) and column.size >= 0)
    return isinstance(column.name, str) and isinstance(column.encoding, str) and has_size
