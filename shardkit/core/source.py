"""What can be converted or loaded: a schema, a length, and samples by index."""

import json
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.errors import DataError, SampleError, StorageError, UsageError, cause_of
from shardkit.base.messages import one_line
from shardkit.base.randomness import Indices
from shardkit.core.extra_statistics import ExtraStatistics
from shardkit.core.fields import Field
from shardkit.core.lazy import LazyArray
from shardkit.core.origins import Origin, recorded
from shardkit.core.schema import KEY, Columns, Sample, Schema
from shardkit.core.stats import FieldStats, Stats, measure
from shardkit.core.yielding import yielding
from shardkit.storage.checksums import checksum

if TYPE_CHECKING:
    import xarray

    from shardkit.series.normalization import Normalization
    from shardkit.series.times import Date, Durations
    from shardkit.series.variables import Naming
    from shardkit.series.windows import Windows

__all__ = ["Source"]

InputState = list[str | None]


class SamplePlace(NamedTuple):
    """What a `SampleError` tells of its sample."""

    key: str | None
    shard: str | None


class Omitted(Exception):
    """Raised for a candidate sample that the user's own filter leaves out; the text says which."""


class Source(ABC):
    """Samples by index. Subclass it and give it `schema`, `__len__` and `__getitem__`.

    A source must be deterministic and picklable, and safe to read from several threads. It opens
    files on first use, so that each process gets its own. A sample is a dict with exactly the
    schema's fields, and optionally a `__key__` string, which defaults to the zero-padded index.
    """

    schema: Schema
    attrs: Mapping[str, Any] = MappingProxyType({})
    """What holds for the whole source, such as class names. It is kept in the manifest."""
    stats: Mapping[str, FieldStats] = MappingProxyType({})
    """Statistics by field, where they are known without reading the samples."""
    static: Mapping[str, NDArray[Any]] = MappingProxyType({})
    """Arrays that all samples share, such as a land-sea mask. They are stored once."""
    splits: Mapping[str, "Source"] = MappingProxyType({})
    """The parts that the input comes in, such as train and val. `convert` keeps them apart."""
    notes: Sequence[str] = ()
    """What the user should know about the inputs, such as files that were passed over."""
    faults: Sequence[str] = ()
    """Inputs that were found unreadable before any sample was, and that it goes on without."""
    origin: Origin | None = None
    """The call that made it, if that was one of shardkit's."""
    shuffle_on_write = False
    """Whether `convert` shuffles the samples unless it is told otherwise."""
    measures_itself = False
    """Whether `read_measured` knows more than the samples show, such as which pixels are nodata."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Sample: ...

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} samples, {self.schema}>"

    @recorded
    def select(self, *names: str | Iterable[str]) -> "Source":
        """A view with only these fields. From shards, the others are not read."""
        from shardkit.core.views import Selection

        flat = [name for given in names for name in _listed(given)]
        return Selection(as_source(self), flat)

    @recorded
    def rename(self, names: Mapping[str, str]) -> "Source":
        """A view with some fields called otherwise, as in `{"jpg": "image"}`."""
        from shardkit.core.views import Selection

        source = as_source(self)
        source.schema.require(names)
        return Selection(source, list(source.schema), names)

    @recorded
    def subset(self, indices: ArrayLike | slice) -> "Source":
        """A view of the samples at a slice, a boolean mask, or indices in the order given.

        It has no splits. `without` and `filter` keep them.
        """
        from shardkit.core.views import Subset

        return Subset(as_source(self), indices)

    @yielding
    def keys(self) -> list[str]:
        """The key of each sample, in order. No field is read for it, if the source can help it."""
        from shardkit.core.keys import keys_of

        return keys_of(as_source(self))

    @yielding
    def by_key(self, key: str) -> Sample:
        """The sample with a key, or a KeyError. The first call reads all the keys."""
        from shardkit.core.keys import sample_by_key

        return sample_by_key(self, key)

    @yielding
    @recorded
    def without(self, keys: str | Iterable[str]) -> "Source":
        """A view without the samples that have these keys. Keys that none has are reported."""
        from shardkit.core.curating import without

        return without(as_source(self), keys)

    @yielding
    @recorded
    def filter(
        self, function: Callable[[Sample], object], fields: str | Sequence[str] | None = None
    ) -> "Source":
        """A view of the samples for which `function(sample)` is true. It runs on them all at once.

        Args:
            function: Takes a sample. It must be deterministic.
            fields: The only fields that are read and given to it, beside the key; by default all.
        """
        from shardkit.core.curating import passing

        return passing(as_source(self), function, None if fields is None else _listed(fields))

    @recorded
    def map(
        self,
        function: Callable[[Sample], Sample],
        schema: Mapping[str, Field] | None = None,
        *,
        fields: str | Sequence[str] | None = None,
        keep: str | Sequence[str] = (),
        attrs: Mapping[str, Any] | None = None,
    ) -> "Source":
        """A view of `function(sample)`.

        An image that the function leaves as it is keeps its file. What describes the fields that
        it may change is dropped: statistics, units, coordinates and static fields, and class names
        if `fields` names the labels or it is seen to change them.

        Args:
            function: Takes a sample and returns one. It must be deterministic.
            schema: The fields that it returns; by default they are inferred from its first result.
            fields: The only fields that it is given, and that its result replaces. The others pass
                through undecoded, with all that is known of them.
            keep: The attrs and static fields that it leaves true, such as "latitude".
            attrs: New attrs, such as the units of its result. None removes one.
        """
        from shardkit.core.mapping import Mapped

        given = None if fields is None else _listed(fields)
        return Mapped(as_source(self), function, schema, given, _listed(keep), attrs)

    @yielding
    @recorded
    def crop(
        self,
        rows: slice | None = None,
        columns: slice | None = None,
        *,
        fields: str | Sequence[str] | None = None,
    ) -> "Source":
        """A view of some rows and columns of every frame, such as one rank's band of latitudes.

        From uncompressed shards, only those rows are read. Coordinates and static fields are
        cropped alike. The statistics are dropped, and `normalize=True` keeps the training figures
        of the whole grid.

        Args:
            rows: A slice of consecutive rows; by default all.
            columns: The same, for the columns.
            fields: The arrays to crop; by default all that have rows and columns. The slices count
                in the first, and a finer or coarser one is cut to the same area.
        """
        from shardkit.core.cropping import Cropped

        return Cropped(as_source(self), rows, columns, None if fields is None else _listed(fields))

    def __add__(self, other: "Source") -> "Source":
        from shardkit.core.joins import concat

        return concat([self, other])

    @recorded
    def between(self, start: "Date | None" = None, end: "Date | None" = None) -> "Source":
        """A view of the samples with a `time` in a range. An end such as "2019" includes it all."""
        from shardkit.series.selection import between

        return between(as_source(self), start, end)

    @recorded
    def windows(
        self,
        inputs: str | Sequence[str] | None = None,
        targets: str | Sequence[str] | None = None,
        history: "Durations" = "0h",
        lead: "Durations" = "6h",
        *,
        normalize: "Normalization | Source | bool" = False,
        time_features: bool = False,
        forcings: str | Sequence[str] | None = None,
        static: str | Sequence[str] | None = None,
        residual: bool | Mapping[str, float] = False,
        init_hours: float | Sequence[float] | None = None,
    ) -> "Windows":
        """Forecast pairs from time steps: `inputs` at `time - history`, `targets` at `time + lead`.

        A window exists where all its times do. Finding them reads no frames, unless a `map` with no
        `fields` may have changed the times. Then each frame is read once, on first use.

        Args:
            inputs: Channels, static fields, or variables for all their levels; by default all
                the channels.
            targets: The same, for the targets.
            history: A duration such as "6h" or "1mo". A list adds a leading time axis in its order.
            lead: The same, for the targets.
            normalize: A `Normalization`, the training source to take one from, or True for that
                of the "train" split that was converted with this one.
            time_features: Add a field with the sine and cosine of the time of day and of year.
            forcings: Add a field (T, C, ...) with these at every history time and then at every
                lead: channels, static fields, "time_features", or "tisr", which is computed if
                the source lacks it.
            static: Add a field with these static fields, once for all the window's times.
            residual: Make the targets their change since `time`. With `normalize`, it is divided
                by the deviation of the one-step differences. A dict gives those deviations.
            init_hours: Keep the windows whose `time` is at these hours, in UTC.
        """
        from shardkit.series.windows import Windows

        return Windows(
            as_source(self),
            inputs,
            targets,
            history,
            lead,
            normalize,
            time_features,
            forcings=forcings,
            static=static,
            residual=residual,
            init_hours=init_hours,
        )

    def to_xarray(self, *, names: "Naming" = "input") -> "xarray.Dataset":
        """Time steps as an xarray Dataset in physical units, which reads only what is indexed.

        Channels become variables by `time`, `number` in an ensemble, `level` and the grid's axes.

        Args:
            names: Call the variables as the "input" did, or by ERA5's "short" or "long" names.
        """
        from shardkit.series.lazy_dataset import to_xarray

        return to_xarray(as_source(self), names)

    # Loaders and `convert` use the rest. Override them to be faster or more precise.

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        """Put the stored values of sample `indices[i]` into row `slots[i]` of every column."""
        for index, slot in zip(indices.tolist(), slots.tolist(), strict=True):
            self.schema.store(with_key(self[index], index), columns, slot)

    def read_columns(self, indices: Indices, names: Iterable[str] | None = None) -> Columns:
        """New columns with the stored values of these samples; images stay encoded."""
        columns = self.schema.columns(len(indices), names)
        self.read_into(indices, columns, np.arange(len(indices)))
        return columns

    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        """Put entry `channels[c]` of sample `indices[i]`'s array into `out[places[i, c]]`."""
        for index, place in zip(indices[:, None], places, strict=True):
            out[place] = self.read_columns(index, [name])[name][0][channels]

    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        """These samples' arrays, unread, if a crop of one can be read alone; otherwise None."""
        return None

    def stored_form(self, name: str) -> "Source | None":
        """What a float32 field is computed from, if a GPU could do that instead; otherwise None.

        It is a source of the same samples, and the field is its `(values - mean) / std` in float32.
        `values` has the stored type. `mean` and `std` have a figure for each channel, and 1 for
        their other axes. It may have `static` too: the finished planes of the named channels that
        `values` lacks, with 1 for any axis before the channels'.
        """
        return None

    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        """All the columns of these samples, and their mergeable statistics."""
        columns = self.read_columns(indices)
        return columns, measure(self.schema, columns)

    def extra_statistics(self) -> ExtraStatistics | None:
        """What `convert` should measure besides. Time steps have their differences, by default."""
        from shardkit.series.differences import StepStatistics

        of_steps = StepStatistics()
        return of_steps if of_steps.suits(self) else None

    def for_writing(self, seed: int | None) -> "Source":
        """What `convert` goes through, in order: shuffled by `seed` if there is one.

        It may hold more samples than this source, if reading those raises `Omitted`.
        """
        from shardkit.core.views import Shuffled

        return self if seed is None else Shuffled(self, seed)

    @property
    def read_units(self) -> Sequence[int] | None:
        """Lengths of runs of samples that share compressed input, for one worker to take whole."""
        return None

    def will_read(self, indices: Indices) -> None:  # noqa: B027
        """A hint that these samples are needed soon."""

    @property
    def shard_counts(self) -> Sequence[int]:
        """Lengths of the consecutive runs of samples that are stored together."""
        return [len(self)]

    @property
    def remote_sample_bytes(self) -> float | None:
        """What a sample takes to download, if it comes from a store."""
        return None

    def input_state(self, indices: Indices) -> InputState:
        """Strings that change whenever these samples would, such as their files' sizes and times.

        `convert` keeps a shard of an earlier run while they are the same. None among them means
        that they do not tell; then it goes by the source's attributes and a few of the samples.
        """
        return [None]

    def fixed_image_size(self, name: str) -> tuple[int, int] | None:
        """Height and width of an Image field, if all samples are known to share them."""
        return None

    def describe_sample(self, index: int) -> str:
        """Name a sample in an error message. This must work when the sample cannot be read."""
        return f"sample {index} of {type(self).__name__}"

    def locate_sample(self, index: int) -> SamplePlace:
        """A sample's key and shard, as far as they can be told when it cannot be read."""
        with suppress(Exception):
            return SamplePlace(stored_sample(self, index, [KEY])[KEY], None)
        return SamplePlace(None, None)

    def fingerprint(self) -> str:
        """Tells this source from others, so that a loader can refuse a foreign state."""
        probed = np.unique(np.linspace(0, len(self) - 1, 3, dtype=np.int64))
        return digest(len(self), self.schema.to_json(), probe(self, probed))


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def with_key(sample: Sample, index: int) -> Sample:
    """What a user's `__getitem__` returned, with the default key if it has none."""
    if not isinstance(sample, Mapping):
        raise DataError(f"a sample must be a dict, not {type(sample).__name__}")
    return {KEY: f"{index:09d}", **sample}


