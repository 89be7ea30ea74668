"""Reading samples from many local shards in one call of C, with no Python work for each."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Bytes, Field, Image, Text
from shardkit.core.schema import Columns, Schema
from shardkit.formats.table import ExtentTable
from shardkit.storage.pinning import PinnedFile


class Encoding(IntEnum):
    """How a stored value becomes a row of a column. `storage/bulk/samples.h` has the same list."""

    ELEMENTS = 0
    """The bytes of a dense row."""
    DECIMAL = 1
    VARINT = 2
    NOTE = 3
    """A number that the table holds itself, as the value's note."""
    BYTES = 4
    TEXT = 5
    ESCAPED_TEXT = 6
    """Percent-encoded, unless it has a note."""
    JSON_TEXT = 7
    """A JSON string and a NUL. `make` parses one that has escapes."""
    JPEG_OR_PIXELS = 8
    """Pixels if it has a note, which is `height << 16 | width`. `make` is `numpy.ndarray`."""


class BulkValue(NamedTuple):
    """How the bulk reader finds and decodes one field."""

    place: int
    """Its number in the table, or among the features of an Example."""
    encoding: Encoding
    make: Callable[..., object] | None = None
    """What the C code calls to build a value, for the encodings that say so."""


class BulkPlan(NamedTuple):
    """What the bulk reader must know of a layout. Fields that it cannot read are left out."""

    values: Mapping[str, BulkValue]
    features: tuple[tuple[bytes, int], ...] = ()
    """For a TFRecord, the name and kind of each feature, in the order in which they are stored."""


def usual_encoding(field: Field) -> Encoding | None:
    """The encoding of a field that is stored as its plain bytes. None for a varying shape."""
    if isinstance(field, Array) and not field.dense:
        return None
    if isinstance(field, Image | Bytes):
        return Encoding.BYTES
    return Encoding.TEXT if isinstance(field, Text) else Encoding.ELEMENTS


def read_in_bulk(
    plan: BulkPlan,
    schema: Schema,
    starts: Indices,
    open_shard: Callable[[int], tuple[PinnedFile, ExtentTable]],
    indices: Indices,
    columns: Columns,
    slots: Indices,
) -> Collection[str]:
    """Fill the columns that the plan covers, and return their names.

    `starts` holds the index of each shard's first sample. After any failure no column counts as
    filled, so that the shard's own reader meets the failure and explains it.
    """
    from shardkit.storage import _bulk

    def opened(number: int) -> tuple[PinnedFile, int, int, int, Any, bytes, bytes]:
        file, table = open_shard(number)
        return file, file.descriptor, file.size, file.changed_ns, *table.columns.packed

    wanted = {
        name: (*value, columns[name])
        for name, value in plan.values.items()
        if name in columns and _has_stored_dtype(columns[name], schema.get(name))
    }
    with suppress(ValueError, TypeError):  # A damaged text, or columns of an unusual kind.
        indices, slots = np.ascontiguousarray(indices), np.ascontiguousarray(slots)
        values = tuple(wanted.values())
        if _bulk.read_samples(indices, slots, starts, opened, values, plan.features):
            return wanted.keys()
    return ()


def _has_stored_dtype(column: NDArray[Any] | list[Any], field: Field | None) -> bool:
    """Whether a column takes a field's values as they are. The bulk reader does not cast."""
    if isinstance(column, list):
        return True
    return bool(field and field.dense and column.dtype == field.dense[1])
