"""What a step longer than the input's does to accumulated variables, such as precipitation."""

import re
from typing import NamedTuple

import numpy as np

from shardkit.base.errors import UsageError
from shardkit.series.times import HOUR, format_duration
from shardkit.sources.era5.channels import Channel
from shardkit.sources.era5.placement import Placement
from shardkit.sources.era5.timing import Accumulate, Timeline, is_monthly

Lookbacks = tuple[int, ...]
"""How many seconds before a sample's time each of the values lies that are added up for it."""

_NO_SUM: Lookbacks = (0,)
_LAND_GRID_DEGREES = 0.1


class Accumulation(NamedTuple):
    """How one channel's values are made from the input's, and how long a time they then cover."""

    lookbacks: Lookbacks
    period: int | None
    """The seconds that a sample's value covers; None if it is instantaneous or monthly."""


def plan_accumulation(
    channel: Channel,
    timeline: Timeline,
    accumulate: Accumulate | None,
    grid: Placement,
    notes: list[str],
) -> Accumulation:
    """Decide whether a channel is summed over each step. Raises if the user has to decide."""
    period = _input_period(channel)
    if not period or is_monthly(timeline.times, timeline.calendar):
        return Accumulation(_NO_SUM, None)
    step, input_step = timeline.step, timeline.input_step
    if not step or period >= step:
        return Accumulation(_NO_SUM, period)
    if accumulate == "sum":
        _require_summable(channel, period, input_step, step, grid)
        return Accumulation(tuple(range(0, step, period)), step)
    if accumulate is None and input_step and step > input_step:
        raise UsageError(
            f"{channel.name} is accumulated over {format_duration(period)}, so a step "
            f"of {format_duration(step)} needs a choice: --accumulate sum for the "
            "total of each step, or --accumulate sample to keep only the last value"
        )
    notes.append(
        f"{channel.name} holds only the {format_duration(period)} before each "
        f"time, though the steps are {format_duration(step)} apart"
    )
    return Accumulation(_NO_SUM, period)


def _input_period(channel: Channel) -> int | None:
    """The seconds over which each value of the input was accumulated, if it was."""
    if match := re.fullmatch(r".*_(\d+)hr?", channel.variable):  # WeatherBench2's own sums.
        return int(match[1]) * HOUR
    if not any(piece.is_accumulated for piece in channel.pieces):
        return None
    members = {member for piece in channel.pieces for member in piece.members or ()}
    return 3 * HOUR if members - {0} else HOUR  # The ensemble is three-hourly.


def _require_summable(
    channel: Channel, period: int, input_step: int | None, step: int, grid: Placement
) -> None:
    has_holes = input_step is not None and input_step > period
    if has_holes or step % period:
        raise UsageError(
            f"{channel.name} is accumulated over {format_duration(period)}, and the input is "
            f"{format_duration(input_step or step)} apart, so a sum over {format_duration(step)} "
            "would miss hours; download every hour, or use --accumulate sample"
        )
    if _is_land_grid(grid):
        raise UsageError(
            f"this looks like ERA5-Land, where {channel.name} accumulates since midnight and a sum "
            "would count hours many times; use --accumulate sample"
        )


def _is_land_grid(grid: Placement) -> bool:
    latitude = grid.grid.latitude
    if latitude.ndim > 1 or len(latitude) < 2:
        return False
    spacing = latitude[0] - latitude[1]
    return bool(np.isclose(spacing, _LAND_GRID_DEGREES, atol=1e-3))
