"""The shards that one dataset needs written, whether it is new or is being added to."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence

from shardkit.base.errors import DataError
from shardkit.core.source import Source
from shardkit.datasets.manifest import Manifest
from shardkit.operations.convert.job import GUESS, Job, ShardPlan, ShardResult
from shardkit.operations.convert.options import Options
from shardkit.operations.convert.output import Output
from shardkit.operations.convert.summary import Outcome
from shardkit.operations.convert.task import ShardTask

Tasks = Sequence[Sequence[ShardPlan]]
"""Shards, in runs that one worker writes."""

_log = logging.getLogger(__name__)


class Work(ABC):
    """A job with its tasks. Making one writes nothing to disk."""

    source: Source
    options: Options
    split: str
    blank: Manifest
    """The manifest, without what only the samples can tell."""
    job: Job
    tasks: Tasks
    sample_size: float
    """An estimate of the bytes that a sample takes in a shard."""

    @abstractmethod
    def write(self, output: Output) -> Outcome:
        """Write the shards that the output lacks. The manifest is left for the commit."""

    @property
    def notes(self) -> list[str]:
        """What the user should know before anything is written."""
        return list(self.source.notes)

    def require_no_faults(self) -> None:
        """Raise if the source has found bad inputs, unless those may be skipped."""
        if self.source.faults and self.options.on_error == "fail":
            raise DataError(
                f"{self.source.faults[0]}\nTo leave that out and go on, pass --on-error skip."
            )

    def write_shards(self, output: Output, tasks: Tasks) -> list[ShardResult]:
        """Write the shards of some of the tasks, but for those that an earlier run wrote."""
        self.require_no_faults()
        _log.info("Planned %d samples in %d shards", samples_in(tasks), sum(map(len, tasks)))
        output.begin(self.job.identity)
        task = ShardTask(self.job, output.target, output.staging)
        done = self.options.run(f"Converting {self.split}", samples_in(tasks), task, tasks)
        return list(itertools.chain(*done))

    def outcome(self, manifest: Manifest, results: Sequence[ShardResult]) -> Outcome:
        """What the results come to, under the manifest that lists their shards."""
        kept = [result for result in results if result.is_kept and result.shard]
        states = [result.state for result in results]
        is_in_doubt = self.job.has_own_code or any(each.state.startswith(GUESS) for each in kept)
        return Outcome(manifest, states, len(kept), is_in_doubt=bool(kept) and is_in_doubt)


def samples_in(tasks: Tasks) -> int:
    """How many candidates the tasks go through."""
    return sum(plan.stop - plan.start for plan in itertools.chain(*tasks))
