"""The standard suite: shardkit against what users run today, with a target for each row."""

import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from shardkit.base.acceleration import describe_acceleration
from shardkit.operations.bench.chart import Bar
from shardkit.operations.bench.measuring import Timing, measure
from shardkit.operations.bench.results import failures, table
from shardkit.operations.bench.suite.inputs import FULL, QUICK, make_inputs
from shardkit.operations.bench.suite.rows import Planned, standard_rows
from shardkit.storage.paths import PathLike


@dataclass(frozen=True)
class Row:
    """One comparison: shardkit's timing at some work, its peers', and the ratio aimed at."""

    work: str
    ours: Timing
    peers: list[Timing]
    target: float | None

    @property
    def best_peer(self) -> Timing | None:
        """The fastest of the peers that ran, if any did."""
        ran = [peer for peer in self.peers if peer.status == "ok"]
        return max(ran, key=lambda peer: peer.samples_per_second, default=None)

    @property
    def ratio(self) -> float | None:
        """Our rate over that of the best peer, if both ran."""
        peer = self.best_peer
        if peer is None or not self.ours.runs:
            return None
        return self.ours.samples_per_second / peer.samples_per_second


@dataclass(frozen=True)
class Suite:
    """What `bench` returns without a dataset: the standard suite's rows. `str()` gives a table."""

    is_full: bool
    threads: int
    rows: list[Row]
    acceleration: str = field(default_factory=describe_acceleration)

    @property
    def errors(self) -> list[str]:
        """A message for each loader or writer that failed."""
        return failures(self._timings())

    def _timings(self) -> list[Timing]:
        return [timing for row in self.rows for timing in (row.ours, *row.peers)]

    def to_json(self) -> dict[str, Any]:
        """The rows and their ratios as plain values, as `--json` prints them."""
        rows = [asdict(row) | {"ratio": row.ratio} for row in self.rows]
        return {
            "full": self.is_full,
            "threads": self.threads,
            "machine": platform.machine(),
            "acceleration": self.acceleration,
            "rows": rows,
        }

    def bars(self) -> dict[str, list[Bar]]:
        """The chart's bars, by title: a group for each kind of work, with no bar twice."""
        groups: dict[str, dict[str, Bar]] = {}
        for row in self.rows:
            title = f"{row.work}, samples a second"
            for timing in (row.ours, *row.peers):
                if timing.runs:
                    label = self._label(timing)
                    groups.setdefault(title, {})[label] = Bar(label, timing.runs)
        return {title: list(bars.values()) for title, bars in groups.items()}

    def _label(self, timing: Timing) -> str:
        label = f"{timing.loader} {timing.format}"
        return label if timing.threads == self.threads else f"{label}, {timing.threads} thread"

    def __str__(self) -> str:
        size = "Full size" if self.is_full else "Quick size, too small for the targets to apply"
        heading = f"{size}; {self.threads} threads or workers each; {self.acceleration}"
        titles = ("work", "ours", "samples/s", "best peer", "samples/s", "ratio", "target", "")
        lines = table([titles, *map(self._cells, self.rows)], texts=(0, 1, 3, 7))
        notes = {_note(timing) for timing in self._timings() if timing.note}
        return "\n".join([heading, *lines, "", *sorted(notes)])

    def _cells(self, row: Row) -> list[str]:
        cells = [row.work]
        for timing in (row.ours, row.best_peer or row.peers[0]):
            cells += [f"{timing.loader} {timing.format}".strip(), _rate(timing)]
        for figure in (row.ratio, row.target):
            cells.append("" if figure is None else f"{figure:.2f}")
        is_missed = self.is_full and row.ratio and row.target and row.ratio < row.target
        return [*cells, "missed" if is_missed else ""]


def _rate(timing: Timing) -> str:
    if not timing.runs:
        return timing.status
    rate = f"{timing.samples_per_second:,.0f}"
    return f"{rate} ±{timing.spread / 2:.0%}" if len(timing.runs) > 1 else rate


def _note(timing: Timing) -> str:
    if timing.status == "ok":
        return f"{timing.loader}: {timing.note}"
    return f"{timing.loader}: {timing.status}, {timing.note}"


def run_suite(
    folder: Path,
    photos: PathLike | None,
    full: bool,
    threads: int,
    seconds: float,
    runs: int,
    progress: bool | None,
) -> Suite:
    """Generate the inputs in `folder`, and time every row on them."""
    make_inputs(folder, photos, FULL if full else QUICK, threads, progress)
    planned = list(standard_rows(folder, threads, seconds))
    return Suite(full, threads, time_rows(planned, runs, progress))


def time_rows(planned: Sequence[Planned], runs: int, progress: bool | None) -> list[Row]:
    """Time the entries of all the rows, in turns."""
    # Rows share entries, and each is timed once. An entry holds a dict, so its repr is its key.
    entries = {repr(entry): entry for row in planned for entry in (row.ours, *row.peers)}
    timings = dict(zip(entries, measure(list(entries.values()), runs, progress), strict=True))
    rows = []
    for row in planned:
        peers = [timings[repr(peer)] for peer in row.peers]
        rows.append(Row(row.work, timings[repr(row.ours)], peers, row.target))
    return rows
