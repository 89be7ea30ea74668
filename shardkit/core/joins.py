"""Sources one after another."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.lazy import LazyArray
from shardkit.core.origins import recorded
from shardkit.core.partition import Partition
from shardkit.core.schema import Columns, Schema, scatter
from shardkit.core.source import ColumnSource, InputState, Source, as_source, digest
from shardkit.core.stats import Stats, merge_all

__all__ = ["concat"]


class Concatenation(ColumnSource):
    """Sources one after another."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts = parts
        self.attrs = common_attrs([(repr(part), part.schema, part.attrs) for part in parts])
        self.schema = parts[0].schema
        self.stats = merge_all([part.stats for part in parts])
        self.static = common_static([part.static for part in parts])
        self.notes = [note for part in parts for note in part.notes]
        self.faults = [fault for part in parts for fault in part.faults]
        self.shuffle_on_write = any(part.shuffle_on_write for part in parts)
        self.measures_itself = any(part.measures_itself for part in parts)
        self._partition = Partition([len(part) for part in parts])

    def __len__(self) -> int:
        return len(self._partition)

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        for part, rows, places in self._partition.split(indices):
            self.parts[part].read_into(rows, columns, slots[places])

    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        for part, rows, which in self._partition.split(indices):
            self.parts[part].read_channels(name, rows, channels, out, places[which])

    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        arrays: list[Any] = [None] * len(indices)
        for part, rows, places in self._partition.split(indices):
            found = self.parts[part].read_lazily(name, rows)
            if found is None:
                return None
            scatter(arrays, places, found)
        return arrays

    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        if not self.measures_itself:
            return super().read_measured(indices)
        columns, measured = self.schema.columns(len(indices)), []
        for part, rows, places in self._partition.split(indices):
            values, stats = self.parts[part].read_measured(rows)
            measured.append(stats)
            for name, column in columns.items():
                scatter(column, places, values[name])
        return columns, merge_all(measured)

    def will_read(self, indices: Indices) -> None:
        for part, rows, _ in self._partition.split(indices):
            self.parts[part].will_read(rows)

    @property
    def shard_counts(self) -> Sequence[int]:
        return [count for part in self.parts for count in part.shard_counts]

    def fixed_image_size(self, name: str) -> tuple[int, int] | None:
        sizes = {part.fixed_image_size(name) for part in self.parts}
        return sizes.pop() if len(sizes) == 1 else None

    def describe_sample(self, index: int) -> str:
        part, row = self._partition.locate(index)
        return self.parts[part].describe_sample(row)

    @property
    def remote_sample_bytes(self) -> float | None:
        return max(filter(None, (part.remote_sample_bytes for part in self.parts)), default=None)

    def input_state(self, indices: Indices) -> InputState:
        return [
            state
            for part, rows, places in self._partition.split(indices)
            for state in (digest(places.tolist()), *self.parts[part].input_state(rows))
        ]

    def fingerprint(self) -> str:
        return digest(*(part.fingerprint() for part in self.parts if len(part)))


@recorded
def concat(sources: Iterable[Source]) -> Source:
    """Join sources that have the same fields; `a + b` does the same for two."""
    parts = [as_source(source) for source in sources]
    if not parts:
        raise UsageError("concat needs at least one source")
    return Concatenation(parts)


# Samples would mean different things on the two sides of a join if these differed.
_DEFINING_ATTRS = (
    "classes",
    "first_label",
    "latitude",
    "longitude",
    "stored_normalization",
    "accumulated_hours",
    "band_scaling",
    "class_map",
    "ignore",
)
_DEGREES = 1e-4  # Coordinates in single and in double precision count as equal.


def common_attrs(parts: Sequence[tuple[str, Schema, Mapping[str, Any]]]) -> dict[str, Any]:
    """The attrs that named parts share. Raises if their samples cannot be mixed."""
    first_name, first_schema, first_attrs = parts[0]
    shared = dict(first_attrs)
    for name, schema, attrs in parts[1:]:
        if schema != first_schema:
            raise DataError(
                f"{first_name} and {name} cannot be joined: one has {first_schema} and the other "
                f"{schema}; select() the fields they share, or convert them alike"
            )
        shared = {k: v for k, v in shared.items() if k in attrs and _alike(k, attrs[k], v)}
        for key in _DEFINING_ATTRS:
            if (key in first_attrs or key in attrs) and key not in shared:
                raise DataError(
                    f"{first_name} and {name} cannot be joined: their {key!r} differ; "
                    "convert them alike, or together"
                )
    return shared


def _alike(key: str, a: Any, b: Any) -> bool:
    if key in ("latitude", "longitude") and np.shape(a) == np.shape(b):
        return bool(np.allclose(a, b, rtol=0, atol=_DEGREES))
    # As text, so that NaN equals NaN and a tuple equals a list.
    return repr(np.asarray(a, object).tolist()) == repr(np.asarray(b, object).tolist())


def common_static(parts: Sequence[Mapping[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
    """The static arrays that all parts have. They may differ as two 16-bit packings do."""
    shared = {name: array for name, array in parts[0].items() if all(name in p for p in parts)}
    for name, array in shared.items():
        slack = np.nanmax(np.abs(array), initial=0) * 2**-14
        for other in (part[name] for part in parts[1:]):
            if other.shape != array.shape or not np.allclose(other, array, 0, slack, True):
                raise DataError(f"the datasets cannot be joined: their static {name!r} differ")
    return shared
