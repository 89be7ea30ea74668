"""Forecast pairs built from timestamps."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.core.attrs import STEP, STORED, TRAINING, TRAINING_DIFFERENCES
from shardkit.core.dependencies import Dependencies
from shardkit.core.description import Description
from shardkit.core.fields import Array, Field
from shardkit.core.lazy import LazyArray
from shardkit.core.placement import Placement
from shardkit.core.schema import KEY, Columns, Schema, as_array
from shardkit.core.source import InputState, Source, digest
from shardkit.core.view import View, is_computed
from shardkit.series import encodings
from shardkit.series.calendars import Calendar
from shardkit.series.normalization import Normalization, chosen_normalization
from shardkit.series.offsets import find_complete, parse_history, parse_leads
from shardkit.series.selection import MEMBER, TIME, SampleIndex, data_field
from shardkit.series.stacks import Stack
from shardkit.series.stored_stacks import StoredStack
from shardkit.series.times import Durations

_TIME_FEATURES = "time_features"


@dataclass(frozen=True)
class _Found:
    """The windows that a source has all the frames for, in time order."""

    times: Indices
    anchors: Indices
    """The source's index of the frame at each window's own time."""
    frames: dict[str, Indices]
    """For "inputs" and "targets", the source's index at each window and offset."""

    def frames_of(self, windows: Indices) -> Indices:
        """All the frames that these windows read, each once."""
        return np.unique(np.hstack([frames[windows] for frames in self.frames.values()]))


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
        self.history, self.leads = parse_history(history), parse_leads(lead)
        self.normalization = chosen_normalization(source, normalize)
        """What was applied to `inputs` and `targets`, if anything."""
        self._wanted = {"inputs": (inputs, self.history), "targets": (targets, self.leads)}
        self._has_time_features = time_features
        super().__init__(source)
        if not is_computed(source, TIME):  # Or else the times cost every frame, and can wait.
            len(self)  # Raises if there are no windows.

    def denormalize(self, values: Any, field: str = "targets") -> Any:
        """Physical values from an array or tensor shaped like `field`, such as a prediction."""
        if not self.normalization:
            return values
        stack = self._stacks[field].field
        axis = stack.channel_axis - len(stack.shape)
        return self.normalization.undo(values, stack.channels or (), axis)

    @cached_property
    def _stacks(self) -> dict[str, Stack]:
        return {
            name: Stack(self.parent, channels, offsets, self.normalization)
            for name, (channels, offsets) in self._wanted.items()
        }

    @cached_property
    def _found(self) -> _Found:
        samples = SampleIndex(self.parent)
        indices = find_complete(self.parent, samples, [self.history, self.leads], None)
        anchors, inputs, targets = np.split(indices, [1, 1 + len(self.history.counts)], axis=1)
        frames = {"inputs": inputs, "targets": targets}
        return _Found(samples.times[anchors.ravel()], anchors.ravel(), frames)

    @override
    def __len__(self) -> int:
        return len(self._found.times)

    @override
    def in_parent(self, indices: Indices) -> Indices:
        return self._found.anchors[indices]

    @cached_property
    @override
    def passed(self) -> dict[str, str]:
        return {KEY: KEY, MEMBER: MEMBER} if MEMBER in self.parent.schema else {KEY: KEY}

    @override
    def _derive_description(self) -> Description:
        frames = super()._derive_description().at_other_indices()
        fields: dict[str, Field] = {name: stack.field for name, stack in self._stacks.items()}
        fields |= {name: frames.schema[name] for name in (TIME, MEMBER) if name in frames.schema}
        if self._has_time_features:
            fields[_TIME_FEATURES] = Array("float32", (len(encodings.TIME_FEATURES),))

        only_of_frames = (STEP, STORED, TRAINING, TRAINING_DIFFERENCES)
        attrs = {name: value for name, value in frames.attrs.items() if name not in only_of_frames}
        attrs[f"history_{self.history.unit}"] = [-count for count in self.history.counts]
        attrs[f"lead_{self.leads.unit}"] = list(self.leads.counts)
        if self.normalization:
            attrs[STORED] = self.normalization.to_json()
        return dataclasses.replace(
            frames, schema=Schema(fields), attrs=attrs, measures_itself=False
        )

    @override
    def _derive_placement(self) -> Placement:
        return super()._derive_placement().at(self._found.anchors)

    @override
    def _derive_dependencies(self) -> Dependencies:
        of_frames = super()._derive_dependencies()

        def fingerprint() -> str:
            offsets = [self.history.to_json(), self.leads.to_json()]
            return digest(of_frames.at(self._found.anchors).fingerprint(), offsets)

        def input_state(indices: Indices) -> InputState:
            times = digest(self._found.times[indices].tolist())
            return [times, *of_frames.input_state(self._found.frames_of(indices))]

        return Dependencies(fingerprint, input_state)

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        super().read_into(indices, columns, slots)
        times = self._found.times[indices]
        if TIME in columns:
            columns[TIME][slots] = times
        if _TIME_FEATURES in columns:
            columns[_TIME_FEATURES][slots] = encodings.time_features(times, Calendar.of(self).name)
        for name, stack in self._stacks.items():
            if name in columns:
                frames = self._found.frames[name][indices]
                stack.read(self.parent, frames, as_array(columns[name]), slots)

    @override
    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        if name not in self._stacks:
            return None
        return self._stacks[name].read_lazily(self.parent, self._found.frames[name][indices])

    @override
    def stored_form(self, name: str) -> Source | None:
        stack = self._stacks.get(name)
        if not (stack and stack.has_stored_form):
            return None
        return StoredStack(self, stack, self.parent, self._found.frames[name])

    @override
    def will_read(self, indices: Indices) -> None:
        self.parent.will_read(self._found.frames_of(indices))

    @override
    def between(self, start: object = None, end: object = None) -> Source:
        raise UsageError("windows would reach out of the range; call between() before windows()")

    @override
    def describe_sample(self, index: int) -> str:
        return f"the window at {super().describe_sample(index)}"
