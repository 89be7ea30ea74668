"""The files of a dataset, with what its manifest says of them."""

import io
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, ShardError, UsageError, cause_of
from shardkit.datasets.manifest import STATIC_NAME, Manifest, Shard, index_path, replaced_path
from shardkit.formats import FORMATS
from shardkit.formats.base import FileType, Format, Layout, ShardReader
from shardkit.formats.stored import StoredForm
from shardkit.storage.checksums import checksum
from shardkit.storage.open_files import with_descriptors
from shardkit.storage.paths import MANIFEST_NAME, Location
from shardkit.storage.pinning import ChangedFileError, Content, Pin, PinnedFile, settled_stamp
from shardkit.storage.reading import File, MemoryFile, open_file
from shardkit.storage.retries import DeniedError
from shardkit.storage.urls import Url

_Opened = TypeVar("_Opened")

_log = logging.getLogger(__name__)

_CONVERT_AGAIN = (
    "run the same `shardkit convert` again (after an append, with all the inputs and --overwrite)"
)
RESTORE = f"copy it again, or delete it and {_CONVERT_AGAIN}"


@dataclass(frozen=True)
class ShardFile:
    """One shard: where it lies, its entry in the manifest, and how to read it."""

    path: Location
    entry: Shard
    format: FileType
    layout: Layout
    """The fields as they are stored: a compressed array is Bytes."""
    form: StoredForm | None
    """None in another tool's shard, whose reader gives the fields as they are."""
    pin: Pin | None = field(compare=False, repr=False)
    """What a local file held when the dataset was opened."""

    @property
    def content_id(self) -> str:
        """A string that changes whenever the file's content does."""
        return self.entry.checksum

    @property
    def portable_content_id(self) -> str:
        """A string that tells this content from other content, and is the same for every copy."""
        return self.entry.checksum

    @property
    def unpacked_size(self) -> int | None:
        """The size of what it holds, if it is a gzip or zlib file."""
        return None

    @property
    def remote_stamp(self) -> str:
        """The stamp that a remote file must keep. There is none where checksums show a change."""
        return ""

    def open(self) -> File:
        """The open file. Raises DataError if it is missing, of a wrong size, or has changed."""
        try:
            file = _at_either_place(self.path, self._open_at)
        except FileNotFoundError:
            if self.pin and self.pin.stamps:
                raise ChangedFileError.of(self.path, "is missing: it was removed") from None
            raise ShardError(
                f"{self.path} is missing; copy it again, or {_CONVERT_AGAIN}"
            ) from None
        if file.size != self.entry.size:
            raise ShardError(
                f"{self.path} has {file.size:,} bytes, not {self.entry.size:,}: "
                f"it is cut short or was replaced; {RESTORE}"
            )
        return file

    def _open_at(self, path: Location) -> File:
        return PinnedFile(path, self.pin) if self.pin else open_file(path)

    def stored_index(self) -> File | None:
        """The index beside the shard, if it is the one that the manifest describes."""
        try:
            return _at_either_place(index_path(self.path), self._index_at)
        except (FileNotFoundError, ChangedFileError):
            return None

    def _index_at(self, path: Location) -> File | None:
        expected = self.entry.index_checksum or ""
        if isinstance(path, Url):
            content = path.read_bytes()
            return MemoryFile(path, content) if checksum(content) == expected else None
        pin = Pin(Content(path.stat().st_size, expected))
        return with_descriptors(lambda: PinnedFile(path, pin))

    def _index_file(self, file: File, given: bytes | None) -> File:
        """The index to read a shard by: the given one, the stored one, or else a new one."""
        path = index_path(self.path)
        if given or not self.format.indexing:
            return MemoryFile(path, given or b"")
        stored = self.stored_index()
        if stored:
            return stored
        _log.warning(
            "%s is missing or changed, so the shard is scanned; `shardkit index` rebuilds it", path
        )
        return MemoryFile(path, self.format.indexing.make(file)[0])

    def reader(self, file: File, index: bytes | None = None) -> ShardReader:
        """A reader for the open file, by the given index or else its own.

        Raises DataError if the file, the index and the manifest disagree.
        """
        assert isinstance(self.format, Format)
        index_file = self._index_file(file, index)
        try:
            reader = self.format.reader(file, self.layout, index_file)
        except (ValueError, IndexError, OverflowError) as error:
            raise ShardError(
                f"{self.path} does not fit its index ({cause_of(error)}); {RESTORE}"
            ) from None
        if reader.count != self.entry.samples:
            raise ShardError(
                f"{self.path} holds {reader.count:,} samples, and the manifest says "
                f"{self.entry.samples:,}; {RESTORE}"
            )
        return reader


