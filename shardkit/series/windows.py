"""Forecast pairs built from timestamps."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.core.attrs import STEP, STORED, TRAINING, TRAINING_DIFFERENCES
from shardkit.core.cropping import Cropped
from shardkit.core.dependencies import Dependencies
from shardkit.core.description import Description
from shardkit.core.fields import Array, Field
from shardkit.core.lazy import LazyArray
from shardkit.core.origins import recorded
from shardkit.core.placement import Placement
from shardkit.core.schema import KEY, Columns, Schema, as_array
from shardkit.core.source import InputState, Source, digest
from shardkit.core.view import View, is_computed
from shardkit.series import encodings
from shardkit.series.calendars import Calendar
from shardkit.series.forcings import refuse_hourly_sunlight, with_usual_figures
from shardkit.series.normalization import Normalization, chosen_normalization
from shardkit.series.offsets import Offsets, find_complete, parse_history, parse_hours, parse_leads
from shardkit.series.planes import ChosenPlanes, Names, choose_planes
from shardkit.series.residuals import ResidualStack, residual_scaling
from shardkit.series.selection import DATA, MEMBER, TIME, SampleIndex, data_field
from shardkit.series.stacks import Stack, Steps, rescaling_to
from shardkit.series.stored_stacks import StoredStack
from shardkit.series.times import Durations

_TIME_FEATURES = "time_features"


@dataclass(frozen=True)
class _Found:
    """The windows that a source has all the frames for, in time order."""

    times: Indices
    anchors: Indices
    """The source's index of the frame at each window's own time."""
    steps: dict[str, Steps]
    """What each stacked field is made from."""

    def frames_of(self, windows: Indices) -> Indices:
        """All the frames that these windows read, each once."""
        # The other fields read no frames beyond these.
        read = [self.steps[name].frames[windows] for name in ("inputs", "targets")]
        return np.unique(np.hstack(read))


class Windows(View):
    """What `Source.windows` returns. Samples have `inputs`, `targets` and `time`.

    They have `forcings`, `static` and `time_features` too, if those were asked for.
    """

    def __init__(
        self,
        source: Source,
        inputs: Names,
        targets: Names,
        history: Durations,
        lead: Durations,
        normalize: Normalization | Source | bool,
        time_features: bool,
        *,
        forcings: Names = None,
        static: Names = None,
        residual: bool | Mapping[str, float] = False,
        init_hours: float | Sequence[float] | None = None,
    ) -> None:
        self.history, self.leads = parse_history(history), parse_leads(lead)
        self._clock_times = parse_hours(init_hours)
        self._has_time_features = time_features
        self.parent, self._names = source, (inputs, targets, forcings, static)
        if self.leads.in_months:
            refuse_hourly_sunlight(self._planes.computed)
        figures = chosen_normalization(source, normalize)
        self.normalization = figures and with_usual_figures(figures, self._planes.computed)
        """What was applied to the stacked fields, if anything; but see `residual_scaling`."""
        self.residual_scaling: Normalization | None = None
        """If the targets are changes since the window's time, what was applied to those."""
        if residual or isinstance(residual, Mapping):
            self.residual_scaling = residual_scaling(
                source, self._planes.names["targets"], self.leads, residual, normalize, figures
            )
        super().__init__(source)
        if not is_computed(source, TIME):  # Or else the times cost every frame, and can wait.
            len(self)  # Raises if there are no windows.

    def channels(self, field: str) -> list[str]:
        """The names of the channels of "inputs", "targets", "forcings" or "static"."""
        return list(self._planes.names[field])

    @property
    def target_times(self) -> Indices:
        """The time of each window's targets, with a column for each lead."""
        steps = self._found.steps["targets"]
        return steps.source_times[steps.frames[:, -len(self.leads.counts) :]]

    def denormalize(self, values: Any, field: str = "targets", *, inputs: Any = None) -> Any:
        """Physical values from an array or tensor shaped like `field`, such as a prediction.

        Residual targets give their physical change. With the batch's `inputs`, they give the state
        that the change leads to.
        """
        if field not in self._stacks:
            raise UsageError(f"denormalize takes {' or '.join(self._stacks)}, not {field!r}")
        scaling = self.residual_scaling if field == "targets" else None
        figures, stacked = scaling or self.normalization, self._stacks[field].field
        if figures:
            axis = stacked.channel_axis - len(stacked.shape)
            values = figures.undo(values, stacked.channels or (), axis)
        if scaling is None or inputs is None:
            return values
        return values + self._start_in(inputs, like=values)

    def _start_in(self, inputs: Any, like: Any) -> Any:
        """The targets' physical values at the window's time, shaped to be added to `like`."""
        given, wanted = self.channels("inputs"), self.channels("targets")
        if 0 not in self.history.counts or not set(wanted) <= set(given):
            raise UsageError(
                "the inputs do not hold every target at the window's own time, so a residual "
                "cannot be added to them; put '0h' in history, and the targets among the inputs"
            )
        plane_axes = [slice(None)] * (len(data_field(self.parent).shape) - 1)
        start = self.denormalize(inputs, "inputs")
        if self.history.has_axis:
            start = start[..., self.history.counts.index(0), :, *plane_axes]
        start = start[..., [given.index(name) for name in wanted], *plane_axes]
        has_lead_axis = len(like.shape) > len(start.shape)
        return start[..., None, :, *plane_axes] if has_lead_axis else start

    @cached_property
    def _planes(self) -> ChosenPlanes:
        return choose_planes(self.parent, *self._names)

    @cached_property
    def _stacks(self) -> dict[str, Stack]:
        every_time = Offsets((*self.history.counts, *self.leads.counts), has_axis=True)
        offsets = {
            "inputs": self.history,
            "targets": self.leads,
            "forcings": every_time,
            "static": Offsets((0,)),
        }
        return {name: self._stack(name, offsets[name]) for name in self._planes.names}

    def _stack(self, field: str, offsets: Offsets) -> Stack:
        names = self._planes.names[field]
        if field == "targets" and self.residual_scaling:
            return ResidualStack(self.parent, names, offsets, self.residual_scaling)
        rescaling = rescaling_to(self.normalization, self.parent, names)
        return Stack(self.parent, names, offsets, rescaling, self._planes.computed)

    @cached_property
    def _found(self) -> _Found:
        samples = SampleIndex(self.parent)
        indices = find_complete(self.parent, samples, [self.history, self.leads], self._clock_times)
        own, inputs, targets = np.split(indices, [1, 1 + len(self.history.counts)], axis=1)
        frames = {
            "inputs": inputs,
            "targets": np.hstack([own, targets]) if self.residual_scaling else targets,
            "forcings": indices[:, 1:],
            "static": own,
        }
        steps = {name: Steps(frames[name], samples.times) for name in self._stacks}
        return _Found(samples.times[own.ravel()], own.ravel(), steps)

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
        if self.residual_scaling:
            attrs["residual_std"] = dict(self.residual_scaling.std)
        notes = (*frames.notes, *self._planes.notes)
        return dataclasses.replace(
            frames, schema=Schema(fields), attrs=attrs, notes=notes, measures_itself=False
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
                steps = self._found.steps[name].at(indices)
                stack.read(self.parent, steps, as_array(columns[name]), slots)

    @override
    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        if name not in self._stacks:
            return None
        return self._stacks[name].read_lazily(self.parent, self._found.steps[name].at(indices))

    @override
    def stored_form(self, name: str) -> Source | None:
        stack = self._stacks.get(name)
        if not (stack and stack.has_stored_form):
            return None
        return StoredStack(self, stack, self.parent, self._found.steps[name])

    @override
    def will_read(self, indices: Indices) -> None:
        self.parent.will_read(self._found.frames_of(indices))

    @recorded
    @override
    def crop(
        self,
        rows: slice | None = None,
        columns: slice | None = None,
        *,
        fields: str | Sequence[str] | None = None,
    ) -> Source:
        """The same windows of cropped frames, which keep their normalisation and `denormalize`."""
        if fields is not None:
            return super().crop(rows, columns, fields=fields)
        return self.over(Cropped(self.parent, rows, columns, [DATA]))

    @override
    def between(self, start: object = None, end: object = None) -> Source:
        raise UsageError("windows would reach out of the range; call between() before windows()")

    @override
    def describe_sample(self, index: int) -> str:
        return f"the window at {super().describe_sample(index)}"
