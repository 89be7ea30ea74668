"""Shards seen as one source."""

import functools
import io
import itertools
import logging
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.compression import decompress_into, stored_schema
from shardkit.errors import DataError, ShardkitError, UsageError
from shardkit.formats import FORMATS
from shardkit.formats.base import Format, Layout, ShardReader
from shardkit.formats.extents import read_entries
from shardkit.joining import Partition, common_attrs, common_static
from shardkit.manifest import (
    INDEX_SUFFIX,
    MANIFEST_NAME,
    STATIC_NAME,
    Manifest,
    Shard,
    index_path,
    split_folders,
)
from shardkit.randomness import Indices
from shardkit.schema import KEY, Columns
from shardkit.source import ColumnSource, digest
from shardkit.stats import merge_all
from shardkit.storage import paths
from shardkit.storage.reading import OpenFile, checksum
from shardkit.units import format_size, plural

__all__ = ["Dataset", "open"]

_log = logging.getLogger(__name__)

_OPEN_FILES = 64


@dataclass(frozen=True)
class ShardFile:
    """A shard on disk, with what its manifest says of it."""

    path: Path
    entry: Shard
    format: Format
    layout: Layout
    """The fields as they are stored: a compressed array is Bytes."""

    def open(self) -> OpenFile:
        try:
            file = OpenFile(self.path)
        except FileNotFoundError:
            raise DataError(f"{self.path} is missing; copy or convert it again") from None
        if file.size != self.entry.size:
            raise DataError(
                f"{self.path} has {file.size:,} bytes, and the manifest says {self.entry.size:,}: "
                "it is cut short or was replaced; copy or convert it again"
            )
        return file

    def stored_index(self) -> bytes | None:
        """The index beside the shard, if it is the one that the manifest describes."""
        try:
            index = index_path(self.path).read_bytes()
        except FileNotFoundError:
            return None
        return index if checksum(index) == self.entry.index_checksum else None

    def reader(self, index: bytes | None = None) -> ShardReader:
        file = self.open()
        if self.format.make_index and not (index := index or self.stored_index()):
            _log.warning(
                "%s is missing or changed, so the shard is scanned; `shardkit index` rebuilds it",
                index_path(self.path),
            )
            index, _ = self.format.make_index(self.path)
        reader = self.format.reader(file, self.layout, index or b"")
        if reader.count != self.entry.samples:
            raise DataError(
                f"{self.path} holds {reader.count:,} samples, and the manifest says "
                f"{self.entry.samples:,}; copy or convert the dataset again"
            )
        return reader


@dataclass(frozen=True)
class Folder:
    """A dataset's folder, and those of its shards that were asked for."""

    path: Path
    manifest: Manifest
    shards: list[ShardFile]

    @classmethod
    def read(cls, path: Path, names: Sequence[str] = ()) -> "Folder":
        return cls.of(path, Manifest.read(path), names)

    @classmethod
    def of(cls, path: Path, manifest: Manifest, names: Sequence[str] = ()) -> "Folder":
        if manifest.format not in FORMATS:
            raise DataError(f"{path} has the unknown format {manifest.format!r}; upgrade shardkit")
        entries = {entry.name: entry for entry in manifest.shards}
        if unlisted := [name for name in names if name not in entries]:
            raise DataError(
                f"{path / unlisted[0]} is not a shard in {path / MANIFEST_NAME}; "
                "give the folder, or only its shards"
            )
        format = FORMATS[manifest.format]
        layout = Layout(stored_schema(manifest.schema, manifest.compressed), manifest.names)
        home = path.absolute()
        shards = [
            ShardFile(home / name, entries[name], format, layout) for name in names or entries
        ]
        return cls(home, manifest, shards)

    def read_static(self) -> dict[str, NDArray[Any]]:
        if not self.manifest.static_checksum:
            return {}
        path = self.path / STATIC_NAME
        content = path.read_bytes() if path.exists() else b""
        if checksum(content) != self.manifest.static_checksum:
            raise DataError(f"{path} is missing or damaged; copy or convert it again")
        return dict(np.load(io.BytesIO(content), allow_pickle=False))

    @property
    def is_whole(self) -> bool:
        return len(self.shards) == len(self.manifest.shards)


def locate_folders(inputs: paths.Inputs) -> Iterator[tuple[Path, list[str]]]:
    """The folder behind each run of inputs, and the shards named in it; none means all."""
    for (folder, whole), group in itertools.groupby(
        paths.expand(inputs), lambda path: (path, True) if path.is_dir() else (path.parent, False)
    ):
        names = [
            p.name
            for p in group
            if p.name not in (MANIFEST_NAME, STATIC_NAME) and p.suffix != INDEX_SUFFIX
        ]
        yield folder, [] if whole else names


