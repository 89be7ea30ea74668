"""`convert`'s arguments, checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from shardkit.base.errors import UsageError
from shardkit.base.units import parse_size, whole_number
from shardkit.execution.progress import Progress
from shardkit.execution.workers import Report, Result, Task, run_tasks
from shardkit.formats import get_format
from shardkit.formats.base import Format

OnError = Literal["fail", "skip"]

DEFAULT_SHARD_SIZE = "256MB"


@dataclass(frozen=True)
class Options:
    format: Format
    shard_size: int | None
    shard_samples: int | None
    seed: int
    shuffle: bool | None
    compression: str | None
    # The rest has no effect on the bytes.
    on_error: OnError
    workers: int | None
    scheduler: Any
    progress: bool | None

    @classmethod
    def checked(
        cls,
        format: str,
        shard_size: int | str | None,
        shard_samples: int | None,
        seed: int,
        *more: Any,
    ) -> "Options":
        size = None
        if shard_samples is None:
            size = parse_size(DEFAULT_SHARD_SIZE if shard_size is None else shard_size)
        elif shard_size is None:
            shard_samples = whole_number("shard_samples", shard_samples)
        else:
            raise UsageError("give a shard size or a number of samples for each shard, not both")
        options = cls(get_format(format), size, shard_samples, whole_number("seed", seed, 0), *more)
        if options.on_error not in ("fail", "skip"):
            raise UsageError(f"on_error is 'fail' or 'skip', not {options.on_error!r}")
        if options.workers is not None:
            whole_number("workers", options.workers)
        return options

    def run(
        self,
        action: str,
        samples: int,
        work: Callable[[Task, Report], Result],
        tasks: Sequence[Task],
    ) -> list[Result]:
        with Progress(
            action.strip(), samples, "samples", self.progress if samples else False
        ) as bar:
            return run_tasks(work, tasks, self.workers, bar.advance, self.scheduler)
