"""Another tool's file, in the place of one of ours."""

from dataclasses import dataclass

from typing_extensions import override

from shardkit.base.errors import DataError, StorageError
from shardkit.base.randomness import Indices
from shardkit.core.schema import KEY, Columns
from shardkit.core.source import digest
from shardkit.datasets.foreign.indexes import IndexPlaces
from shardkit.datasets.foreign.inference import Reading
from shardkit.datasets.foreign.mixers import PatchPlaces
from shardkit.datasets.foreign.survey import Survey
from shardkit.datasets.foreign.unpacking import Unpacker
from shardkit.datasets.shards import ShardFile
from shardkit.formats.base import ShardReader
from shardkit.formats.extents import Extents
from shardkit.formats.records import Records
from shardkit.formats.values import stored_value
from shardkit.storage.reading import File, RemoteFile
from shardkit.storage.retries import changed


@dataclass(frozen=True)
class ForeignShard(ShardFile):
    """A file that another tool wrote, read as a shard through an inferred or given schema."""

    reading: Reading
    places: IndexPlaces
    survey: Survey
    unpacker: Unpacker
    patches: PatchPlaces | None
    """Where its samples lie, if they are patches that Earth Engine exported."""

    @property
    @override
    def content_id(self) -> str:
        of_file = digest(str(self.path), self.survey.size, self.survey.stamp)
        return digest(of_file, repr(self.patches)) if self.patches else of_file

    @property
    @override
    def portable_content_id(self) -> str:
        return digest(self.entry.checksum, self.survey.glimpse)

    @property
    @override
    def unpacked_size(self) -> int | None:
        return self.survey.unpacked_size

    @property
    @override
    def remote_stamp(self) -> str:
        return self.survey.stamp

    @override
    def open(self) -> File:
        file = super().open()
        # An index is found by the file's present state, so it would not fit the cached blocks.
        if isinstance(file, RemoteFile) and file.state.stamp != self.remote_stamp:
            raise changed(self.path)
        return file

    def content_of(self, file: File) -> File:
        """What the open file holds: itself, unless it is compressed whole."""
        if self.survey.content_size is None:
            return file
        identity = self.content_id if self.survey.stamp else None
        return self.unpacker.content(file, self.survey.content_size, identity)

    @override
    def reader(self, file: File, index: bytes | None = None) -> ShardReader:
        file = self.content_of(file)
        records = self.format.records(file, self.places.index_of(file, self.format))
        if records.count != self.entry.samples:
            raise DataError(f"{self.path} has changed since it was opened; open it again")
        return _Reader(records, self)


class _Reader(ShardReader):
    """The reader of another tool's file, sample by sample. One with no key gets `FILE:ROW`."""

    def __init__(self, records: Records, shard: ForeignShard) -> None:
        self._records, self._shard, self._reading = records, shard, shard.reading
        self.count = records.count

    @override
    def read_into(self, file: File, rows: Indices, columns: Columns, slots: Indices) -> None:
        file = self._shard.content_of(file)
        names = {name: self._reading.names.get(name, [KEY]) for name in columns}
        wanted = {each for alternatives in names.values() for each in alternatives}
        for row, slot in zip(rows.tolist(), slots.tolist(), strict=True):
            record = self._records.read(file, row, wanted)
            if self._shard.patches:
                record |= self._shard.patches.at(row)
            for name, column in columns.items():
                if name == KEY:
                    column[slot] = record.get(KEY, f"{self._shard.entry.name}:{row}")
                    continue
                value = next((record[each] for each in names[name] if each in record), None)
                try:
                    column[slot] = stored_value(
                        self._reading.fields[name], value, self._records.numbers_are_text
                    )
                except StorageError:
                    raise
                except DataError as error:
                    raise DataError(f"field {name!r}: {error}") from None

    @override
    def locate(self, file: File, name: str, rows: Indices) -> Extents:
        raise TypeError("another tool's values are read whole")

    @override
    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        if self._shard.survey.content_size is not None:
            return 0, 1  # Making this reader unpacked the file, so nothing is left to fetch.
        return self._records.byte_range(first, last)
