"""Forecasts: the choice between runs that overlap, and the start and lead of each sample."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.series.times import HOUR

Runs = Literal["latest"]

_HOURS = re.compile(r"(\d+(?:\.\d+)?)h?(?:(\.\.)(?:(\d+(?:\.\d+)?)h?)?)?")


@dataclass(frozen=True)
class RunChoice:
    """The arguments of `ERA5` that are about forecasts."""

    leads: Sequence[tuple[float, float]] | None = None
    """The least and the greatest lead of each range that is kept, in seconds."""
    takes_latest: bool = False

    @classmethod
    def of(cls, forecast_hours: Sequence[float | str] | None, runs: Runs | None) -> "RunChoice":
        """Check the arguments."""
        if runs not in (None, "latest"):
            raise UsageError(f"runs is 'latest' or None, not {runs!r}")
        leads = None if forecast_hours is None else list(map(_lead_range, forecast_hours))
        return cls(leads, takes_latest=runs == "latest")

    def allows(self, leads: Indices) -> NDArray[np.bool_]:
        """Whether each lead is chosen. An unknown lead, which is below 0, always is."""
        if self.leads is None:
            return np.ones(len(leads), bool)
        in_ranges = [(least <= leads) & (leads <= most) for least, most in self.leads]
        return np.asarray(np.any([leads < 0, *in_ranges], axis=0))


def _lead_range(hours: float | str) -> tuple[float, float]:
    match = _HOURS.fullmatch(str(hours))
    if not match:
        raise UsageError(f"{hours!r} is not a forecast hour such as 24, or a range such as 6..12")
    least, dots, most = match.groups()
    return float(least) * HOUR, float(most or (np.inf if dots else least)) * HOUR


def sample_leads(by_channel: Mapping[str, Indices], notes: list[str]) -> Indices | None:
    """The lead of each sample, from those of its channels; None unless all are forecasts."""
    if not all((leads > 0).any() and (leads >= 0).all() for leads in by_channel.values()):
        return None
    (first, leads), *others = by_channel.items()
    for name, own in others:
        if differing := int((own != leads).sum()):
            notes.append(
                f"{name} comes from another run than {first} at {plural(differing, 'time')}; "
                f"init_time and lead are those of {first}"
            )
            break
    return leads
