"""Writing a spool as one shard whenever it is full, and the manifest at the end."""

import dataclasses
from typing import NamedTuple

from shardkit.core.source import stored_sample
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import Manifest
from shardkit.datasets.shards import Folder
from shardkit.operations.convert.draft import Draft
from shardkit.operations.convert.job import ShardPlan, ShardResult
from shardkit.operations.convert.options import Options
from shardkit.operations.convert.output import Output
from shardkit.operations.convert.plan import batch_size_for, estimate_sample_size
from shardkit.operations.convert.streaming.spool import Spool
from shardkit.operations.convert.summary import Outcome
from shardkit.operations.convert.task import ShardTask

_ESTIMATED_AT = (1, 8, 64, 512)
"""The numbers of samples at which the first shard's size is estimated anew."""
_MOST_SHRINKING = 20  # So that a run of blank samples does not let the spool grow without bound.


class _Written(NamedTuple):
    """A shard, with the draft whose fields it has."""

    draft: Draft
    result: ShardResult


class ShardByShard:
    """The shards of a stream so far.

    Where an inferred schema widens, the earlier shards are written again at the end, since all the
    shards of a dataset have the same fields.
    """

    def __init__(self, spool: Spool, output: Output, options: Options) -> None:
        self._spool, self._output, self._options = spool, output, options
        self._written: list[_Written] = []
        self._draft: Draft | None = None
        self._bytes_for_each_spooled = 1.0

    def write_if_full(self) -> None:
        """Write the spool, if it holds a shard's worth."""
        if len(self._spool) and self._is_full():
            self._written.append(self._write(len(self._written)))

    def _is_full(self) -> bool:
        spool, options = self._spool, self._options
        if options.shard_size is None:
            return len(spool) == options.shard_samples
        if not self._written and len(spool) in _ESTIMATED_AT:
            self._learn_size(estimate_sample_size(self._current_draft().job) * len(spool))
        size = spool.nbytes * self._bytes_for_each_spooled
        return size + size / len(spool) > options.shard_size

    def _learn_size(self, in_a_shard: float) -> None:
        self._bytes_for_each_spooled = max(in_a_shard / self._spool.nbytes, 1 / _MOST_SHRINKING)

    def _current_draft(self) -> Draft:
        if self._draft is None or self._draft.blank.schema != self._spool.schema:
            self._draft = Draft(self._spool, self._options, "")
            self._output.begin(self._draft.job.identity)
        return self._draft

    def _write(self, number: int) -> _Written:
        draft, spool, output = self._current_draft(), self._spool, self._output
        plan = ShardPlan(number, 0, len(spool), batch_size_for(spool.nbytes / len(spool)))
        result = ShardTask(draft.job, output.target, output.staging).write(plan, lambda *_: None)
        if result.shard:
            self._learn_size(result.shard.size)
        spool.faults += result.skipped
        spool.clear()
        return _Written(draft, dataclasses.replace(result, skipped=[]))

    def finish(self) -> Outcome:
        """Write the last shard, and return the manifest for the commit."""
        if len(self._spool):
            self._written.append(self._write(len(self._written)))
        for number, (draft, result) in enumerate(self._written):
            if result.shard and draft.blank.schema != self._spool.schema:
                self._spool_again(draft.described([result]))
                self._written[number] = self._write(number)
        results = [each.result for each in self._written]
        return self._current_draft().finish(self._output, results)

    def _spool_again(self, of_one_shard: Manifest) -> None:
        shard = Dataset([Folder.of(self._output.target, of_one_shard)])
        for index in range(len(shard)):
            self._spool.put(stored_sample(shard, index))
