"""Any TFRecord file of Examples. Each record's CRCs are checked as it is read."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.core.fields import Field
from shardkit.core.schema import KEY
from shardkit.formats.base import damaged
from shardkit.formats.protobuf import decode_varints
from shardkit.formats.records import Record, Records, Remark
from shardkit.formats.tfrecord import framing
from shardkit.formats.tfrecord.example import Found, find_features
from shardkit.formats.tfrecord.features import Kind
from shardkit.formats.values import Strings, describe_bytes, describe_numbers, is_text
from shardkit.storage.inflating import Peek
from shardkit.storage.reading import File

_REWRITE = "rewrite it with `shardkit convert shards`"

_Value = bytes | list[bytes] | NDArray[Any]


class Examples(Records):
    """The samples of a TFRecord, each an Example's features by name."""

    has_field_order = False
    omits_empty_lists = True

    def __init__(self, file: File, index: bytes) -> None:
        self._records = framing.parse_index(file, index)
        self.count = len(self._records.offsets)

    @staticmethod
    @override
    def claimed_sizes(peek: Peek) -> Iterator[int]:
        return framing.claimed_sizes(peek)

    def _features(self, file: File, row: int) -> tuple[bytes, dict[str, Found]]:
        start, end = self.byte_range(row, row)
        data = file.read(start, end - start)
        if not framing.is_intact(data):
            raise damaged(file.path, start, f"record {row} fails its CRC")
        try:
            return data, find_features(data, framing.HEADER_BYTES, len(data) - framing.FOOTER_BYTES)
        except DataError as error:
            raise DataError(f"it is not a tf.train.Example ({error})") from None

    @override
    def read(self, file: File, row: int, names: Collection[str] | None = None) -> Record:
        data, features = self._features(file, row)
        record: Record = {}
        for name, found in features.items():
            is_wanted = names is None or name in names or name == KEY
            # An empty list of numbers is a value, and an empty list of strings is none.
            has_value = found.spans if found.kind == Kind.BYTES else found.kind
            if is_wanted and has_value:
                record[name] = _value(data, found)
        key = record.pop(KEY, None)
        if isinstance(key, bytes):
            record[KEY] = key.decode(errors="surrogateescape")
        return record

    @override
    def describe(self, file: File, row: int) -> dict[str, Field]:
        record = self.read(file, row)
        return {name: _describe(name, value) for name, value in record.items() if name != KEY}

    @override
    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        offsets, sizes = self._records
        return int(offsets[first]), int(offsets[last] + sizes[last])

    @override
    def faults(self, file: File) -> Iterator[Remark]:
        offsets, sizes = self._records
        with file.mapped() as data:
            for row, (start, size) in enumerate(zip(offsets.tolist(), sizes.tolist(), strict=True)):
                if not framing.is_intact(data[start : start + size]):
                    cause = f"record {row} fails its CRC, which DALI would not notice"
                    yield Remark(cause, "copy or write the file again", start)

    @override
    def traps(self, file: File) -> Iterator[Remark]:
        records_with: Counter[tuple[str, Kind]] = Counter()
        first_remarks: dict[str, Remark] = {}
        for row in range(self.count):
            start = self.byte_range(row, row)[0]
            try:
                data, features = self._features(file, row)
            except DataError as error:
                yield Remark(f"record {row}: {error}", "only Examples can be loaded", start)
                return
            for name, found in features.items():
                if found.kind:
                    records_with[name, found.kind] += 1
                cause = _misreading(name, found, data)
                if cause:
                    first_remarks.setdefault(name, Remark(cause, _REWRITE, start))
        yield from first_remarks.values()
        for (name, kind), count in records_with.items():
            if count < self.count:
                yield Remark(
                    f"feature {name!r} is a {kind.name.lower()} list in only {count:,} of "
                    f"{self.count:,} records, and DALI fills the others with uninitialised memory",
                    f"read it with shardkit's reader_nodes, or {_REWRITE}",
                )


def _misreading(name: str, found: Found, data: bytes) -> str | None:
    """How another library would misread a feature, if one would."""
    if found.kind == Kind.BYTES:
        if len(found.spans) > 1:
            return f"feature {name!r} has several strings, and DALI reads only the first"
    elif 1 < len(found.spans) < found.length(data):
        return f"feature {name!r} has several packed runs, and TensorFlow reads one"
    return None


def _value(data: bytes, found: Found) -> _Value:
    if found.kind == Kind.BYTES:
        strings = [data[start:end] for start, end in found.spans]
        return strings[0] if len(strings) == 1 else strings
    if found.kind == Kind.INT64:
        return np.array(decode_varints(found.packed(data)), np.uint64).view(np.int64)
    packed = found.packed(data)
    if len(packed) % 4:
        raise DataError("a float list is cut short")
    return np.frombuffer(packed, "<f4")


def _describe(name: str, value: _Value) -> Field:
    if isinstance(value, list):
        return Strings(all(map(is_text, value)))
    return describe_bytes(name, value) if isinstance(value, bytes) else describe_numbers(value)
