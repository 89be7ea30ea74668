"""The records that are added and subtracted to make each sample's value of a channel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices
from shardkit.sources.era5.pieces import NO_TIME
from shardkit.sources.era5.records import UNKNOWN
from shardkit.sources.era5.tracks import TimeTable


@dataclass(frozen=True, eq=False)
class Terms:
    """A row of records for each time. The first of a row is the record of that time itself.

    Tracks that share a table share their terms, which compare and hash by identity.
    """

    table: TimeTable
    records: Indices
    signs: NDArray[np.int8]
    """1 to add the record, -1 to subtract it, and 0 in the rest of a row that needs fewer."""
    is_whole: NDArray[np.bool_]
    """Whether the input has all that each time needs."""

    @classmethod
    def as_stored(cls, table: TimeTable, times: Indices) -> "Terms":
        """Each time's own value."""
        signs = np.ones((len(times), 1), np.int8)
        return cls(table, table.at(times)[:, None], signs, np.ones(len(times), bool))

    @classmethod
    def of_totals(cls, table: TimeTable, periods: Indices, times: Indices, step: int) -> "Terms":
        """The total of the `step` before each time, from records that cover `periods` seconds.

        It goes back from the time, record by record. One that reaches back too far is a running
        total, from which its own earlier value is subtracted.
        """
        records = table.records
        since, starts = records.times - periods, records.starts
        goals, current = times - step, table.at(times)
        own, is_whole = current, np.zeros(len(times), bool)
        columns: list[tuple[Indices, NDArray[np.int8]]] = []

        def take(found: Indices, sign: int) -> None:
            is_found = found != UNKNOWN
            if is_found.any() or not columns:
                columns.append((np.where(is_found, found, own), (is_found * sign).astype(np.int8)))

        while (current != UNKNOWN).any():
            current = np.where(periods[current] > 0, current, UNKNOWN)
            take(current, 1)
            is_open, reached = current != UNKNOWN, since[current]
            excess = records.find(since, goals, reached)
            excess[~is_open | (reached >= goals)] = UNKNOWN
            take(excess, -1)
            is_whole |= (is_open & (reached == goals)) | (excess != UNKNOWN)

            in_same_run = records.find(starts, reached, starts[current])
            is_usable = (in_same_run != UNKNOWN) & (periods[in_same_run] > 0)
            is_usable &= starts[current] != NO_TIME
            earlier = np.where(is_usable, in_same_run, table.at(reached))
            current = np.where(is_open & (reached > goals), earlier, UNKNOWN)
        found, signs = zip(*columns, strict=True)
        return cls(table, np.stack(found, axis=1), np.stack(signs, axis=1), is_whole)

    def at(self, rows: Indices | NDArray[np.bool_]) -> "Terms":
        """The terms of some of the times."""
        return Terms(self.table, self.records[rows], self.signs[rows], self.is_whole[rows])

    def any_of(self, by_record: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """For each time, whether something holds for any of its records."""
        return np.asarray(by_record[self.records].any(axis=1))
