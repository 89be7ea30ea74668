"""The frames of several sources as one field: their channels, one source's after another's."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.core.attrs import (
    GRID,
    INPUT_NAMES,
    STORED,
    TRAINING,
    TRAINING_DIFFERENCES,
    Attrs,
    are_alike,
)
from shardkit.core.description import joined_static
from shardkit.core.fields import Array, Field
from shardkit.core.lazy import LazyArray
from shardkit.core.scopes import Scope
from shardkit.core.source import Source
from shardkit.core.stats import FieldStats

DATA = "data"

_BY_CHANNEL = ("units", "accumulated_hours", INPUT_NAMES, TRAINING_DIFFERENCES)
_TWO_NAMES = "keep them apart with rename({'data': ...})"


def has_channels(field: Field) -> bool:
    """Whether a field is of one shape, with named channels first."""
    return (
        isinstance(field, Array) and bool(field.channels and field.dense) and not field.channel_axis
    )


@dataclass(frozen=True)
class _Part:
    """One source's channels."""

    name: str
    field: Array
    scope: Scope
    undone: tuple[NDArray[np.float64], NDArray[np.float64]] | None
    """The mean and std that its frames are stored with, if reading is to undo them."""

    @property
    def channels(self) -> tuple[str, ...]:
        return self.field.channels or ()

    def finished(self, planes: NDArray[Any], channels: Indices) -> NDArray[Any]:
        """The joined field's values, from the stored values of some channels."""
        if not self.undone:
            return planes
        mean, std = (each[channels].reshape(-1, *[1] * (planes.ndim - 1)) for each in self.undone)
        physical: NDArray[Any] = planes * std + mean
        return physical