def _at_either_place(path: Location, open_at: Callable[[Location], _Opened]) -> _Opened:
    """A file at its place, or else where an append has moved it since the dataset was opened."""
    try:
        return open_at(path)
    except FileNotFoundError as missing:
        try:
            return open_at(replaced_path(path))
        except (FileNotFoundError, DeniedError):
            raise missing from None


@dataclass(frozen=True)
class Folder:
    """A dataset's folder, and those of its shards that were asked for."""

    path: Location
    manifest: Manifest
    shards: Sequence[ShardFile]

    @classmethod
    def read(cls, path: Location, names: Sequence[str] = ()) -> "Folder":
        """The dataset in a folder, with the named shards or by default all."""
        if isinstance(path, Url):
            return cls.of(path, Manifest.read(path), names)
        before = settled_stamp(path / MANIFEST_NAME)
        folder = cls.of(path, Manifest.read(path), names)
        if settled_stamp(path / MANIFEST_NAME) != before:
            # An overwrite began meanwhile, so the stamps may be those of its shards.
            for shard in folder.shards:
                assert shard.pin
                shard.pin.stamps.clear()
        return folder

    @classmethod
    def of(cls, path: Location, manifest: Manifest, names: Sequence[str] = ()) -> "Folder":
        """A dataset whose manifest is at hand, with the named shards or by default all."""
        if manifest.format not in FORMATS:
            raise DataError(f"{path} has the unknown format {manifest.format!r}; upgrade shardkit")
        entries = {entry.name: entry for entry in manifest.shards}
        unlisted = [name for name in names if name not in entries]
        if unlisted:
            raise DataError(
                f"{path / unlisted[0]} is not a shard in {path / MANIFEST_NAME}; "
                "give the folder, or only its shards"
            )
        try:
            form = StoredForm(manifest.schema, manifest.compressed)
            layout = Layout(form.schema, {name: manifest.names[name] for name in form.schema})
        except (UsageError, KeyError) as error:
            raise DataError(f"{path / MANIFEST_NAME} is damaged ({error}); restore it") from None
        home, format = path.absolute(), FORMATS[manifest.format]
        shards = []
        for name in names or entries:
            file, entry = home / name, entries[name]
            shards.append(ShardFile(file, entry, format, layout, form, _pin_on(file, entry)))
        return cls(home, manifest, shards)

    def read_static(self) -> dict[str, NDArray[Any]]:
        """The arrays that all samples share. Raises DataError if their file fails its checksum."""
        if not self.manifest.static_checksum:
            return {}
        path = self.path / STATIC_NAME
        content = path.read_bytes() if path.exists() else b""
        if checksum(content) != self.manifest.static_checksum:
            raise DataError(f"{path} is missing or damaged, or was replaced; {RESTORE}")
        return dict(np.load(io.BytesIO(content), allow_pickle=False))

    @property
    def is_whole(self) -> bool:
        """Whether all the manifest's shards were asked for."""
        return len(self.shards) == len(self.manifest.shards)


def _pin_on(file: Location, entry: Shard) -> Pin | None:
    """A pin that takes a local shard, as it is at present, for the one in the manifest."""
    if not isinstance(file, Path):
        return None
    return Pin(Content(entry.size, entry.checksum), [settled_stamp(file)])
