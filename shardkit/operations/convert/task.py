"""What a worker does: write whole shards, each with a receipt by which a later run keeps it."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

from shardkit.base.errors import StorageError
from shardkit.datasets.manifest import Shard, index_path
from shardkit.execution.workers import Report
from shardkit.operations.convert.job import Job, ShardPlan, ShardResult
from shardkit.operations.convert.output import BEGUN_NAME, RECEIPT_SUFFIX
from shardkit.storage.paths import Location, states_of
from shardkit.storage.writing import atomic_file, write_atomically

_log = logging.getLogger(__name__)


class _Empty(Exception):
    """Leaves `atomic_file` with nothing written."""


def files_of(folder: Location, shard: Shard) -> list[Location]:
    """A shard's file, and its index if its format has one."""
    path = folder / shard.name
    return [path, index_path(path)] if shard.index_checksum else [path]


def lost_among(folder: Location, shards: Sequence[Shard]) -> list[Shard]:
    """The shards that are missing, lack their index, or have another size than they should."""
    files = [file for shard in shards for file in files_of(folder, shard)]
    states = dict(zip(files, states_of(files), strict=True))

    def is_lost(shard: Shard) -> bool:
        own, *others = (states[file] for file in files_of(folder, shard))
        return own is None or own.size != shard.size or None in others

    return list(filter(is_lost, shards))


@dataclass(frozen=True)
class ShardTask:
    """The writing of a job's shards into `target`, with their receipts in `staging`."""

    job: Job
    target: Location
    staging: Location

    def __call__(self, plans: Sequence[ShardPlan], report: Report) -> list[ShardResult]:
        """Finish these shards, in order."""
        return [self.finish(plan, report) for plan in plans]

    def finish(self, plan: ShardPlan, report: Report) -> ShardResult:
        """Write a shard, unless a receipt shows that an earlier run wrote just that."""
        receipt = self.staging / f"{plan.number:06d}{RECEIPT_SUFFIX}"
        state = self.job.state(plan)
        kept = self._kept(receipt, state.whole)
        if kept:
            report(plan.stop - plan.start, 0)
            return kept
        result = self.write(plan, report)
        result.state, result.inputs = state
        shard = asdict(result.shard) if result.shard else None
        content = vars(result) | {"shard": shard, "files": self._file_states(result)}
        write_atomically(receipt, json.dumps(content).encode(), durable=False)
        return result

    def write(self, plan: ShardPlan, report: Report) -> ShardResult:
        """Write a shard and its index, with no receipt."""
        path = self.target / self.job.name(plan)
        with suppress(_Empty), atomic_file(path) as file:
            result, index = self.job.write(plan, file, report)
            self._require_still_wanted()
            if not result.shard:
                raise _Empty
        if index:
            write_atomically(index_path(path), index)
        _log.info("Wrote %s", path)
        return result

    def _kept(self, receipt: Location, state: str) -> ShardResult | None:
        """The result in a receipt, if it still holds."""
        try:
            content = json.loads(receipt.read_bytes())
            file_states, shard = content.pop("files"), content.pop("shard")
            result = ShardResult(Shard(**shard) if shard else None, **content)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        must_fail = result.skipped and self.job.on_error == "fail"
        if must_fail or result.state != state or file_states != self._file_states(result):
            return None
        result.is_kept = True
        return result

    def _file_states(self, result: ShardResult) -> list[str]:
        files = files_of(self.target, result.shard) if result.shard else []
        return [str(state) for state in states_of(files)]

    def _require_still_wanted(self) -> None:
        """A worker on another machine can outlive its run, and must not write into the next."""
        try:
            is_wanted = (self.staging / BEGUN_NAME).read_bytes() == self.job.identity.encode()
        except FileNotFoundError:
            is_wanted = False
        if not is_wanted:
            raise StorageError(
                f"{self.staging.parent} was removed or taken over by another run, or this worker "
                "does not share it; on a cluster, write to a shared folder or a bucket"
            )
