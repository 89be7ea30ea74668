"""MXNet RecordIO, read only."""

import struct
from collections.abc import Collection, Iterator

import numpy as np
from typing_extensions import override

from shardkit.base.limits import require_within
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.fields import Array, Field, Scalar
from shardkit.formats.base import FileType, damaged
from shardkit.formats.records import Indexing, Record, Records, Remark
from shardkit.formats.values import describe_bytes
from shardkit.storage.reading import Buffer, File

_MAGIC = b"\x0a\x23\xd7\xce"
_PART_HEADER = struct.Struct("<4sI")
_IMAGE_HEADER = struct.Struct("<IfQQ")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_BEGINNING, _CONTINUING = (_WHOLE, _FIRST), (_MIDDLE, _LAST)
_SPOT_CHECKS = 64
# A whole record with two labels and no image: a first record's number, and the one after the last.
_RANGE_RECORD = np.dtype(
    [("frame", "V8"), ("label_count", "<u4"), ("unused", "V20"), ("range", "<f4", 2)]
)


def _parts(file: File, data: Buffer, start: int, base: int = 0) -> tuple[list[slice], int]:
    """Where the parts of the record at `start` lie in `data`, and where the record ends.

    `base` is the offset of `data` in the file, for messages.
    """
    parts: list[slice] = []
    position = start
    while position + _PART_HEADER.size <= len(data):
        body = position + _PART_HEADER.size
        magic, word = _PART_HEADER.unpack(data[position:body])
        flag, length = divmod(word, 1 << 29)
        expected_flags = _CONTINUING if parts else _BEGINNING
        if magic != _MAGIC or flag not in expected_flags:
            raise damaged(file.path, base + position, "a RecordIO header is damaged")
        parts.append(slice(body, body + length))
        position = body + length + -length % 4
        if flag in (_WHOLE, _LAST) and position <= len(data):
            return parts, position
    raise damaged(file.path, base + start, "the RecordIO file is cut short, or its index is stale")


def record_offsets(file: File) -> list[int]:
    """Where each record starts, by a scan of the file. Raises DataError if it is damaged."""
    offsets, position = [], 0
    with file.mapped() as data:
        while position < len(data):
            offsets.append(position)
            _, position = _parts(file, data, position)
    return offsets


def format_index(offsets: list[int]) -> bytes:
    """MXNet's index: a line of number and offset for each record."""
    return b"".join(b"%d\t%d\n" % entry for entry in enumerate(offsets))


def _make_index(file: File) -> tuple[bytes, int]:
    offsets = record_offsets(file)
    return format_index(offsets), len(offsets)


def _offsets_in(index: bytes) -> list[int]:
    return sorted(map(int, index.split()[1::2]))


def _surely_fits(file: File, index: bytes) -> bool:
    """Check a few records. One that the index lacks shows when the one before it is read."""
    bounds = [*_offsets_in(index), file.size]
    count = len(bounds) - 1
    if not count or bounds[0] != 0 or (np.diff(bounds) <= 0).any():
        return False
    rows = {*range(0, count, len(bounds) // _SPOT_CHECKS + 1), count - 1}
    with file.mapped() as data:
        for row in sorted(rows):
            _, end = _parts(file, data, bounds[row])
            if end != bounds[row + 1]:
                return False
    return True


def _face_tables(file: File, bounds: Indices) -> Indices:
    """The rows of InsightFace's header and identity records, or none in any other file.

    An identity record gives the range of one person's faces. The header gives the range of the
    identity records, which are numbered after it and the faces. It may be written first or last.
    """
    rows = np.flatnonzero(np.diff(bounds) == _RANGE_RECORD.itemsize)
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    count = len(bounds) - 1
    if len(rows) in (0, count) or len(runs) > 2:
        return rows[:0]
    pieces = [file.read(int(bounds[run[0]]), len(run) * _RANGE_RECORD.itemsize) for run in runs]
    records = np.frombuffer(b"".join(pieces), _RANGE_RECORD)
    # As float32, in which the numbers of the largest datasets are rounded.
    of_identities = np.array([1 + count - len(rows), count], np.float32)
    has_header = (records["range"] == of_identities).all(axis=1).any()
    return rows if has_header and (records["label_count"] == 2).all() else rows[:0]


class _Records(Records):
    """Records as `im2rec` writes them: a header, perhaps a list of labels, then an image file."""

    def __init__(self, file: File, index: bytes) -> None:
        bounds = np.array([*_offsets_in(index), file.size])
        tables = _face_tables(file, bounds)
        self._starts, self._ends = np.delete(bounds[:-1], tables), np.delete(bounds[1:], tables)
        self.count, self._table_count = len(self._starts), len(tables)

    @override
    def read(self, file: File, row: int, names: Collection[str] | None = None) -> Record:
        start, end = self.byte_range(row, row)
        require_within("sample_bytes", end - start, "the record's size")
        data = file.read(start, end - start)
        parts, length = _parts(file, data, 0, start)
        if length != len(data):
            raise damaged(file.path, start + length, "its index lacks a record; delete the index")
        payload = _MAGIC.join(data[part] for part in parts)  # The writer cuts the magic out.
        label_count, label, id, _ = _IMAGE_HEADER.unpack_from(payload.ljust(_IMAGE_HEADER.size))
        image_start = _IMAGE_HEADER.size + 4 * label_count
        if image_start > len(payload):
            raise damaged(file.path, start, "a record has no whole image header")
        if label_count:
            label = np.frombuffer(payload[_IMAGE_HEADER.size : image_start], "<f4")
        image = {"image": payload[image_start:]} if image_start < len(payload) else {}
        return image | {"label": np.asarray(label, np.float32), "id": np.array(id, np.uint64)}

    @override
    def describe(self, file: File, row: int) -> dict[str, Field]:
        record = self.read(file, row)
        fields = {"image": describe_bytes("image", record["image"])} if "image" in record else {}
        label = record["label"]
        if label.ndim:
            fields["label"] = Array("float32", label.shape)
        else:
            is_whole_number = abs(label) < 2**53 and label % 1 == 0
            fields["label"] = Scalar("int64" if is_whole_number else "float32")
        return fields | {"id": Scalar("int64" if record["id"] < 2**63 else "uint64")}

    @override
    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        return int(self._starts[first]), int(self._ends[last])

    def _tables_in_words(self) -> str:
        return f"InsightFace's header and {plural(self._table_count - 1, 'identity record')}"

    @override
    def notes(self, file: File) -> dict[str, str]:
        if not self._table_count:
            return {}
        return {"face tables": f"{self._tables_in_words()} have no image, and are not samples"}

    @override
    def traps(self, file: File) -> Iterator[Remark]:
        if self._table_count:
            cause = f"{self._tables_in_words()} have no image, and DALI takes them for samples"
            yield Remark(cause, "rewrite it with `shardkit convert shards`")


RECORDIO = FileType(
    "recordio",
    lambda head: head.startswith(_MAGIC),
    _Records,
    Indexing(_make_index, _surely_fits, _offsets_in),
)
