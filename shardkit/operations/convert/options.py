"""`convert`'s arguments, checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardkit.base.errors import UsageError
from shardkit.base.on_error import OnError, require_on_error
from shardkit.base.units import parse_size, whole_number
from shardkit.execution.progress import Progress
from shardkit.execution.scheduler import Scheduler
from shardkit.execution.workers import Report, Result, Task, run_tasks
from shardkit.formats.base import Format
from shardkit.formats.compression import Compression

DEFAULT_SHARD_SIZE = "256MB"
LESS_MEMORY = (
    "each worker holds its own samples, so lower --workers, or make the samples smaller with an "
    "option such as --tile, --max-side or --variables"
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to convert, as `convert` describes it. Just one of the two shard limits is set."""

    format: Format
    shard_size: int | None
    shard_samples: int | None
    seed: int
    shuffle: bool | None
    compression: Compression | None
    # The rest has no effect on the bytes.
    on_error: OnError
    fresh: bool
    workers: int | None
    scheduler: Scheduler | None
    progress: bool | None

    def __post_init__(self) -> None:
        require_on_error(self.on_error)
        if self.workers is not None:
            whole_number("workers", self.workers)

    def run(
        self,
        action: str,
        samples: int,
        work: Callable[[Task, Report], Result],
        tasks: Sequence[Task],
    ) -> list[Result]:
        """Run tasks on the workers, under a progress bar if there are samples to count."""
        show = self.progress if samples else False
        with Progress(action.strip(), samples, "samples", show) as bar:
            return run_tasks(work, tasks, self.workers, bar.advance, self.scheduler)


def shard_limits(size: int | str | None, samples: int | None) -> tuple[int | None, int | None]:
    """The most bytes and the most samples in a shard, of which one is None."""
    if samples is None:
        return parse_size(DEFAULT_SHARD_SIZE if size is None else size), None
    if size is not None:
        raise UsageError("give a shard size or a number of samples for each shard, not both")
    return None, whole_number("shard_samples", samples)
