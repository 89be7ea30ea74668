"""Sources made from other sources. They copy no samples."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shardkit.errors import DataError, UsageError
from shardkit.fields import Field
from shardkit.randomness import Indices
from shardkit.schema import KEY, Columns, Sample, Schema
from shardkit.source import ColumnSource, Source, as_source, digest
from shardkit.stats import merge_all
from shardkit.storage.reading import checksum

__all__ = ["concat"]


class View(ColumnSource):
    """Passes everything on to a parent; subclasses change the fields or the indices."""

    def __init__(self, parent: Source) -> None:
        self.parent = parent
        self.schema = parent.schema
        self.attrs = dict(parent.attrs)
        self.notes = parent.notes
        self.shuffle_on_write = parent.shuffle_on_write

    def in_parent(self, indices: Indices) -> Indices:
        return indices

    def __len__(self) -> int:
        return len(self.parent)

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        self.parent.read_into(self.in_parent(indices), columns, slots)

    def will_read(self, indices: Indices) -> None:
        self.parent.will_read(self.in_parent(indices))

    @property
    def counts(self) -> Sequence[int]:
        return self.parent.counts

    def image_size(self, name: str) -> tuple[int, int] | None:
        return self.parent.image_size(name)

    def describe(self, index: int) -> str:
        return self.parent.describe(int(self.in_parent(np.array([index]))[0]))

    def fingerprint(self) -> str:
        return self.parent.fingerprint()


class Selection(View):
    """Some of the fields."""

    def __init__(self, parent: Source, names: Sequence[str]) -> None:
        super().__init__(parent)
        names = [name for name in names if name != KEY]
        parent.schema.require(names)
        self.schema = Schema({name: parent.schema[name] for name in names})
        self.stats = {name: parent.stats[name] for name in names if name in parent.stats}


class Subset(View):
    """Some of the samples. The parent's statistics do not describe it, so it has none."""

    def __init__(self, parent: Source, indices: ArrayLike | slice) -> None:
        super().__init__(parent)
        self.indices = _resolve(indices, len(parent))

    def __len__(self) -> int:
        return len(self.indices)

    def in_parent(self, indices: Indices) -> Indices:
        return self.indices[indices]

    @property
    def counts(self) -> Sequence[int]:
        if (np.diff(self.indices) < 0).any():
            return [len(self)]
        ends = np.searchsorted(self.indices, np.cumsum(self.parent.counts))
        return [count for count in np.diff(ends, prepend=0).tolist() if count]

    def fingerprint(self) -> str:
        return digest(self.parent.fingerprint(), checksum(self.indices.tobytes()))


def _resolve(chosen: ArrayLike | slice, count: int) -> Indices:
    if isinstance(chosen, slice):
        return np.arange(*chosen.indices(count))
    indices = np.asarray(chosen)
    if indices.dtype == bool and indices.shape == (count,):
        return np.flatnonzero(indices)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise UsageError(f"subset takes a slice, a list of integers, or a mask of {count:,} bools")
    outside = indices[(indices < -count) | (indices >= count)]
    if outside.size:
        raise UsageError(f"index {outside[0]} is outside the {count:,} samples")
    return np.where(indices < 0, indices.astype(np.int64) + count, indices).astype(np.int64)


class Mapped(View):
    """A function applied to each decoded sample."""

    def __init__(
        self,
        parent: Source,
        function: Callable[[Sample], Sample],
        schema: Mapping[str, Field] | None,
    ) -> None:
        super().__init__(parent)
        self._function = function
        self.schema = self._infer_schema() if schema is None else Schema(schema)

    def _apply(self, index: int) -> Sample:
        stored = {name: column[0] for name, column in self.parent.read(np.array([index])).items()}
        sample = {name: field.decode(stored[name]) for name, field in self.parent.schema.items()}
        result = self._function({KEY: stored[KEY], **sample})
        if not isinstance(result, Mapping):
            raise DataError(f"the mapped function returned {type(result).__name__}, not a dict")
        return {KEY: stored[KEY], **result}

    def _infer_schema(self) -> Schema:
        if not len(self):
            raise UsageError("there is no sample to infer a schema from; pass schema=")
        first = self._apply(0)
        fields = dict(Schema.infer(first))
        for name in fields.keys() & self.parent.schema.keys():
            if _still_fits(self.parent.schema[name], first[name]):
                fields[name] = self.parent.schema[name]
        return Schema(fields)

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        for index, slot in zip(indices.tolist(), slots.tolist(), strict=True):
            self.schema.store(self._apply(index), columns, slot)

    def image_size(self, name: str) -> None:
        return None


