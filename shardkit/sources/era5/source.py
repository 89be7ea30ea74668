"""The ERA5 source: its arguments, and the steps from files to frames."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from shardkit.base.errors import DataError, UsageError
from shardkit.core.attrs import INPUT_NAMES, STORED
from shardkit.core.origins import recorded
from shardkit.core.views import Filtered
from shardkit.series.names import variable_and_level
from shardkit.series.normalization import Normalization
from shardkit.series.storing import FrameType, stored_as
from shardkit.series.times import Date, Duration, parse_duration
from shardkit.sources.era5.channels import Channel, choose_channels
from shardkit.sources.era5.frames import Frames
from shardkit.sources.era5.holes import check_chunks, static_chunk_notes
from shardkit.sources.era5.inputs import Inputs, find_pieces, without_staggered
from shardkit.sources.era5.neighbours import needed_neighbours, with_neighbours
from shardkit.sources.era5.periods import PeriodChoice
from shardkit.sources.era5.pieces import Piece, Unusable
from shardkit.sources.era5.placement import Region, check_region, place_all
from shardkit.sources.era5.plan import plan_frames
from shardkit.sources.era5.planes import read_placed
from shardkit.sources.era5.runs import RunChoice, Runs
from shardkit.sources.era5.statics import find_static
from shardkit.sources.era5.step_types import StepType
from shardkit.sources.era5.timing import Accumulate, TimeChoice, check_dates
from shardkit.storage import paths


class ERA5(Filtered):
    """ERA5 as CDS, ARCO and WeatherBench2 give it: NetCDF, ZIPs of it, GRIB or Zarr.

    Samples are in time order, with `data` (C, lat, lon) and `time` in seconds since 1970 UTC.
    Latitude runs north to south and levels ascend; `schema["data"].channels` names C. Fields that
    do not change are in `static`. Gaps and anything left out are in `notes`. A forecast's samples
    also have `init_time` and `lead`, in seconds, and `attrs["provisional"]` has the keys of ERA5T.

    Args:
        inputs: Files, stores, folders, globs or brace patterns, split in any way, in any order.
            Or an xarray Dataset, lazy or not, or a list of them.
        vars: Short or long names, or channels such as "z_500"; by default all, sorted by name.
        levels: Pressure or model levels, by value; by default all.
        start: The first time.
        end: The last time. A date, month or year includes all of it.
        step: Keep one time in each such duration, counted from midnight or from `start`'s time.
        accumulate: What to do with accumulations such as `tp`. "sum" gives the total of each step,
            from running totals too, and "sample" keeps the stored values.
        period: What accumulations were added up over, where the files do not say: a duration,
            "since-midnight" or "since-start". A dict by variable also overrides the files.
        region: North, west, south and east. It may cross the date line or the prime meridian.
        members: Ensemble members; by default all. Several make a sample each, with `member`.
        nan_steps: "keep" steps in which a channel is all NaN or lacks a Zarr chunk, or make each
            a "gap".
        dtype: "float32", or "float16", which refuses values that it would lose.
        normalize: Store the frames normalised: by these figures, or with True by their own.
        grid: A NetCDF file or Zarr store with the coordinates of inputs that lack them.
        forecast_hours: The leads to keep of forecasts, as hours or as ranges such as "6..12".
        runs: "latest" takes a time that several forecast runs have from the latest of them.
        step_type: Which to keep of a variable that comes in several: "instant", "accum", "avg",
            "max" or "min".
        neighbours: Other inputs, which only complete the sums at the ends of these. An append
            finds them by itself, among the dataset's earlier inputs.
    """

    @recorded
    def __init__(
        self,
        inputs: Inputs,
        *,
        vars: str | Sequence[str] | None = None,
        levels: float | Sequence[float] | None = None,
        start: Date | None = None,
        end: Date | None = None,
        step: Duration | None = None,
        accumulate: Accumulate | None = None,
        period: Duration | Mapping[str, Duration] | None = None,
        region: Region | None = None,
        members: int | Sequence[int] | None = None,
        nan_steps: Literal["keep", "gap"] = "keep",
        dtype: FrameType = "float32",
        normalize: Normalization | bool = False,
        grid: paths.PathLike | None = None,
        forecast_hours: float | str | Sequence[float | str] | None = None,
        runs: Runs | None = None,
        step_type: StepType | None = None,
        neighbours: Inputs | None = None,
    ) -> None:
        if accumulate not in (None, "sum", "sample") or nan_steps not in ("keep", "gap"):
            raise UsageError("accumulate is 'sum' or 'sample', and nan_steps is 'keep' or 'gap'")
        if region is not None:
            check_region(region)
        check_dates(start, end)  # Mistakes show before a thousand files are opened.
        choice = TimeChoice(start, end, None if step is None else parse_duration(step), accumulate)
        run_choice, periods = RunChoice.of(_listed(forecast_hours), runs), PeriodChoice.of(period)

        notes: list[str] = []
        found = find_pieces(inputs, grid, notes)
        if vars is None:
            found = without_staggered(found)
            notes += _unusable_notes(found)
        channels = choose_channels(found, _listed(vars), _listed(levels), step_type)
        pieces = _pieces_of(channels)
        placements = place_all(pieces, region)
        read = functools.partial(read_placed, placements)
        static = find_static(channels, read)
        if len(static) == len(channels):  # Asked for alone, those that have times are the samples.
            timeless = [channel.name for channel in channels if channel.pieces[0].times is None]
            static = {name: static[name] for name in timeless}
        dynamic = [channel for channel in channels if channel.name not in static]
        if not dynamic:
            raise DataError(f"{', '.join(static)} have no times; add a variable that has")

        first = placements[pieces[0]]
        chosen, of_plan = _members(dynamic, _listed(members)), list[str]()
        if neighbours is not None:
            around = find_pieces(neighbours, grid, notes=[])
            dynamic = [with_neighbours(channel, around) for channel in dynamic]
            placements = place_all(_pieces_of([*channels, *dynamic]), region)
        plan = plan_frames(dynamic, chosen, choice, run_choice, periods, placements, of_plan)
        plan = check_chunks(plan, placements, nan_steps == "gap", of_plan)
        frames = Frames(plan, placements, omits_empty=nan_steps == "gap")
        frames.notes[:0] = of_plan
        shape = tuple(first.grid.sizes.values())
        planes = {name: plane.reshape(shape) for name, plane in static.items()}
        frames.static = {**planes, **first.grid.static()}
        if input_names := _input_names(channels):
            frames.attrs = {**frames.attrs, INPUT_NAMES: input_names}
        if static:
            frames.notes += [f"Stored once, as static: {', '.join(static)}"]
        frames.notes += [
            *static_chunk_notes(channels, placements),
            *_decoding_notes(pieces),
            *notes,
        ]
        figures = Normalization.of(frames) if normalize is True else normalize or None
        super().__init__(stored_as(frames, dtype, figures), may_omit=nan_steps == "gap")

    @staticmethod
    def arguments_for_append(
        arguments: Mapping[str, Any], earlier: Sequence[Mapping[str, Any]], attrs: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The arguments that `convert` changes for an append: `neighbours` and `normalize`.

        Args:
            arguments: Those of the call that is appended.
            earlier: Those of the calls that made the dataset, as its manifest records them.
            attrs: The dataset's attrs.
        """
        changes: dict[str, Any] = {}
        if arguments.get("normalize") is True and STORED in attrs:
            changes["normalize"] = Normalization(**attrs[STORED])
        recorded = [call.get("inputs") for call in earlier]
        files = [path for inputs in recorded if isinstance(inputs, list) for path in inputs]
        if arguments.get("neighbours") is None and (needed := needed_neighbours(arguments, files)):
            changes["neighbours"] = needed
        return changes


