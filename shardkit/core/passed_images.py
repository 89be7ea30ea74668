"""Recognising images that a user's code has passed through, so that their files are kept."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardkit.core.fields import Field, Image, plain
from shardkit.core.schema import Columns, Sample, Schema
from shardkit.storage.checksums import checksum_of


class OriginalImages:
    """The encoded images of one sample, found again by their pixels.

    The pixels are compared, and not the arrays' identities, since code may change one in place.
    """

    def __init__(self, schema: Mapping[str, Field], stored: Sample, decoded: Sample) -> None:
        self._files = {
            _signature(decoded[name]): stored[name]
            for name in decoded
            if is_image(schema.get(name)) and isinstance(stored[name], bytes)
        }

    def store(self, schema: Schema, result: Sample, columns: Columns, slot: int) -> None:
        """`Schema.store`, with the original file in place of each image that is unchanged."""
        images = [name for name in columns if is_image(schema.get(name)) and name in result]
        files = {name: self._file_of(result[name]) for name in images}
        unchanged = {name: file for name, file in files.items() if file is not None}
        others = {name: column for name, column in columns.items() if name not in unchanged}
        schema.store(result, others, slot)
        for name, file in unchanged.items():
            columns[name][slot] = file

    def _file_of(self, value: object) -> bytes | None:
        if self._files and isinstance(value, np.ndarray) and value.dtype == np.uint8:
            return self._files.get(_signature(value))
        return None


def is_image(field: Field | None) -> bool:
    """Whether a field holds images, in every sample or in some."""
    return field is not None and isinstance(plain(field), Image)


def _signature(pixels: Any) -> tuple[tuple[int, ...], str]:
    return pixels.shape, checksum_of([np.ascontiguousarray(pixels).data])
