"""Shards seen as one source."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.acceleration import accelerated
from shardkit.base.errors import DataError, ShardkitError, UsageError, cause_of
from shardkit.base.messages import quoted
from shardkit.base.randomness import Indices
from shardkit.base.units import format_size, plural
from shardkit.core.description import Description, Static, joined_static
from shardkit.core.fields import Array
from shardkit.core.lazy import ArrayInFile, LazyArray
from shardkit.core.partition import Partition
from shardkit.core.schema import KEY, Columns, as_array, scatter
from shardkit.core.source import ColumnSource, InputState, SamplePlace, digest
from shardkit.core.stats import merge_all
from shardkit.datasets.content import content_is_wanted
from shardkit.datasets.handles import Handles
from shardkit.datasets.manifest import Manifest
from shardkit.datasets.shards import Folder
from shardkit.formats.base import TableReader
from shardkit.formats.extents import read_entries
from shardkit.storage.block_cache import BlockCache
from shardkit.storage.checksums import BLOCK_BYTES
from shardkit.storage.urls import Url, at_once

__all__ = ["Dataset"]


class Dataset(ColumnSource):
    """Samples in shards, with random access. Made by `shardkit.open`.

    Indexes are loaded when a shard is first read, and few files are open at a time. A dataset
    can be shared by threads, and pickled for other processes.
    """

    def __init__(
        self, folders: Sequence[Folder], check: bool = False, cache: BlockCache | None = None
    ) -> None:
        self.folders = folders
        self.manifests = [folder.manifest for folder in folders]
        self.shards = [shard for folder in folders for shard in folder.shards]
        self.is_foreign = any(shard.form is None for shard in self.shards)
        """Whether another tool wrote any of the shards."""
        self._names = [str(folder.path) for folder in folders]
        joined = Description.joined([_description_of(folder) for folder in folders], self._names)
        self.schema, self.attrs, self.notes = joined.schema, joined.attrs, list(joined.notes)
        self.stats = {} if self.is_foreign else joined.stats
        # A manifest's statistics bound those of some of its shards, but do not describe them.
        self._bounds = merge_all([manifest.stats for manifest in self.manifests])
        self.is_remote = any(isinstance(shard.path, Url) for shard in self.shards)
        self._partition = Partition(self.shard_counts)
        are_alike = all(_layout_of(m) == _layout_of(self.manifests[0]) for m in self.manifests)
        self._suits_bulk = are_alike and not (check or self.is_remote or self.is_foreign)
        self._handles = Handles(self.shards, check, cache or BlockCache.configured(None, None))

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
    @override
    def static(self) -> Static:  # type: ignore[override]
        return joined_static([folder.read_static() for folder in self.folders], self._names)

    @property
    def size(self) -> int:
        """Bytes in all the shards."""
        return sum(shard.entry.size for shard in self.shards)

    @property
    @override
    def remote_sample_bytes(self) -> float | None:
        return self.size / len(self) if self.is_remote else None

    def require_format(self, name: str, reader: str) -> None:
        """Raise unless another library's reader can take these files."""
        others = [shard for shard in self.shards if shard.format.name != name]
        if others:
            raise UsageError(
                f"{reader} reads {name} shards, and {others[0].path} is not one; "
                f"convert with --format {name}, or use TorchLoader"
            )
        if any(manifest.compressed for manifest in self.manifests):
            raise UsageError(
                f"{reader} cannot unpack compressed arrays; use DaliLoader or TorchLoader, "
                "or convert without --compression"
            )
        if self.is_remote:
            raise UsageError(f"{reader} needs local files; for URLs use DaliLoader or TorchLoader")

    @property
    @override
    def shard_counts(self) -> Sequence[int]:
        return [shard.entry.samples for shard in self.shards]

    @property
    @override
    def read_units(self) -> Sequence[int] | None:
        return self.shard_counts if any(shard.unpacked_size for shard in self.shards) else None

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        if self._suits_bulk and len(indices) and accelerated():
            filled = self._handles.read_in_bulk(self._partition, indices, columns, slots)
            columns = {name: column for name, column in columns.items() if name not in filled}
        if columns:
            self._read_by_shard(indices, columns, slots)

    def _read_by_shard(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        for number, rows, places in self._partition.split(indices):
            reader, file = self._handles.reader(number), self._handles.file(number)
            form = self.shards[number].form
            try:
                if form and form.changed:
                    form.read_into(
                        functools.partial(reader.read_into, file, rows), columns, slots[places]
                    )
                else:
                    reader.read_into(file, rows, columns, slots[places])
            except ShardkitError:
                raise
            except (ValueError, OverflowError, RuntimeError) as error:
                cause = f"{file.path} holds a damaged value ({cause_of(error):.200})"
                raise DataError(f"{cause}; run `shardkit verify`") from error

    @override
    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        count = as_array(self.schema.columns(0, [name])[name]).shape[1]
        for number, rows, which in self._partition.split(indices):
            form = self.shards[number].form
            if not form or name in form.changed:
                super().read_channels(name, indices[which], channels, out, places[which])
            else:
                reader, file = self._handles.reader(number), self._handles.file(number)
                extents = reader.locate(file, name, rows)
                read_entries(file, extents, count, channels, out, places[which])

    @override
    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        field = self.schema[name]
        if not isinstance(field, Array):
            return None
        arrays: list[Any] = [None] * len(indices)
        for number, rows, places in self._partition.split(indices):
            form, reader = self.shards[number].form, self._handles.reader(number)
            if not form or name in form.changed or not isinstance(reader, TableReader):
                return None
            open_shard = functools.partial(self._handles.file, number)
            located = reader.locate_arrays(open_shard(), name, field, rows)
            unread = [ArrayInFile(open_shard, at, shape, field.dtype) for at, shape in located]
            scatter(arrays, places, unread)
        return arrays

    @override
    def will_read(self, indices: Indices) -> None:
        parts = list(self._partition.split(indices))
        if self.is_remote:
            at_once(self._handles.reader, [number for number, _, _ in parts])
        # Remote data comes in whole blocks, so a gap that is well within one saves nothing.
        gap = BLOCK_BYTES / 2 / (self.remote_sample_bytes or math.inf)
        for number, rows, _ in parts:
            for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1 + gap) + 1):
                start, end = self._handles.reader(number).byte_range(int(run[0]), int(run[-1]))
                self._handles.file(number).will_need(start, end - start)

    @override
    def fixed_image_size(self, name: str) -> tuple[int, int] | None:
        sizes = self._bounds.get(name)
        if sizes and sizes["min_size"] == sizes["max_size"]:
            return sizes["min_size"][0], sizes["min_size"][1]
        return None

    @override
    def describe_sample(self, index: int) -> str:
        number, row = self._partition.locate(index)
        place = f"{self.shards[number].path}, sample {row}"
        try:
            key = self.read_columns(np.array([index]), [KEY])[KEY][0]
            return f"{place} with key {quoted(key)}"
        except (ShardkitError, OSError, ValueError):
            return place

    @override
    def locate_sample(self, index: int) -> SamplePlace:
        number, _ = self._partition.locate(index)
        return SamplePlace(super().locate_sample(index).key, str(self.shards[number].path))

    @override
    def fingerprint(self) -> str:
        if content_is_wanted():
            return digest(*(shard.portable_content_id for shard in self.shards))
        return digest(*(shard.entry.checksum for shard in self.shards))

    @override
    def input_state(self, indices: Indices) -> InputState:
        parts = self._partition.split(indices)
        return [
            digest(self.shards[n].content_id, rows.tolist(), at.tolist()) for n, rows, at in parts
        ]


def _description_of(folder: Folder) -> Description:
    """A folder's description, without the static arrays, which are read on first use."""
    manifest = folder.manifest
    whole = Description(manifest.schema, manifest.attrs, manifest.stats)
    return whole if folder.is_whole else whole.at_other_indices()


def _layout_of(manifest: Manifest) -> tuple[object, ...]:
    """What decides how a sample's values lie in a shard."""
    return manifest.format, list(manifest.schema), manifest.names, manifest.compressed
