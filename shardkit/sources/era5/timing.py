"""Which times become samples, what accumulations then mean, and what is missing."""

import re
from collections.abc import Iterator

import numpy as np

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.series.times import DAY, HOUR, format_duration, format_time
from shardkit.sources.era5.channels import Channel

_GAPS_SHOWN = 3


def is_monthly(times: Indices) -> bool:
    months = times.astype("datetime64[s]").astype("datetime64[M]")
    return len(times) > 1 and bool((months.astype("datetime64[s]").astype(np.int64) == times).all())


def usual_step(times: Indices) -> int | None:
    """The commonest time between neighbours. Months have none."""
    if len(times) < 2 or is_monthly(times):
        return None
    steps, counts = np.unique(np.diff(times), return_counts=True)
    return int(steps[counts.argmax()])


def thinned(times: Indices, step: int, anchor: int | None) -> Indices:
    """Every `step` from `anchor`; by default from midnight, or else from the first time."""
    if step <= 0 or is_monthly(times):
        raise UsageError("step must be above zero, and does not apply to monthly data")
    if len(times) > 1 and (
        step % int(np.gcd.reduce(np.diff(times))) or step < np.diff(times).min()
    ):
        raise UsageError(
            f"the data is {format_duration(usual_step(times) or 0)} apart, which a step of "
            f"{format_duration(step)} does not fit; give a multiple of that"
        )
    kept: Indices
    for start in (anchor, int(times[0]) // DAY * DAY, int(times[0])):
        if start is not None and (kept := times[(times - start) % step == 0]).size:
            break
    return kept


def accumulation_period(channel: Channel) -> int | None:
    """The seconds over which each value was summed, if it is a sum."""
    if named := re.fullmatch(r".*_(\d+)hr?", channel.variable):  # WeatherBench2's own sums.
        return int(named[1]) * HOUR
    if not any(piece.is_accumulated for piece in channel.pieces):
        return None
    members = {member for piece in channel.pieces for member in piece.members or ()}
    return 3 * HOUR if members - {0} else HOUR  # The ensemble is three-hourly.


def gap_notes(times: Indices, step: int | None) -> Iterator[str]:
    moments = times.astype("datetime64[s]")
    if step is None:
        gaps = np.flatnonzero(np.diff(moments.astype("datetime64[M]").astype(int)) > 1)
    else:
        gaps = np.flatnonzero(np.diff(times) > step)
    if gaps.size:
        longest = gaps[np.argsort(times[gaps] - times[gaps + 1], kind="stable")][:_GAPS_SHOWN]
        shown = ", ".join(
            f"{format_time(times[i])} to {format_time(times[i + 1])}" for i in longest
        )
        steps = f"steps of {format_duration(step)}" if step else "months"
        yield f"{plural(gaps.size, 'time gap')} in the {steps}; the longest: {shown}"
    years = set(np.unique(moments.astype("datetime64[Y]")).astype(int).tolist())
    if missing := [str(1970 + year) for year in range(min(years), max(years)) if year not in years]:
        yield f"Missing years: {', '.join(missing)}"
    if step and (np.diff(times) < step).any():
        yield f"The time steps are irregular: some are under the usual {format_duration(step)}"
