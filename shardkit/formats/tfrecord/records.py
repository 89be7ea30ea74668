"""Any TFRecord file of Examples. Each record's CRCs are checked as it is read."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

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
from shardkit.storage.reading import File


class Examples(Records):
    has_field_order, omits_empty_lists = False, True

    def __init__(self, file: File, index: bytes) -> None:
        self._records = framing.parse_index(file, index)
        self.count = len(self._records.offsets)

    def _features(self, file: File, row: int) -> tuple[bytes, dict[str, Found]]:
        start, end = self.byte_range(row, row)
        if not framing.is_intact(data := file.read(start, end - start)):
            raise damaged(file.path, start, f"record {row} fails its CRC")
        try:
            return data, find_features(data, framing.HEADER_BYTES, len(data) - framing.FOOTER_BYTES)
        except DataError as error:
            raise DataError(f"it is not a tf.train.Example ({error})") from None

    def read(self, file: File, row: int, names: Collection[str] | None = None) -> Record:
        data, features = self._features(file, row)
        record = {
            name: _value(data, found)
            for name, found in features.items()
            if (found.spans or found.kind in (Kind.FLOAT, Kind.INT64))
            and found.kind
            and (names is None or name in names or name == KEY)
        }
        if isinstance(key := record.pop(KEY, None), bytes):
            record[KEY] = key.decode(errors="surrogateescape")
        return record

    def describe(self, file: File, row: int) -> dict[str, Field]:
        return {n: _describe(n, value) for n, value in self.read(file, row).items() if n != KEY}

    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        offsets, sizes = self._records
        return int(offsets[first]), int(offsets[last] + sizes[last])

    def faults(self, file: File) -> Iterator[Remark]:
        with file.mapped() as data:
            for row, (start, size) in enumerate(
                zip(*(e.tolist() for e in self._records), strict=True)
            ):
                if not framing.is_intact(data[start : start + size]):
                    cause = f"record {row} fails its CRC, which DALI would not notice"
                    yield Remark(cause, "copy or write the file again", start)

    def traps(self, file: File) -> Iterator[Remark]:
        kinds, first_of = Counter[tuple[str, Kind]](), dict[str, Remark]()
        rewrite = "rewrite it with `shardkit convert shards`"
        for row in range(self.count):
            start = self.byte_range(row, row)[0]
            try:
                data, features = self._features(file, row)
            except DataError as error:
                yield Remark(f"record {row}: {error}", "only Examples can be loaded", start)
                return
            for name, found in features.items():
                kinds[name, found.kind or Kind.BYTES] += bool(found.kind)
                if found.kind == Kind.BYTES and len(found.spans) > 1:
                    cause = f"feature {name!r} has several strings, and DALI reads only the first"
                elif found.kind != Kind.BYTES and 1 < len(found.spans) < found.length(data):
                    cause = f"feature {name!r} has several packed runs, and TensorFlow reads one"
                else:
                    continue
                first_of.setdefault(name, Remark(cause, rewrite, start))
        yield from first_of.values()
        for (name, kind), count in kinds.items():
            if 0 < count < self.count:
                yield Remark(
                    f"feature {name!r} is a {kind.name.lower()} list in only {count:,} of "
                    f"{self.count:,} records, and DALI fills the others with uninitialised memory",
                    f"read it with shardkit's reader_nodes, or {rewrite}",
                )


def _value(data: bytes, found: Found) -> Any:
    if found.kind == Kind.BYTES:
        strings = [data[start:end] for start, end in found.spans]
        return strings[0] if len(strings) == 1 else strings
    if found.kind == Kind.INT64:
        return np.array(decode_varints(found.packed(data)), np.uint64).view(np.int64)
    if len(packed := found.packed(data)) % 4:
        raise DataError("a float list is cut short")
    return np.frombuffer(packed, "<f4")


def _describe(name: str, value: Any) -> Field:
    if isinstance(value, list):
        return Strings(all(map(is_text, value)))
    return describe_bytes(name, value) if isinstance(value, bytes) else describe_numbers(value)
