"""The standard suite: shardkit against what users run today, with a target for each row."""

import platform
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from shardkit.base.acceleration import describe_acceleration
from shardkit.operations.bench.chart import Bar
from shardkit.operations.bench.measuring import Entry, Timing, measure
from shardkit.operations.bench.results import failures, table
from shardkit.operations.bench.suite.inputs import FULL, QUICK, make_inputs
from shardkit.operations.bench.suite.rows import standard_rows
from shardkit.storage.paths import PathLike


@dataclass(frozen=True)
class Row:
    work: str
    ours: Timing
    peers: list[Timing]
    target: float | None

    @property
    def best_peer(self) -> Timing | None:
        ran = [peer for peer in self.peers if peer.status == "ok"]
        return max(ran, key=lambda peer: peer.samples_per_second, default=None)

    @property
    def ratio(self) -> float | None:
        peer = self.best_peer
        return (
            self.ours.samples_per_second / peer.samples_per_second
            if peer and self.ours.runs
            else None
        )


@dataclass(frozen=True)
class Suite:
    """`str()` gives a table."""

    is_full: bool
    threads: int
    rows: list[Row]
    acceleration: str = field(default_factory=describe_acceleration)

    @property
    def errors(self) -> list[str]:
        return failures([timing for row in self.rows for timing in (row.ours, *row.peers)])

    def to_json(self) -> dict[str, Any]:
        rows = [asdict(row) | {"ratio": row.ratio} for row in self.rows]
        return {
            "full": self.is_full,
            "threads": self.threads,
            "machine": platform.machine(),
            "acceleration": self.acceleration,
            "rows": rows,
        }

    def bars(self) -> dict[str, list[Bar]]:
        groups: dict[str, dict[str, Bar]] = {}
        for row in self.rows:
            for timing in (each for each in (row.ours, *row.peers) if each.runs):
                label = f"{timing.loader} {timing.format}" + f", {timing.threads} thread" * (
                    timing.threads != self.threads
                )
                groups.setdefault(f"{row.work}, samples a second", {})[label] = Bar(
                    label, timing.runs
                )
        return {work: list(bars.values()) for work, bars in groups.items()}

    def __str__(self) -> str:
        size = "Full size" if self.is_full else "Quick size, too small for the targets to apply"
        titles = ("work", "ours", "samples/s", "best peer", "samples/s", "ratio", "target", "")
        notes = {
            f"{t.loader}: {t.status + ', ' if t.status != 'ok' else ''}{t.note}"
            for r in self.rows
            for t in (r.ours, *r.peers)
            if t.note
        }
        lines = table([titles, *(list(self._cells(row)) for row in self.rows)], (0, 1, 3, 7))
        return "\n".join(
            [
                f"{size}; {self.threads} threads or workers each; {self.acceleration}",
                *lines,
                "",
                *sorted(notes),
            ]
        )

    def _cells(self, row: Row) -> Iterator[str]:
        yield row.work
        for timing in (row.ours, row.best_peer or row.peers[0]):
            yield f"{timing.loader} {timing.format}".strip()
            spread = f" ±{timing.spread / 2:.0%}" * (len(timing.runs) > 1)
            yield f"{timing.samples_per_second:,.0f}{spread}" if timing.runs else timing.status
        yield from ("" if each is None else f"{each:.2f}" for each in (row.ratio, row.target))
        yield "missed" * bool(self.is_full and row.ratio and row.target and row.ratio < row.target)


def run_suite(
    folder: Path,
    photos: PathLike | None,
    full: bool,
    threads: int,
    seconds: float,
    runs: int,
    progress: bool | None,
) -> Suite:
    make_inputs(folder, photos, FULL if full else QUICK, threads, progress)
    planned = list(standard_rows(folder, threads, seconds))
    entries: dict[str, Entry] = {
        repr(e): e for _, ours, peers, _ in planned for e in (ours, *peers)
    }
    timings = dict(zip(entries, measure(list(entries.values()), runs, progress), strict=True))
    rows = [
        Row(work, timings[repr(ours)], [timings[repr(e)] for e in peers], target)
        for work, ours, peers, target in planned
    ]
    return Suite(full, threads, rows)
