"""Every stored value of a channel in time: where it is, which run made it, and what it covers."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices
from shardkit.sources.era5.pieces import NO_TIME, Piece

UNKNOWN = -1
"""Stands for a lead or a period that the files do not state, and for a record that is absent."""


@dataclass(frozen=True, eq=False)
class Records:
    """One row for each place on the time axes of some pieces. Times and durations are seconds.

    The rows ascend in time, and the records of one time are in order of preference.
    """

    times: Indices
    piece_numbers: Indices
    places: Indices
    """Where each is along its piece's time axis."""
    leads: Indices
    periods: Indices
    is_provisional: NDArray[np.bool_]
    is_neighbour: NDArray[np.bool_]

    @classmethod
    def of(cls, pieces: Sequence[Piece], first: int, last: int) -> "Records":
        """The pieces' records from `first` to `last`, both included."""
        parts = [_columns(piece, number, first, last) for number, piece in enumerate(pieces)]
        found = cls(*map(np.concatenate, zip(*parts, strict=True)))
        least_important_first = [
            found.periods,
            found.leads,
            found.is_provisional,
            found.is_neighbour,
            found.periods == 0,  # A run's total at its own start says nothing.
            found.times,
        ]
        return found._reordered(np.lexsort(least_important_first))

    def _reordered(self, order: Indices) -> "Records":
        return Records(*(getattr(self, field.name)[order] for field in dataclasses.fields(self)))

    @property
    def starts(self) -> Indices:
        """When each record's forecast began, or `NO_TIME`."""
        return np.where(self.leads == UNKNOWN, NO_TIME, self.times - self.leads)

    def find(self, tags: Indices, times: Indices, wanted_tags: Indices) -> Indices:
        """The preferred record at each time that has the wanted tag, or `UNKNOWN`.

        `tags` has a number for each record, such as its start.
        """
        found = np.full(len(times), UNKNOWN)
        candidates = np.searchsorted(self.times, times, "left")
        stops = np.searchsorted(self.times, times, "right")
        while (seeking := np.flatnonzero((found == UNKNOWN) & (candidates < stops))).size:
            hits = seeking[tags[candidates[seeking]] == wanted_tags[seeking]]
            found[hits] = candidates[hits]
            candidates[seeking] += 1
        return found


def _columns(piece: Piece, number: int, first: int, last: int) -> list[NDArray[Any]]:
    """One piece's share of each column of `Records`."""
    times = np.array([NO_TIME]) if piece.times is None else piece.times
    places = np.flatnonzero((times >= first) & (times <= last))

    def at_places(values: NDArray[Any] | None, otherwise: int) -> NDArray[Any]:
        return np.full(len(places), otherwise) if values is None else values[places]

    return [
        times[places],
        np.full(len(places), number),
        places,
        at_places(piece.leads, UNKNOWN),
        at_places(piece.periods, UNKNOWN),
        at_places(piece.is_provisional, False),
        np.full(len(places), piece.is_neighbour),
    ]
