"""What all sources of image files share: reading them, and counting what was done to them."""

import copy
import itertools
import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.schema import FILE_NAME, KEY, Columns, scatter
from shardkit.core.source import ColumnSource, InputState, Source, digest
from shardkit.core.stats import FieldStats, Stats, measure
from shardkit.pixels.preparing import Picture, Pictures, Preparation
from shardkit.storage.archives.members import archives_holding
from shardkit.storage.paths import listed_states, stamp_of, without_query
from shardkit.storage.reading import read_files
from shardkit.storage.urls import State

AnnotatedOn = Literal["file", "upright"]


def is_on_file_pixels(picture: Picture, size: tuple[int, int], annotated_on: AnnotatedOn) -> bool:
    """Whether an annotation of this size lies on the pixels as stored, before rotation by EXIF.

    Where the size fits both those and the upright picture, `annotated_on` decides. Raises if it
    fits neither.
    """
    fits_file, fits_upright = size == picture.size_in_file, size == picture.upright_size
    if not (fits_file or fits_upright):
        height, width = picture.upright_size
        raise DataError(
            f"it is for {size[1]}x{size[0]} pixels, and the image has {width}x{height}; "
            "use the images that were annotated"
        )
    return fits_file and (annotated_on == "file" or not fits_upright)


def _names_of(files: list[str]) -> list[str]:
    """The last part of each path. A presigned URL loses its query, which holds a secret."""
    plain = [without_query(file) if "?" in file else file for file in files]
    return [file.rpartition(os.sep)[2] for file in plain]


class ImageFiles(ColumnSource):
    """The base of sources with one image file for each sample.

    It fills `__key__` and `image`, and subclasses fill their other fields in `annotate`.
    """

    shuffle_on_write = True  # Class-sorted shards defeat the buffer shuffles of other readers.
    measures_itself = True

    files: list[str]
    _keys: list[str]
    _following: Sequence[str] = ()
    """The fields that are rotated and shrunk with the image, so that reading them reads it."""
    _listed_states: Mapping[str, State] | None = None
    """The states of the remote files when a conversion began."""

    def __init__(self, preparation: Preparation, annotated_on: AnnotatedOn) -> None:
        if annotated_on not in ("file", "upright"):
            raise UsageError(f"annotated_on is 'file' or 'upright', not {annotated_on!r}")
        self._preparation, self._annotated_on = preparation, annotated_on

    @override
    def __getstate__(self) -> dict[str, Any]:
        """The attributes, with the archives that the files lie in, so that no worker lists them."""
        archives = archives_holding(itertools.chain(self.files, self.annotation_files()))
        return vars(self) | {"_archives": archives} if archives else vars(self)

    def __len__(self) -> int:
        return len(self.files)

    def annotation_files(self) -> Sequence[str]:
        """The files that `annotate` reads, if they may lie apart from the images."""
        return ()

    @abstractmethod
    def annotate(
        self, indices: Indices, pictures: Pictures, columns: Columns, slots: Indices
    ) -> None:
        """Fill the other columns. `pictures` is empty unless a column depends on the image."""

    @abstractmethod
    def annotation_state(self, indices: Indices) -> object:
        """JSON that changes when the other fields of these samples do."""

    @override
    def for_writing(self, seed: int | None) -> Source:
        # A shard's images are scattered, so without one listing of all, each would be a request.
        states = listed_states(self.files)
        if not states:
            return super().for_writing(seed)
        listed = copy.copy(self)
        listed._listed_states = states
        return Source.for_writing(listed, seed)

    @override
    def input_state(self, indices: Indices) -> InputState:
        files = [self.files[index] for index in indices.tolist()]
        keys = [self._keys[index] for index in indices.tolist()]
        stamp = stamp_of(files, self._listed_states)
        return [digest(keys, stamp, self.annotation_state(indices))]

    def _read(self, indices: Indices, columns: Columns, slots: Indices) -> Pictures:
        chosen, pictures = indices.tolist(), Pictures([], {})
        if KEY in columns:
            scatter(columns[KEY], slots, [self._keys[index] for index in chosen])
        if columns.keys() & {"image", *self._following}:
            contents = read_files([self.files[index] for index in chosen])
            pictures = self._preparation.prepare_all(contents)
        if "image" in columns:
            scatter(columns["image"], slots, pictures.stored)
        self.annotate(indices, pictures, columns, slots)
        return pictures

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        self._read(indices, columns, slots)

    @override
    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        columns = self.schema.columns(len(indices))
        pictures = self._read(indices, columns, np.arange(len(indices)))
        stats = measure(self.schema, columns)
        stats["image"] |= cast(FieldStats, pictures.count_changes())
        columns[FILE_NAME] = _names_of([self.files[index] for index in indices.tolist()])
        return columns, stats

    @override
    def describe_sample(self, index: int) -> str:
        return self.files[index]

    @override
    def fingerprint(self) -> str:
        return digest(self._keys)