def _pieces_of(channels: Sequence[Channel]) -> list[Piece]:
    return list(dict.fromkeys(itertools.chain(*(channel.pieces for channel in channels))))


def _listed(given: Any) -> list[Any] | None:
    """An argument as a list, from one value, several, or names with commas between them."""
    if given is None:
        return None
    if isinstance(given, str):
        return [name.strip() for name in given.split(",")]
    return list(given) if hasattr(given, "__len__") else [given]


def _members(channels: Sequence[Channel], wanted: list[int] | None) -> Sequence[int | None]:
    """The chosen ensemble members, ascending; or just None if the inputs have none."""
    pieces = [piece for channel in channels for piece in channel.pieces]
    present = sorted({member for piece in pieces for member in piece.members or ()})
    for member in wanted or ():
        if member not in present:
            raise UsageError(f"there is no member {member}; the inputs have {present or 'none'}")
    return sorted(set(wanted or present)) or [None]


def _input_names(channels: Sequence[Channel]) -> dict[str, list[Any]]:
    """The variable and level in the input, of the channels whose own names do not tell."""
    named = {channel.name: (channel.pieces[0].input_name, channel.level) for channel in channels}
    return {name: list(own) for name, own in named.items() if own != variable_and_level(name)}


def _decoding_notes(pieces: Sequence[Piece]) -> list[str]:
    names: defaultdict[str, set[str]] = defaultdict(set)
    for piece in pieces:
        names[piece.note].add(piece.name)
    return [note.format(", ".join(sorted(names[note]))) for note in names if note]


def _unusable_notes(found: Sequence[Piece | Unusable]) -> list[str]:
    reasons = {each.name: each.reason for each in found if isinstance(each, Unusable)}
    by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for name, reason in sorted(reasons.items()):
        by_reason[reason].append(name)
    return [f"Left out {', '.join(names)}: {reason}" for reason, names in by_reason.items()]


Gridded = ERA5
"""The same source under a general name, since it reads any gridded data."""
