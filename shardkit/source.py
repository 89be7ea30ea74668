"""What can be converted or loaded: a schema, a length, and samples by index."""

import json
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shardkit.errors import SampleError, UsageError, cause_of
from shardkit.fields import Field
from shardkit.randomness import Indices
from shardkit.schema import KEY, Columns, Sample, Schema
from shardkit.stats import Stats, measure
from shardkit.storage.reading import checksum

__all__ = ["Source"]


class Source(ABC):
    """Samples by index. Subclass it and give it `schema`, `__len__` and `__getitem__`.

    A source must be deterministic and picklable, and safe to read from several threads. It opens
    files on first use, so that each process gets its own. A sample is a dict with exactly the
    schema's fields, and optionally a `__key__` string, which defaults to the zero-padded index.
    """

    schema: Schema
    attrs: Mapping[str, Any] = MappingProxyType({})
    """What holds for the whole source, such as class names. It is kept in the manifest."""
    stats: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    """Statistics by field, where they are known without reading the samples."""
    notes: Sequence[str] = ()
    """What the user should know about the inputs, such as files that were passed over."""
    shuffle_on_write = False
    """Whether `convert` shuffles the samples unless it is told otherwise."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Sample: ...

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} samples, {self.schema}>"

    def select(self, *names: str | Iterable[str]) -> "Source":
        """A view with only these fields. From shards, the others are not read."""
        from shardkit.views import Selection

        flat = [name for given in names for name in ([given] if isinstance(given, str) else given)]
        return Selection(as_source(self), flat)

    def subset(self, indices: ArrayLike | slice) -> "Source":
        """A view of the samples at a slice, a boolean mask, or indices in the order given."""
        from shardkit.views import Subset

        return Subset(as_source(self), indices)

    def map(
        self, function: Callable[[Sample], Sample], schema: Mapping[str, Field] | None = None
    ) -> "Source":
        """A view of `function(sample)`. Without `schema`, it is inferred from the first result."""
        from shardkit.views import Mapped

        return Mapped(as_source(self), function, schema)

    def __add__(self, other: "Source") -> "Source":
        from shardkit.views import concat

        return concat([self, other])

    # Loaders and `convert` use the rest. Override them to be faster or more precise.

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        """Put the stored values of sample `indices[i]` into row `slots[i]` of every column."""
        for index, slot in zip(indices.tolist(), slots.tolist(), strict=True):
            sample = self[index]
            if isinstance(sample, Mapping) and KEY not in sample:
                sample = {KEY: f"{index:09d}", **sample}
            self.schema.store(sample, columns, slot)

    def read(self, indices: Indices, names: Iterable[str] | None = None) -> Columns:
        """New columns with the stored values of these samples; images stay encoded."""
        columns = self.schema.columns(len(indices), names)
        self.read_into(indices, columns, np.arange(len(indices)))
        return columns

    def measure(self, indices: Indices, columns: Columns) -> Stats:
        """Mergeable statistics of samples that were just read."""
        return measure(self.schema, columns)

    def will_read(self, indices: Indices) -> None:  # noqa: B027
        """A hint that these samples are needed soon."""

    @property
    def counts(self) -> Sequence[int]:
        """Lengths of the consecutive runs of samples that are stored together."""
        return [len(self)]

    def image_size(self, name: str) -> tuple[int, int] | None:
        """Height and width of an Image field, if all samples are known to share them."""
        return None

    def describe(self, index: int) -> str:
        """Name a sample in an error message. This must work when the sample cannot be read."""
        return f"sample {index} of {type(self).__name__}"

    def fingerprint(self) -> str:
        """Tells this source from others, so that a loader can refuse a foreign state."""
        probed = np.unique(np.linspace(0, len(self) - 1, 3, dtype=np.int64))
        return digest(len(self), self.schema.to_json(), self.read(probed, [KEY])[KEY])


class ColumnSource(Source):
    """A source that reads batches. Subclasses give `read_into`, and get `__getitem__`."""

    @abstractmethod
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None: ...

    def __getitem__(self, index: int) -> Sample:
        count = len(self)
        if isinstance(index, slice | str):
            raise TypeError("samples are read by integer index; see also subset() and select()")
        if not -count <= operator.index(index) < count:
            raise IndexError(f"index {index} is outside the {count:,} samples")
        index = operator.index(index) % count
        try:
            stored = {name: column[0] for name, column in self.read(np.array([index])).items()}
            return {KEY: stored[KEY]} | {n: f.decode(stored[n]) for n, f in self.schema.items()}
        except Exception as error:
            raise sample_error(self, index, error) from error


class _Adapted(Source):
    """An object with the three members of a source, but not the base class or a true Schema."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self.schema = Schema(inner.schema)
        self.attrs = dict(getattr(inner, "attrs", {}))
        self.shuffle_on_write = getattr(inner, "shuffle_on_write", False)

    def __len__(self) -> int:
        return len(self._inner)

    def __getitem__(self, index: int) -> Sample:
        sample: Sample = self._inner[index]
        return sample

    def describe(self, index: int) -> str:
        if isinstance(self._inner, Source):
            return self._inner.describe(index)
        return f"sample {index} of {type(self._inner).__name__}"


def as_source(source: object) -> Source:
    """Accept any object with `schema`, `__len__` and `__getitem__`."""
    if missing := [m for m in ("schema", "__len__", "__getitem__") if not hasattr(source, m)]:
        raise UsageError(
            f"a {type(source).__name__} is not a source: it has no {' or '.join(missing)}. "
            "Pass shardkit.open(path), a class from shardkit.sources, or a shardkit.Source"
        )
    if isinstance(source, Source) and isinstance(source.schema, Schema):
        return source
    return _Adapted(source)


def sample_error(source: Source, index: int, error: Exception) -> SampleError:
    """An error that says which sample failed."""
    if isinstance(error, SampleError):
        return error
    return SampleError(f"{source.describe(index)}: {cause_of(error)}")


def digest(*parts: object) -> str:
    """A short, stable hash of JSON values."""
    return checksum(json.dumps(parts).encode())