def _still_fits(field: Field, value: Any) -> bool:
    """Whether a field describes a mapped value as it is, with no cast."""
    try:
        stored = field.check(value)
    except DataError:
        return False
    if hasattr(value, "dtype"):
        return bool(value.dtype == getattr(stored, "dtype", None))
    return type(field.decode(stored)) is type(value)


class Partition:
    """Consecutive runs of indices, such as the shards of a dataset."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.starts: Indices = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def locate(self, index: int) -> tuple[int, int]:
        """The run that holds an index, and the row within it."""
        part = int(np.searchsorted(self.starts, index, "right")) - 1
        return part, index - int(self.starts[part])

    def split(self, indices: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """For each run touched: its number, its rows ascending, and their places in `indices`."""
        places = np.argsort(indices, kind="stable")
        ordered = indices[places]
        if len(ordered) and not 0 <= ordered[0] <= ordered[-1] < len(self):
            raise IndexError(f"an index is outside the {len(self):,} samples")
        parts = np.searchsorted(self.starts, ordered, "right") - 1
        rows = ordered - self.starts[parts]
        firsts = np.flatnonzero(np.diff(parts, prepend=-1)).tolist()
        for first, end in zip(firsts, [*firsts[1:], len(parts)], strict=False):
            yield int(parts[first]), rows[first:end], places[first:end]


class Concatenation(ColumnSource):
    """Sources one after another."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts = parts
        self.attrs = common_attrs([(repr(part), part.schema, part.attrs) for part in parts])
        self.schema = parts[0].schema
        self.stats = merge_all([part.stats for part in parts])
        self.notes = [note for part in parts for note in part.notes]
        self.shuffle_on_write = any(part.shuffle_on_write for part in parts)
        self._partition = Partition([len(part) for part in parts])

    def __len__(self) -> int:
        return len(self._partition)

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        for part, rows, places in self._partition.split(indices):
            self.parts[part].read_into(rows, columns, slots[places])

    def will_read(self, indices: Indices) -> None:
        for part, rows, _ in self._partition.split(indices):
            self.parts[part].will_read(rows)

    @property
    def counts(self) -> Sequence[int]:
        return [count for part in self.parts for count in part.counts]

    def image_size(self, name: str) -> tuple[int, int] | None:
        sizes = {part.image_size(name) for part in self.parts}
        return sizes.pop() if len(sizes) == 1 else None

    def describe(self, index: int) -> str:
        part, row = self._partition.locate(index)
        return self.parts[part].describe(row)

    def fingerprint(self) -> str:
        return digest(*(part.fingerprint() for part in self.parts if len(part)))


def concat(sources: Iterable[Source]) -> Source:
    """Join sources that have the same fields; `a + b` does the same for two."""
    parts = [as_source(source) for source in sources]
    if not parts:
        raise UsageError("concat needs at least one source")
    return Concatenation(parts)


# Samples would mean different things on the two sides of a join if these differed.
_DEFINING_ATTRS = ("classes", "latitude", "longitude")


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
        # Compared as text, so that NaN equals NaN and a tuple equals a list.
        shared = {k: v for k, v in shared.items() if k in attrs and _text(attrs[k]) == _text(v)}
        for key in _DEFINING_ATTRS:
            if (key in first_attrs or key in attrs) and key not in shared:
                raise DataError(
                    f"{first_name} and {name} cannot be joined: their {key!r} differ; "
                    "convert them alike, or together"
                )
    return shared


def _text(value: Any) -> str:
    return repr(np.asarray(value, dtype=object).tolist())
