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
    """The columns in `texts` are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[n]) if n in texts else cell.rjust(widths[n])
            for n, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def failures(timings: Sequence[Timing]) -> list[str]:
    return list(
        dict.fromkeys(f"{t.loader} failed: {t.note}" for t in timings if t.status == "failed")
    )


@dataclass(frozen=True)
class Benchmark:
    """`str()` gives a table."""

    workload: Workload
    timings: list[Timing]
    acceleration: str = field(default_factory=describe_acceleration)

    @property
    def errors(self) -> list[str]:
        return failures(self.timings)

    def to_json(self) -> dict[str, Any]:
        work = asdict(self.workload) | {"path": without_secrets(self.workload.path)}
        return work | {
            "acceleration": self.acceleration,
            "loaders": list(map(asdict, self.timings)),
        }

    def bars(self) -> dict[str, list[Bar]]:
        """Without the raw read, which would dwarf the others."""
        groups: dict[str, list[Bar]] = {}
        for timing in self.timings:
            if timing.status == "ok" and timing.loader != "raw-read":
                groups.setdefault("Samples a second", []).append(
                    Bar(f"{timing.loader}, {timing.format}, {timing.threads} threads", timing.runs)
                )
        return groups

    def __str__(self) -> str:
        return "\n".join(
            [
                f"{self.workload}; {self.acceleration}",
                *table([_TITLES, *map(_cells, self.timings)], (0, 1, 11)),
            ]
        )


def _cells(timing: Timing) -> list[str]:
    figures = [
        "" if value is None else format(value, style)
        for value, style in (
            (timing.samples_per_second, ",.0f"),
            (timing.spread if len(timing.runs) > 1 else None, ".0%"),
            (timing.megabytes_per_second, ",.1f"),
            (timing.cold_samples_per_second, ",.0f"),
            (timing.first_batch_seconds, ".2f"),
            (timing.cpu_seconds_per_second, ".1f"),
            (timing.peak_memory_bytes and timing.peak_memory_bytes / 1e6, ",.0f"),
            (timing.shuffle_quality, ".2f"),
        )
    ]
    figures = figures if timing.status == "ok" else [timing.status, *[""] * (len(figures) - 1)]
    return [timing.loader, timing.format, str(timing.threads), *figures, timing.note]
