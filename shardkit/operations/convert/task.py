"""What a worker does: write whole shards, each with a receipt by which a later run keeps it."""

import json
import logging
from collections import Counter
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


@dataclass(frozen=True)
class ShardTask:
    job: Job
    target: Location
    staging: Location

    def __call__(self, plans: Sequence[ShardPlan], report: Report) -> list[ShardResult]:
        return [self.finish(plan, report) for plan in plans]

    def finish(self, plan: ShardPlan, report: Report) -> ShardResult:
        receipt, state = self.staging / f"{plan.number:06d}{RECEIPT_SUFFIX}", self.job.state(plan)
        if kept := self._kept(receipt, state):
            report(plan.stop - plan.start, 0)
            return kept
        path = self.target / self.job.name(plan)
        with suppress(_Empty), atomic_file(path) as file:
            result, index = self.job.write(plan, file, report)
            self._require_still_wanted()
            if not result.shard:
                raise _Empty
        if index:
            write_atomically(index_path(path), index)
        _log.info("Wrote %s", path)
        result.state = state
        content = vars(result) | {
            "shard": result.shard and asdict(result.shard),
            "files": self._files(result),
        }
        write_atomically(receipt, json.dumps(content).encode(), durable=False)
        return result

    def _kept(self, receipt: Location, state: str) -> ShardResult | None:
        try:
            content = json.loads(receipt.read_bytes())
            files, shard = content.pop("files"), content.pop("shard")
            result = ShardResult(shard and Shard(**shard), **content)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        result.omitted, result.is_kept = Counter(result.omitted), True
        must_fail = result.skipped and self.job.on_error == "fail"
        return (
            result
            if result.state == state and files == self._files(result) and not must_fail
            else None
        )

    def _files(self, result: ShardResult) -> list[str]:
        if not (shard := result.shard):
            return []
        path = self.target / shard.name
        return list(
            map(str, states_of([path, index_path(path)] if shard.index_checksum else [path]))
        )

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