def stored_sample(source: Source, index: int, names: Iterable[str] | None = None) -> Sample:
    """One sample's stored values, of these columns or of all; images stay encoded."""
    columns = source.read_columns(np.array([index]), names)
    return {name: column[0] for name, column in columns.items()}


def probe(source: Source, indices: Indices) -> list[str]:
    """Checksums of the values of those samples that can be read."""
    checksums = []
    for index in indices.tolist():
        with suppress(Exception):  # Whoever needs the sample will report it.
            values = stored_sample(source, index).values()
            checksums += [checksum(_as_bytes(value)) for value in values]
    return checksums


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, str | bytes | None):
        return ascii(value).encode()
    return bytes(value.tobytes())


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
            stored = stored_sample(self, index)
            decoded = {name: field.decode(stored[name]) for name, field in self.schema.items()}
            return {KEY: stored[KEY], **decoded}
        except Exception as error:
            raise sample_error(self, index, error) from error


def as_source(source: object) -> Source:
    """A source that is safe to read in batches, for any object with a schema and samples."""
    from shardkit.core.adapting import adapted

    missing = [name for name in ("schema", "__len__", "__getitem__") if not hasattr(source, name)]
    if missing:
        raise UsageError(
            f"a {type(source).__name__} is not a source: it has no {' or '.join(missing)}. "
            "Pass shardkit.open(path), a class from shardkit.sources, or a shardkit.Source"
        )
    return adapted(source)


def splits_of(source: Source) -> dict[str, Source]:
    """A source's splits. A user's subclass may have another use for the name, and then has none."""
    splits = source.splits
    if isinstance(splits, Mapping) and all(hasattr(each, "schema") for each in splits.values()):
        return {name: as_source(split) for name, split in splits.items()}
    return {}


def sample_error(source: Source, index: int, error: Exception) -> DataError:
    """An error that says which sample failed, unless the storage is at fault."""
    if isinstance(error, StorageError):
        return error
    if isinstance(error, SampleError):  # From a source inside this one, which has said where.
        failure = SampleError(str(error))
        failure.key, failure.shard = error.key, error.shard
    else:
        failure = SampleError(one_line(f"{source.describe_sample(index)}: {cause_of(error)}"))
        failure.key, failure.shard = source.locate_sample(index)
    failure.index = index
    return failure


def digest(*parts: object) -> str:
    """A short, stable hash of JSON values."""
    return checksum(json.dumps(parts).encode())
