"""Forecast pairs built from timestamps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Field
from shardkit.core.lazy import LazyArray
from shardkit.core.schema import KEY, Columns, Schema
from shardkit.core.source import InputState, Source, digest
from shardkit.core.views import Subset, View
from shardkit.pixels.standardizing import standardize
from shardkit.series import encodings
from shardkit.series.differences import STEP
from shardkit.series.names import resolve_channels
from shardkit.series.normalization import STORED, TRAINING, Normalization, chosen_normalization
from shardkit.series.selection import DATA, MEMBER, TIME, data_field, timeline
from shardkit.series.times import Durations, format_duration, format_time, parse_duration


class _Side:
    """The inputs or the targets: which channels, at which offsets, and how they are scaled."""

    def __init__(
        self,
        source: Source,
        wanted: str | Sequence[str] | None,
        offsets: list[int],
        has_time_axis: bool,
        normalization: Normalization | None,
    ) -> None:
        stored = data_field(source)
        dynamic = list(stored.channels or ())
        static = {n: a for n, a in source.static.items() if a.shape == stored.shape[1:]}
        names = dynamic if wanted is None else [wanted] if isinstance(wanted, str) else wanted
        if not (names := resolve_channels(names, [*dynamic, *static])) or not offsets:
            raise UsageError("inputs and targets each need at least one channel and one time")
        self.offsets = offsets
        self._places = np.array([p for p, name in enumerate(names) if name in dynamic], np.int64)
        self._channels = np.array([dynamic.index(names[p]) for p in self._places], np.int64)
        self._static = {p: static[name] for p, name in enumerate(names) if name not in dynamic}

        # Both as (mean, std): what the stored values have had applied, and what is wanted.
        self._wanted = np.array(normalization.figures(names)) if normalization else _identity(names)
        self._stored = _identity(names)
        if applied := Normalization.in_attrs(source, STORED):
            self._stored[:, self._places] = applied.figures([names[p] for p in self._places])
        self._is_rescaled = bool((self._wanted != self._stored).any())
        self._stored_dtype = stored.dtype
        keeps_dtype = not self._is_rescaled and not self._static
        dims = ("channel", *(stored.dims or [f"axis{n}" for n in range(len(stored.shape))])[1:])
        self.field = Array(
            stored.dtype if keeps_dtype else np.result_type(stored.dtype, np.float32),
            (*[len(offsets)] * has_time_axis, len(names), *stored.shape[1:]),
            (*["time"] * has_time_axis, *dims),
            names,
        )
        self._plane_shape = stored.dense[0][1:] if stored.dense else ()
        self._count = len(names)

    def read(self, source: Source, frames: Indices, column: NDArray[Any], slots: Indices) -> None:
        """`frames` has a row of the source's indices for each slot."""
        planes = column.reshape(-1, *self._plane_shape)
        firsts = (
            slots[:, None] * len(self.offsets) + np.arange(len(self.offsets))
        ).ravel() * self._count
        places = firsts[:, None] + self._places
        if len(self._channels) and planes.dtype == self._stored_dtype:
            source.read_channels(DATA, frames.ravel(), self._channels, planes, places)
        elif len(self._channels):
            narrow = np.empty((places.size, *self._plane_shape), self._stored_dtype)
            in_order = np.arange(places.size).reshape(places.shape)
            source.read_channels(DATA, frames.ravel(), self._channels, narrow, in_order)
            planes[places.ravel()] = narrow
        for place, array in self._static.items():
            planes[firsts + place] = array
        for first in firsts.tolist():
            self._rescale(planes[first : first + self._count])

    def crop(self, frame: LazyArray, rows: slice, columns: slice, out: NDArray[Any]) -> None:
        """Put a crop of one time's planes into `out`."""
        out[self._places] = frame.crop_channels(self._channels, rows, columns)
        for place, array in self._static.items():
            out[place] = array[rows, columns]
        self._rescale(out)

    def _rescale(self, planes: NDArray[Any]) -> None:
        """From the stored normalisation to the wanted one, in place."""
        if self._is_rescaled:
            standardize(planes, *self._figures, planes)

    @cached_property
    def _figures(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The wanted mean and std in the units of the stored values."""
        (had_mean, had_std), (mean, std) = self._stored, self._wanted
        shape, dtype = (-1, *[1] * len(self._plane_shape)), self.field.dtype
        return (
            ((mean - had_mean) / had_std).astype(dtype).reshape(shape),
            (std / had_std).astype(dtype).reshape(shape),
        )


@dataclass(frozen=True)
class _LazySide(LazyArray):
    """The inputs or the targets of one window, as the unread frames that they come from."""

    side: _Side
    frames: list[LazyArray]
    shape: tuple[int, ...]

    def crop(self, axis: int, rows: slice, columns: slice) -> NDArray[Any]:
        size = rows.stop - rows.start, columns.stop - columns.start
        cropped = np.empty((*self.shape[:axis], *size), self.side.field.dtype)
        for frame, out in zip(
            self.frames, cropped.reshape(len(self.frames), -1, *size), strict=True
        ):
            self.side.crop(frame, rows, columns, out)
        return cropped


def _identity(names: Sequence[str]) -> NDArray[np.float64]:
    return np.array([[0.0] * len(names), [1.0] * len(names)])


def _seconds(durations: Durations) -> tuple[list[int], bool]:
    """The durations, and whether they were a list."""
    if isinstance(durations, Sequence) and not isinstance(durations, str):
        return list(map(parse_duration, durations)), True
    return [parse_duration(durations)], False


class Windows(View):
    """What `Source.windows` returns. Samples have `inputs`, `targets` and `time`."""

    def __init__(
        self,
        source: Source,
        inputs: str | Sequence[str] | None,
        targets: str | Sequence[str] | None,
        history: Durations,
        lead: Durations,
        normalize: Normalization | Source | bool,
        time_features: bool,
    ) -> None:
        data_field(source)
        (back, many_back), (ahead, many_ahead) = _seconds(history), _seconds(lead)
        if min(ahead, default=0) < 0:
            raise UsageError(f"lead must not be negative, and it is {lead!r}")
        self.normalization = chosen_normalization(source, normalize)
        """What was applied to `inputs` and `targets`, if anything."""
        before = [-abs(seconds) for seconds in back]  # "-6h" and "6h" can only mean the same.
        self._sides = {
            "inputs": _Side(source, inputs, before, many_back, self.normalization),
            "targets": _Side(source, targets, ahead, many_ahead, self.normalization),
        }
        self._source = source
        self._times, found = _find(source, [0, *before, *ahead])
        super().__init__(Subset(source, found[:, 0]))
        self._frames = {"inputs": found[:, 1 : 1 + len(back)], "targets": found[:, 1 + len(back) :]}

        fields: dict[str, Field] = {name: side.field for name, side in self._sides.items()}
        fields |= {name: source.schema[name] for name in (TIME, MEMBER) if name in source.schema}
        if time_features:
            fields["time_features"] = Array("float32", (len(encodings.TIME_FEATURES),))
        self.schema = Schema(fields)
        self.attrs = {k: v for k, v in source.attrs.items() if k not in (STEP, STORED, TRAINING)}
        self.attrs |= {"history_seconds": [-seconds for seconds in before], "lead_seconds": ahead}
        if self.normalization:
            self.attrs |= {STORED: self.normalization.to_json()}

    def denormalize(self, values: Any, field: str = "targets") -> Any:
        """Physical values from an array or tensor shaped like `field`, such as a prediction."""
        channels = self._sides[field].field.channels or ()
        return self.normalization.undo(values, channels) if self.normalization else values

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        if shared := {name: columns[name] for name in (KEY, MEMBER) if name in columns}:
            self.parent.read_into(indices, shared, slots)
        if TIME in columns:
            columns[TIME][slots] = self._times[indices]
        if "time_features" in columns:
            columns["time_features"][slots] = encodings.time_features(self._times[indices])
        for name in self._sides.keys() & columns.keys():
            self._sides[name].read(self._source, self._frames[name][indices], columns[name], slots)

    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        side = self._sides.get(name)
        if not side or not side.field.dense or len(data_field(self._source).shape) != 3:
            return None
        frames = self._source.read_lazily(DATA, self._frames[name][indices].ravel())
        if frames is None:
            return None
        times, shape = len(side.offsets), side.field.dense[0]
        firsts = range(0, len(frames), times)
        return [_LazySide(side, frames[first : first + times], shape) for first in firsts]

    def will_read(self, indices: Indices) -> None:
        self._source.will_read(np.unique(np.hstack([f[indices] for f in self._frames.values()])))

    @property
    def read_units(self) -> Sequence[int] | None:
        return self.parent.read_units

    def between(self, start: Any = None, end: Any = None) -> Source:
        raise UsageError("windows would reach out of the range; call between() before windows()")

    def describe_sample(self, index: int) -> str:
        return f"the window at {self.parent.describe_sample(index)}"

    def input_state(self, indices: Indices) -> InputState:
        frames = np.hstack([each[indices] for each in self._frames.values()])
        return [digest(self._times[indices].tolist()), *self._source.input_state(np.unique(frames))]

    def fingerprint(self) -> str:
        return digest(self.parent.fingerprint(), [side.offsets for side in self._sides.values()])


def _find(source: Source, offsets: list[int]) -> tuple[Indices, Indices]:
    """The time of each complete window, and the source's index at each of its offsets."""
    times, members = timeline(source)
    _, member_numbers = np.unique(members, return_inverse=True)
    stride = int(member_numbers.max(initial=0)) + 1
    stamps = times * stride + member_numbers
    order = np.argsort(stamps, kind="stable")
    ordered = stamps[order]
    if (repeated := np.flatnonzero(np.diff(ordered) == 0)).size:
        first, second = (
            source.describe_sample(i) for i in order[repeated[0] : repeated[0] + 2].tolist()
        )
        raise DataError(
            f"{format_time(times[order[repeated[0]]])} comes twice ({first}; {second}), so windows "
            "would be ambiguous; join datasets that do not overlap, or use between()"
        )
    wanted = ordered[:, None] + np.array(offsets) * stride
    places = np.minimum(np.searchsorted(ordered, wanted), len(ordered) - 1)
    complete = (ordered[places] == wanted).all(1)
    if not complete.any():
        spacing = f", {format_duration(source.attrs[STEP])} apart" if source.attrs.get(STEP) else ""
        listed = ", ".join(map(format_duration, sorted(set(offsets))))
        raise DataError(
            f"no window has all the offsets {listed} "
            f"among the {len(times):,} samples{spacing}; choose another history or lead"
        )
    found = order[places[complete]]
    return times[found[:, 0]], found
