"""MXNet RecordIO, read only."""

import struct
from collections.abc import Collection

import numpy as np

from shardkit.base.limits import require_within
from shardkit.core.fields import Array, Field, Scalar
from shardkit.formats.base import FileType, damaged
from shardkit.formats.records import Indexing, Record, Records
from shardkit.formats.values import describe_bytes
from shardkit.storage.reading import Buffer, File

_MAGIC = b"\x0a\x23\xd7\xce"
_PART_HEADER = struct.Struct("<4sI")
_IMAGE_HEADER = struct.Struct("<IfQQ")
_WHOLE, _FIRST, _LAST = 0, 1, 3
_SPOT_CHECKS = 64


def _parts(file: File, data: Buffer, start: int, base: int = 0) -> tuple[list[slice], int]:
    """Where the parts of the record at `start` lie, and its end."""
    parts: list[slice] = []
    position = start
    while position + _PART_HEADER.size <= len(data):
        magic, word = _PART_HEADER.unpack(data[position : (body := position + _PART_HEADER.size)])
        flag, length = divmod(word, 1 << 29)
        if magic != _MAGIC or flag > _LAST or (flag in (_WHOLE, _FIRST)) == bool(parts):
            raise damaged(file.path, base + position, "a RecordIO header is damaged")
        parts.append(slice(body, body + length))
        position = body + length + -length % 4
        if flag in (_WHOLE, _LAST) and position <= len(data):
            return parts, position
    raise damaged(file.path, base + start, "the RecordIO file is cut short, or its index is stale")


def record_offsets(file: File) -> list[int]:
    offsets = [0]
    with file.mapped() as data:
        while offsets[-1] < len(data):
            offsets.append(_parts(file, data, offsets[-1])[1])
    return offsets[:-1]


def format_index(offsets: list[int]) -> bytes:
    return b"".join(b"%d\t%d\n" % entry for entry in enumerate(offsets))


def _make_index(file: File) -> tuple[bytes, int]:
    return format_index(offsets := record_offsets(file)), len(offsets)


def _offsets_in(index: bytes) -> list[int]:
    return sorted(map(int, index.split()[1::2]))


def _surely_fits(file: File, index: bytes) -> bool:
    """A record that the index lacks shows when the one before it is read."""
    bounds = [*_offsets_in(index), file.size]
    rows = {*range(0, len(bounds) - 1, len(bounds) // _SPOT_CHECKS + 1), len(bounds) - 2}
    if bounds[0] or len(bounds) < 2 or (np.diff(bounds) <= 0).any():
        return False
    with file.mapped() as data:
        return all(_parts(file, data, bounds[row])[1] == bounds[row + 1] for row in sorted(rows))


class _Records(Records):
    def __init__(self, file: File, index: bytes) -> None:
        self._bounds = np.array([*_offsets_in(index), file.size])
        self.count = len(self._bounds) - 1

    def read(self, file: File, row: int, names: Collection[str] | None = None) -> Record:
        start, end = self.byte_range(row, row)
        require_within("sample_bytes", end - start, "the record's size")
        parts, length = _parts(file, data := file.read(start, end - start), 0, start)
        if length != len(data):
            raise damaged(file.path, start + length, "its index lacks a record; delete the index")
        payload = _MAGIC.join(data[part] for part in parts)  # The writer cuts the magic out.
        labels, label, id, _ = _IMAGE_HEADER.unpack_from(payload.ljust(_IMAGE_HEADER.size))
        if (first := _IMAGE_HEADER.size + 4 * labels) > len(payload):
            raise damaged(file.path, start, "a record has no whole image header")
        values = np.frombuffer(payload[_IMAGE_HEADER.size : first], "<f4") if labels else label
        image = {"image": payload[first:]} if first < len(payload) else {}
        return image | {"label": np.asarray(values, np.float32), "id": np.array(id, np.uint64)}

    def describe(self, file: File, row: int) -> dict[str, Field]:
        record = self.read(file, row)
        fields = {"image": describe_bytes("image", record["image"])} if "image" in record else {}
        if (label := record["label"]).ndim:
            fields["label"] = Array("float32", label.shape)
        else:
            fields["label"] = Scalar("int64" if abs(label) < 2**53 and not label % 1 else "float32")
        return fields | {"id": Scalar("int64" if record["id"] < 2**63 else "uint64")}

    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        return int(self._bounds[first]), int(self._bounds[last + 1])


RECORDIO = FileType(
    "recordio",
    lambda head: head.startswith(_MAGIC),
    _Records,
    Indexing(_make_index, _surely_fits, _offsets_in),
)
