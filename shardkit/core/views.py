"""Sources made from other sources. They copy no samples."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices, make_key, permute
from shardkit.core.fields import Field
from shardkit.core.lazy import LazyArray
from shardkit.core.schema import KEY, Columns, Sample, Schema
from shardkit.core.source import ColumnSource, InputState, Omitted, Source, digest, sample_error
from shardkit.core.stats import Stats
from shardkit.storage.checksums import checksum


class View(ColumnSource):
    """Passes everything on to a parent; subclasses change the fields or the indices."""

    def __init__(self, parent: Source) -> None:
        self.parent = parent
        self.schema = parent.schema
        self.attrs = dict(parent.attrs)
        self.static = dict(parent.static)
        self.notes, self.faults = parent.notes, parent.faults
        self.shuffle_on_write = parent.shuffle_on_write
        self.measures_itself = parent.measures_itself

    def in_parent(self, indices: Indices) -> Indices:
        return indices

    def __len__(self) -> int:
        return len(self.parent)

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        self.parent.read_into(self.in_parent(indices), columns, slots)

    def will_read(self, indices: Indices) -> None:
        self.parent.will_read(self.in_parent(indices))

    @property
    def shard_counts(self) -> Sequence[int]:
        return self.parent.shard_counts

    def fixed_image_size(self, name: str) -> tuple[int, int] | None:
        return self.parent.fixed_image_size(name)

    def describe_sample(self, index: int) -> str:
        return self.parent.describe_sample(int(self.in_parent(np.array([index]))[0]))

    def fingerprint(self) -> str:
        return self.parent.fingerprint()

    @property
    def remote_sample_bytes(self) -> float | None:
        return self.parent.remote_sample_bytes

    def input_state(self, indices: Indices) -> InputState:
        return self.parent.input_state(self.in_parent(indices))


class FieldView(View):
    """The same samples with other fields, so the parent's way of being written still holds."""

    def for_writing(self, seed: int | None) -> Source:
        view = copy.copy(self)
        view.parent = self.parent.for_writing(seed)
        return view

    @property
    def read_units(self) -> Sequence[int] | None:
        return self.parent.read_units


class IndexView(View):
    """The same fields at other indices."""

    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        self.parent.read_channels(name, self.in_parent(indices), channels, out, places)

    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        return self.parent.read_lazily(name, self.in_parent(indices))

    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        return self.parent.read_measured(self.in_parent(indices))


class Shuffled(IndexView):
    """In a random order that takes no memory."""

    def __init__(self, parent: Source, seed: int) -> None:
        super().__init__(parent)
        self._key = make_key("write", seed)

    def in_parent(self, indices: Indices) -> Indices:
        return permute(indices, len(self), self._key)


class Filtered(IndexView):
    """The samples of a parent that do not raise `Omitted`.

    `convert` filters as it writes. Any other use must first read all the candidates once.
    """

    def __init__(self, parent: Source, may_omit: bool = True) -> None:
        super().__init__(parent)
        self.may_omit = may_omit

    @cached_property
    def _kept(self) -> Source:
        if self.faults:
            raise DataError(
                f"{self.faults[0]}\nOnly convert with on_error='skip' goes on without it."
            )
        if not self.may_omit:
            return self.parent
        return Subset(self.parent, [i for i in range(len(self.parent)) if self._is_kept(i)])

    def _is_kept(self, index: int) -> bool:
        try:
            self.parent.read_columns(np.array([index]))
        except Omitted:
            return False
        except Exception as error:
            raise sample_error(self.parent, index, error) from error
        return True

    def __len__(self) -> int:
        return len(self._kept)

    def in_parent(self, indices: Indices) -> Indices:
        return (
            self._kept.indices[indices]
            if isinstance(self._kept, Subset) and self.may_omit
            else indices
        )

    def for_writing(self, seed: int | None) -> Source:
        return self.parent.for_writing(seed)

    @property
    def shard_counts(self) -> Sequence[int]:
        return self._kept.shard_counts

    @property
    def read_units(self) -> Sequence[int] | None:
        return self._kept.read_units

    def fingerprint(self) -> str:
        return self._kept.fingerprint()


class Selection(FieldView):
    """Some of the fields, perhaps under other names."""

    def __init__(
        self, parent: Source, names: Sequence[str], renamed: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(parent)
        chosen = list(dict.fromkeys(name for name in names if name != KEY))
        parent.schema.require(chosen)
        self._origins = {(renamed or {}).get(name, name): name for name in chosen}
        if len(self._origins) < len(chosen):
            raise UsageError(f"after renaming {renamed}, two fields would have the same name")
        self.schema = Schema(self._own(parent.schema))
        self.stats = self._own(parent.stats)

    def _own(self, by_field: Mapping[str, Any]) -> dict[str, Any]:
        return {new: by_field[old] for new, old in self._origins.items() if old in by_field}

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        in_parent = {self._origins.get(name, name): column for name, column in columns.items()}
        self.parent.read_into(indices, in_parent, slots)

    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        self.parent.read_channels(self._origins[name], indices, channels, out, places)

    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        return self.parent.read_lazily(self._origins[name], indices)

    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        if not self.measures_itself:
            return super().read_measured(indices)
        columns, stats = self.parent.read_measured(indices)
        return {KEY: columns[KEY], **self._own(columns)}, self._own(stats)

    def fixed_image_size(self, name: str) -> tuple[int, int] | None:
        return self.parent.fixed_image_size(self._origins[name])


class Subset(IndexView):
    """Some of the samples. The parent's statistics do not describe it, so it has none."""

    def __init__(self, parent: Source, indices: ArrayLike | slice) -> None:
        super().__init__(parent)
        self.indices = _resolve(indices, len(parent))

    def __len__(self) -> int:
        return len(self.indices)

    def in_parent(self, indices: Indices) -> Indices:
        return self.indices[indices]

    @property
    def shard_counts(self) -> Sequence[int]:
        return self._runs(self.parent.shard_counts) or [len(self)]

    @property
    def read_units(self) -> Sequence[int] | None:
        return self._runs(units) if (units := self.parent.read_units) else None

    def _runs(self, parents_runs: Sequence[int]) -> list[int] | None:
        """What is left of the parent's runs, if the order is kept."""
        if (np.diff(self.indices) < 0).any():
            return None
        ends = np.searchsorted(self.indices, np.cumsum(parents_runs))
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


class Mapped(FieldView):
    """A function applied to each decoded sample."""

    def __init__(
        self,
        parent: Source,
        function: Callable[[Sample], Sample],
        schema: Mapping[str, Field] | None,
    ) -> None:
        super().__init__(parent)
        self._function, self.measures_itself = function, False
        self.schema = self._infer_schema() if schema is None else Schema(schema)

    def _apply(self, index: int) -> Sample:
        stored = {
            name: column[0] for name, column in self.parent.read_columns(np.array([index])).items()
        }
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

    def input_state(self, indices: Indices) -> InputState:
        return [*super().input_state(indices), None]  # The function may read anything.

    def fixed_image_size(self, name: str) -> None:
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