class ChannelJoin:
    """How the `data` of several sources make one. Raises if they cannot.

    Frames that are all stored normalised stay so. If only some are, those are read as physical
    values, since one field cannot be both.
    """

    def __init__(self, names: Sequence[str], fields: Sequence[Array], scopes: Sequence[Scope]):
        is_mixed = len({STORED in scope.attrs for scope in scopes}) > 1
        self._parts = [
            _Part(name, field, scope, _stored_figures(name, field, scope) if is_mixed else None)
            for name, field, scope in zip(names, fields, scopes, strict=True)
        ]
        self.undoes_normalization = is_mixed
        for a, b in itertools.combinations(self._parts, 2):
            _require_joinable(a, b)
        channels = [channel for part in self._parts for channel in part.channels]
        dtype = _common_dtype(names, [field.dtype for field in fields], is_mixed)
        dims = next((field.dims for field in fields if field.dims), None)
        self.field = Array(dtype, (len(channels), *fields[0].shape[1:]), dims, channels)
        self._starts = np.cumsum([0, *(len(part.channels) for part in self._parts)])

    # What is known of the joined field

    def scope(self) -> Scope:
        """Its attrs and static arrays."""
        first, *others = (part.scope.attrs for part in self._parts)
        attrs = {
            name: value
            for name, value in first.items()
            if all(name in other and are_alike(name, value, other[name]) for other in others)
        }
        for name in _BY_CHANNEL:
            by_channel = self._by_channel([part.scope.attrs.get(name) for part in self._parts])
            attrs |= {name: by_channel} if by_channel else {}
        attrs |= self._normalizations()
        static = [part.scope.static for part in self._parts]
        return Scope(attrs, joined_static(static, [part.name for part in self._parts]))

    def _normalizations(self) -> Attrs:
        stored = [part.scope.attrs.get(STORED) or {} for part in self._parts]
        training = [part.scope.attrs.get(TRAINING) or {} for part in self._parts]
        if self.undoes_normalization:  # So that normalize=True gives each part what it gave alone.
            training = [{**learnt, **own} for learnt, own in zip(training, stored, strict=True)]
            stored = []
        attrs = {}
        for name, by_part in ((STORED, stored), (TRAINING, training)):
            moments = dict.fromkeys(moment for figures in by_part for moment in figures)
            if moments:
                attrs[name] = {
                    moment: self._by_channel([figures.get(moment) for figures in by_part])
                    for moment in moments
                }
        return attrs

    def _by_channel(self, by_part: Sequence[Any]) -> dict[str, Any]:
        """Entries by channel, each from its channel's part. Others are those of static arrays."""
        joined: dict[str, Any] = {}
        for part, entries in zip(self._parts, by_part, strict=True):
            of_others = set(self.field.channels or ()) - set(part.channels)
            for name, value in entries.items() if isinstance(entries, Mapping) else ():
                if name not in of_others:
                    joined.setdefault(name, value)
        return joined

    def stats(self, by_part: Sequence[FieldStats | None]) -> FieldStats:
        """Its statistics: the figures by channel that all the parts have."""
        pairs = zip(self._parts, by_part, strict=True)
        figures = [_of_finished(part, stats or {}) for part, stats in pairs]
        shared = [name for name in figures[0] if all(name in each for each in figures)]
        joined = {name: [value for each in figures for value in each[name]] for name in shared}
        return cast(FieldStats, joined)

    # Reading

    def _split(self, channels: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """For each part that holds some: its number, its own channels, and their places."""
        for number, (start, stop) in enumerate(itertools.pairwise(self._starts)):
            places = np.flatnonzero((channels >= start) & (channels < stop))
            if len(places):
                yield number, channels[places] - start, places

    def read_channels(
        self,
        sources: Sequence[Source],
        indices: Indices,
        channels: Indices,
        out: NDArray[Any],
        places: Indices,
    ) -> None:
        """`Source.read_channels`. A source that holds none of the channels is not read."""
        for number, own, which in self._split(channels):
            part, source = self._parts[number], sources[number]
            if part.field.dtype == out.dtype and not part.undone:
                source.read_channels(DATA, indices, own, out, places[:, which])
                continue
            stored = np.empty((len(own), *out.shape[1:]), part.field.dtype)
            for index, place in zip(indices[:, None], places[:, which], strict=True):
                source.read_channels(DATA, index, own, stored, np.arange(len(own))[None])
                out[place] = part.finished(stored, own)

    def read_into(
        self, sources: Sequence[Source], indices: Indices, column: NDArray[Any], slots: Indices
    ) -> None:
        """Fill some rows of the joined column. Each source reads straight into its planes."""
        channels = np.arange(column.shape[1])
        whole = column if column.flags.c_contiguous else column.copy()
        planes = whole.reshape(-1, *column.shape[2:])
        self.read_channels(
            sources, indices, channels, planes, slots[:, None] * len(channels) + channels
        )
        if whole is not column:
            column[slots] = whole[slots]

    def joined(self, columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """The joined column, from each part's."""
        finished = [
            np.stack([part.finished(frame, np.arange(len(frame))) for frame in column])
            for part, column in zip(self._parts, columns, strict=True)
        ]
        return np.concatenate(finished, axis=1, dtype=self.field.dtype)

    def read_lazily(self, sources: Sequence[Source], indices: Indices) -> list[LazyArray] | None:
        """`Source.read_lazily`, if the frames are planes and every source can read them so."""
        if len(self.field.shape) != 3:
            return None
        by_part = []
        for source in sources:
            unread = source.read_lazily(DATA, indices)
            if unread is None:
                return None
            by_part.append(unread)
        return [_LazyJoin(self, arrays) for arrays in zip(*by_part, strict=True)]

    def crop(
        self, arrays: Sequence[LazyArray], channels: Indices, rows: slice, columns: slice
    ) -> NDArray[Any]:
        """`LazyArray.crop_channels`, from each part's unread frame."""
        size = rows.stop - rows.start, columns.stop - columns.start
        cropped = np.empty((len(channels), *size), self.field.dtype)
        for number, own, places in self._split(channels):
            stored = arrays[number].crop_channels(own, rows, columns)
            cropped[places] = self._parts[number].finished(stored, own)
        return cropped


class _LazyJoin(LazyArray):
    """One sample's joined frame, not yet read."""

    def __init__(self, join: ChannelJoin, arrays: Sequence[LazyArray]) -> None:
        self._join, self._arrays = join, arrays
        self.shape = tuple(size or 0 for size in join.field.shape)

    @override
    def crop(self, axis: int, rows: slice, columns: slice) -> NDArray[Any]:
        channels = np.arange(self.shape[0])
        if axis == 0:  # The channels are taken for rows.
            return self.crop_channels(channels[rows], columns, slice(0, self.shape[2]))
        return self.crop_channels(channels, rows, columns)

    @override
    def crop_channels(self, channels: Indices, rows: slice, columns: slice) -> NDArray[Any]:
        return self._join.crop(self._arrays, channels, rows, columns)


def _common_dtype(
    names: Sequence[str], dtypes: Sequence[np.dtype[Any]], needs_floats: bool
) -> np.dtype[Any]:
    """The narrowest dtype that holds the values of all the parts exactly."""
    common = np.result_type(*dtypes, np.float32) if needs_floats else np.result_type(*dtypes)
    widest_integer = max((each.itemsize for each in dtypes if each.kind in "iu"), default=0)
    if common.kind not in "iu" and widest_integer >= common.itemsize:
        raise DataError(
            f"no dtype holds the channels of {' and '.join(names)} exactly, which are "
            f"{' and '.join(map(str, dtypes))}; cast one with map(), or {_TWO_NAMES}"
        )
    return common


def _require_joinable(a: _Part, b: _Part) -> None:
    both = f"{a.name} and {b.name} both have {DATA!r}"
    has_other_dims = a.field.dims and b.field.dims and a.field.dims[1:] != b.field.dims[1:]
    if a.field.shape[1:] != b.field.shape[1:] or has_other_dims:
        grids = [f"{part.field.shape[1:]} of {(part.field.dims or ())[1:]}" for part in (a, b)]
        raise DataError(f"{both}, on different grids: {' and '.join(grids)}; {_TWO_NAMES}")
    for name in GRID:
        if (name in a.scope.attrs) != (name in b.scope.attrs):
            raise DataError(
                f"{both}, and only one states its {name!r}; if the grid is the same, say so with "
                f"map()'s keep= or attrs=, and if not, {_TWO_NAMES}"
            )
        if name in a.scope.attrs and not are_alike(name, a.scope.attrs[name], b.scope.attrs[name]):
            raise DataError(f"{both}, on different grids: their {name!r} differ; {_TWO_NAMES}")
    repeated = [channel for channel in a.channels if channel in b.channels]
    if repeated:
        raise DataError(
            f"{both} with the channels {', '.join(repeated)}; convert one without them, "
            f"or {_TWO_NAMES}"
        )


def _stored_figures(
    name: str, field: Array, scope: Scope
) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
    """The mean and std of each channel, if the frames are stored normalised."""
    if STORED not in scope.attrs:
        return None
    means, stds = scope.attrs[STORED]["mean"], scope.attrs[STORED]["std"]
    channels = field.channels or ()
    for channel in channels:
        if channel not in means or channel not in stds:
            raise DataError(
                f"{name} is stored normalised, with no figures under the name {channel!r}; "
                "normalise the other sources too, with shardkit.series.stored_as"
            )
    # A constant channel was stored with a std of 1.
    return np.array([means[n] for n in channels]), np.array([stds[n] or 1.0 for n in channels])


def _of_finished(part: _Part, stats: Mapping[str, Any]) -> dict[str, list[Any]]:
    """A part's figures by channel, in the units of the joined field."""
    figures = {
        name: values
        for name, values in stats.items()
        if isinstance(values, list) and len(values) == len(part.channels)
    }
    if part.undone:
        mean, std = part.undone
        for name in figures.keys() & {"mean", "min", "max", "percentiles"}:
            figures[name] = (np.array(figures[name]).T * std + mean).T.tolist()
        for name in figures.keys() & {"std", "diff_mean", "diff_std"}:
            figures[name] = (np.array(figures[name]) * std).tolist()
    return figures
