"""Any MDS shard, compressed or not."""

import functools
import struct
from collections.abc import Collection, Iterator

from typing_extensions import override

from shardkit.base.errors import DataError, StorageError
from shardkit.core.fields import Field, Scalar
from shardkit.core.schema import KEY
from shardkit.formats.base import damaged
from shardkit.formats.mds.encodings import encoding_named
from shardkit.formats.mds.header import read_header, starts_like_shard
from shardkit.formats.mds.listing import entry_of
from shardkit.formats.mds.packing import is_packed, plain_path, unpack
from shardkit.formats.records import Record, Records, Remark
from shardkit.formats.values import Encoded
from shardkit.storage.reading import File, MemoryFile

_COPY = "copy or write the file again"
_HEAD_BYTES = 4096


class MdsRecords(Records):
    """The samples of an MDS shard, each a value by the name of its column.

    Given a compressed file, it holds the content in memory, and its offsets are those in there.
    """

    is_checked_when_surveyed = True

    def __init__(self, file: File, index: bytes) -> None:
        # A reader's file has the compressed one's name, and is unpacked already.
        needs_unpacking = is_packed(file.path) and not starts_like_shard(file.head(_HEAD_BYTES))
        self._unpacked = MemoryFile(file.path, unpack(file)) if needs_unpacking else None
        self.content_size = self._unpacked.size if self._unpacked else None
        self._columns, self._bounds = read_header(self._unpacked or file)
        self.count = len(self._bounds) - 1
        self._sizes = struct.Struct(f"<{sum(each.size is None for each in self._columns)}I")
        try:
            self._encodings = {each.name: encoding_named(each.encoding) for each in self._columns}
        except DataError as error:
            raise DataError(f"{file.path}, a column: {error}") from None

    def _values(self, file: File, row: int) -> dict[str, bytes]:
        start, end = self.byte_range(row, row)
        data = (self._unpacked or file).read(start, end - start)
        position = self._sizes.size
        varying_sizes = iter(self._sizes.unpack_from(data[:position].ljust(position)))
        values = {}
        for name, _, fixed_size in self._columns:
            size = next(varying_sizes) if fixed_size is None else fixed_size
            values[name] = data[position : position + size]
            position += size
        if position != len(data):
            raise damaged(file.path, start, f"the sizes in sample {row} do not add up")
        return values

    @override
    def read(self, file: File, row: int, names: Collection[str] | None = None) -> Record:
        wanted = [name for name in self._encodings if names is None or name in names]
        if not wanted:
            return {}
        values, record = self._values(file, row), Record()
        for name in wanted:
            encoding = self._encodings[name]
            decode = functools.partial(encoding.decode, values[name])
            record[name] = Encoded(values[name], decode, encoding.is_text)
        if KEY in record:
            record[KEY] = self._key(record[KEY])
        return record

    def _key(self, value: Encoded) -> str:
        field = self._encodings[KEY].field
        if isinstance(field, Scalar):
            return str(value.decode(field))
        return value.data.decode(errors="surrogateescape")

    @override
    def describe(self, file: File, row: int) -> dict[str, Field]:
        return {
            name: self._encodings[name].field or self._encodings[name].describe(name, data)
            for name, data in self._values(file, row).items()
            if name != KEY
        }

    @override
    def image_size(self, file: File, row: int, name: str) -> tuple[int, int]:
        return self._encodings[name].image_size(self._values(file, row)[name])

    @override
    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        return int(self._bounds[first]), int(self._bounds[last + 1])

    @override
    def notes(self, file: File) -> dict[str, str]:
        noted = {name: each.note for name, each in self._encodings.items() if each.note}
        return {f"column {name}": f"{name!r} {note}" for name, note in noted.items()}

    @override
    def faults(self, file: File) -> Iterator[Remark]:
        yield from self._differences_from_listing(file)
        for row in range(self.count):
            try:
                self._values(file, row)
            except StorageError:
                raise
            except DataError:
                offset = self.byte_range(row, row)[0]
                yield Remark(f"the sizes in sample {row} do not add up", _COPY, offset)

    def _differences_from_listing(self, file: File) -> Iterator[Remark]:
        found = entry_of(plain_path(file.path))
        if not found:
            return
        listing, entry = found
        # The content is what counts, so a shard may have been unpacked or compressed again.
        differences = list(entry.plain.differences(self._unpacked or file))
        if not differences and entry.samples != self.count:
            differences = [f"it has {self.count:,} samples, not the {entry.samples}"]
        for difference in differences:
            yield Remark(f"{difference} in {listing}", _COPY)