class Dataset(ColumnSource):
    """Converted samples, with random access. Made by `shardkit.open`.

    Indexes are loaded when a shard is first read, and few files are open at a time. A dataset
    can be shared by threads, and pickled for other processes.
    """

    def __init__(self, folders: Sequence[Folder]) -> None:
        self._folders = folders
        self.manifests = [folder.manifest for folder in folders]
        self.shards = [shard for folder in folders for shard in folder.shards]
        self.schema = self.manifests[0].schema
        self.attrs = common_attrs(
            [(str(f.path), f.manifest.schema, f.manifest.attrs) for f in folders]
        )
        # A manifest's statistics bound those of some of its shards, but do not describe them.
        self._bounds = merge_all([manifest.stats for manifest in self.manifests])
        self.stats = self._bounds if all(folder.is_whole for folder in folders) else {}
        self._partition = Partition(self.shard_counts)
        self._start_caches()

    def _start_caches(self) -> None:
        shards = self.shards  # Not through `self`: a cycle would keep the files open.
        self._file = functools.lru_cache(_OPEN_FILES)(lambda number: shards[number].open())
        self._readers: dict[int, ShardReader] = {}
        self._locks: dict[tuple[int, int], threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_file", "_readers", "_locks")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_caches()

    def _reader(self, number: int) -> ShardReader:
        if number not in self._readers:
            # Keyed by process too: a fork can copy a lock while another thread holds it.
            with self._locks.setdefault((os.getpid(), number), threading.Lock()):
                if number not in self._readers:
                    self._readers[number] = self.shards[number].reader()
        return self._readers[number]

    def __len__(self) -> int:
        return len(self._partition)

    def __repr__(self) -> str:
        formats = " and ".join(sorted({shard.format.name for shard in self.shards}))
        return (
            f"<Dataset: {plural(len(self), 'sample')} in "
            f"{plural(len(self.shards), f'{formats} shard')}, {format_size(self.size)}, "
            f"{self.schema}>"
        )

    @functools.cached_property
    def static(self) -> dict[str, NDArray[Any]]:  # type: ignore[override]
        return common_static([folder.read_static() for folder in self._folders])

    @property
    def size(self) -> int:
        """Bytes in all the shards."""
        return sum(shard.entry.size for shard in self.shards)

    def require_format(self, name: str, reader: str) -> None:
        if other := next((shard for shard in self.shards if shard.format.name != name), None):
            raise UsageError(
                f"{reader} reads {name} shards, and {other.path} is not one; "
                f"convert with --format {name}, or use TorchLoader"
            )
        if any(manifest.compressed for manifest in self.manifests):
            raise UsageError(
                f"{reader} cannot unpack compressed arrays; use DaliLoader or TorchLoader, "
                "or convert without --compression"
            )

    @property
    def shard_counts(self) -> Sequence[int]:
        return [shard.entry.samples for shard in self.shards]

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        for number, rows, places in self._partition.split(indices):
            packed = {name: [None] * len(columns[name]) for name in self._packed(number, columns)}
            reader, file = self._reader(number), self._file(number)
            reader.read_into(file, rows, columns | packed, slots[places])
            for name, values in packed.items():
                for slot in slots[places].tolist():
                    decompress_into(values[slot], columns[name][slot])

    def _packed(self, number: int, names: Iterable[str]) -> list[str]:
        stored = self.shards[number].layout.schema
        return [n for n in names if n != KEY and stored[n].kind != self.schema[n].kind]

    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        count = self.schema.columns(0, [name])[name].shape[1]
        for number, rows, which in self._partition.split(indices):
            if self._packed(number, [name]):
                super().read_channels(name, indices[which], channels, out, places[which])
            else:
                file = self._file(number)
                extents = self._reader(number).locate(file, name, rows)
                read_entries(file, extents, count, channels, out, places[which])

    def will_read(self, indices: Indices) -> None:
        for number, rows, _ in self._partition.split(indices):
            for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
                start, end = self._reader(number).byte_range(int(run[0]), int(run[-1]))
                self._file(number).will_need(start, end - start)

    def fixed_image_size(self, name: str) -> tuple[int, int] | None:
        sizes = self._bounds.get(name)
        if sizes and sizes["min_size"] == sizes["max_size"]:
            return sizes["min_size"][0], sizes["min_size"][1]
        return None

    def describe_sample(self, index: int) -> str:
        number, row = self._partition.locate(index)
        place = f"{self.shards[number].path}, sample {row}"
        try:
            return f"{place} with key {self.read_columns(np.array([index]), [KEY])[KEY][0]!r}"
        except (ShardkitError, OSError, ValueError):
            return place

    def fingerprint(self) -> str:
        return digest(*(shard.entry.checksum for shard in self.shards))


def open(inputs: paths.Inputs) -> Dataset:
    """Open a converted dataset.

    `inputs` is its folder, or some of its shards as a glob, a brace pattern or a list. Several
    datasets with the same fields and classes are joined, in the order given.
    """
    return Dataset([Folder.read(path, names) for path, names in locate_folders(inputs)])


def foreign_paths(data: Dataset | paths.Inputs) -> list[Path]:
    """The paths, if they are other tools' files and not a shardkit dataset."""
    found = [] if hasattr(data, "schema") else paths.expand(data)
    is_ours = all(
        (path / MANIFEST_NAME).exists() or split_folders(path)
        if path.is_dir()
        else path.with_name(MANIFEST_NAME).exists()
        for path in found
    )
    return [] if is_ours else found


def whole_shards(data: Dataset | paths.Inputs, reader: str) -> Dataset:
    if isinstance(data, Dataset):
        return data
    if hasattr(data, "schema"):
        raise UsageError(f"{reader} reads whole shards; for a view, use DaliLoader or TorchLoader")
    return open(data)


def open_as(data: Dataset | paths.Inputs, format: str, reader: str) -> Dataset:
    """A dataset for another library's reader, which takes one format and may not notice a cut."""
    data = whole_shards(data, reader)
    data.require_format(format, reader)
    for shard in data.shards:
        shard.open()
    return data
