"""The table of loaders on one dataset."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from shardkit.base.acceleration import describe_acceleration
from shardkit.base.messages import without_secrets
from shardkit.operations.bench.chart import Bar
from shardkit.operations.bench.measuring import Timing
from shardkit.operations.bench.workload import Workload

_TITLES = (
    "loader",
    "format",
    "threads",
    "samples/s",
    "spread",
    "MB/s",
    "cold/s",
    "first s",
    "CPUs",
    "peak MB",
    "shuffle",
    "",
)


def table(rows: Sequence[Sequence[str]], texts: Sequence[int]) -> list[str]:
    """The lines of a table. The columns numbered in `texts` are aligned left, the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        return cell.ljust(widths[column]) if column in texts else cell.rjust(widths[column])

    lines = []
    for row in rows:
        cells = [padded(column, cell) for column, cell in enumerate(row)]
        lines.append("  ".join(cells).rstrip())
    return lines


def failures(timings: Sequence[Timing]) -> list[str]:
    """A message for each loader that failed, without repeats."""
    failed = [timing for timing in timings if timing.status == "failed"]
    return list(dict.fromkeys(f"{timing.loader} failed: {timing.note}" for timing in failed))


@dataclass(frozen=True)
class Benchmark:
    """What `bench` returns for a dataset: each loader's timing. `str()` gives a table."""

    workload: Workload
    timings: list[Timing]
    acceleration: str = field(default_factory=describe_acceleration)

    @property
    def errors(self) -> list[str]:
        """A message for each loader that failed."""
        return failures(self.timings)

    def to_json(self) -> dict[str, Any]:
        """The workload and the timings as plain values, as `--json` prints them."""
        work = asdict(self.workload) | {"path": without_secrets(self.workload.path)}
        return work | {
            "acceleration": self.acceleration,
            "loaders": list(map(asdict, self.timings)),
        }

    def bars(self) -> dict[str, list[Bar]]:
        """The chart's bars, by title. The raw read is left out, as it would dwarf the others."""
        groups: dict[str, list[Bar]] = {}
        for timing in self.timings:
            if timing.status == "ok" and timing.loader != "raw-read":
                groups.setdefault("Samples a second", []).append(
                    Bar(f"{timing.loader}, {timing.format}, {timing.threads} threads", timing.runs)
                )
        return groups

    def __str__(self) -> str:
        lines = table([_TITLES, *map(_cells, self.timings)], texts=(0, 1, 11))
        return "\n".join([f"{self.workload}; {self.acceleration}", *lines])


def _cells(timing: Timing) -> list[str]:
    peak_bytes = timing.peak_memory_bytes
    figures = [
        _figure(timing.samples_per_second, ",.0f"),
        _figure(timing.spread if len(timing.runs) > 1 else None, ".0%"),
        _figure(timing.megabytes_per_second, ",.1f"),
        _figure(timing.cold_samples_per_second, ",.0f"),
        _figure(timing.first_batch_seconds, ".2f"),
        _figure(timing.cpu_seconds_per_second, ".1f"),
        _figure(None if peak_bytes is None else peak_bytes / 1e6, ",.0f"),
        _figure(timing.shuffle_quality, ".2f"),
    ]
    if timing.status != "ok":
        figures = [timing.status] + [""] * (len(figures) - 1)
    return [timing.loader, timing.format, str(timing.threads), *figures, timing.note]


def _figure(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)
