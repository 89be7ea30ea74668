"""A conversion that has finished before: is it still the same, and are its files all there?"""

import dataclasses
import itertools
import json
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from shardkit.base.errors import StorageError, UsageError
from shardkit.datasets.manifest import STATIC_NAME, Manifest, Shard, index_path, to_plain_json
from shardkit.execution.workers import Report
from shardkit.operations.convert.draft import Draft
from shardkit.operations.convert.job import GUESS, ShardPlan
from shardkit.operations.convert.output import Output
from shardkit.operations.convert.summary import Outcome
from shardkit.operations.convert.task import ShardTask
from shardkit.storage.derived import derived_path
from shardkit.storage.paths import MANIFEST_NAME, Location, states_of
from shardkit.storage.writing import write_atomically

_PURPOSE = "input states"


class _Expected(NamedTuple):
    plan: ShardPlan
    shard: Shard | None
    state: str | None


def remember_inputs(output: Output, outcome: Outcome) -> None:
    """Outside the dataset, since times of files would make equal conversions differ."""
    with suppress(OSError, StorageError):
        place = derived_path([output.folder / MANIFEST_NAME], _PURPOSE)
        write_atomically(place, json.dumps(outcome.states).encode(), durable=False)


def confirm_finished(draft: Draft, output: Output, manifest: Manifest) -> Outcome:
    """Where the inputs' states are not those remembered, the shard is made again and compared."""
    folder, job = output.folder, dataclasses.replace(draft.job, on_error="skip")
    shards = {shard.name: shard for shard in manifest.shards}
    from_training = draft.extra_statistics.shared_names if draft.extra_statistics else ()
    differing = _differing_settings(draft.blank, manifest, from_training)
    if differing:
        raise _changed(folder, f"with other options ({', '.join(differing)})")
    if not shards.keys() <= set(map(job.name, itertools.chain(*draft.tasks))):
        raise _changed(folder, "from other inputs")
    states: dict[int, str] = {}
    with suppress(OSError, ValueError):
        states = dict(
            enumerate(json.loads(derived_path([folder / MANIFEST_NAME], _PURPOSE).read_bytes()))
        )
    tasks = [
        [_Expected(p, shards.get(job.name(p)), states.get(p.number)) for p in run]
        for run in draft.tasks
    ]

    output.begin(job.identity)
    work = _Confirmation(ShardTask(job, output.staging, output.staging), folder)
    found = list(
        itertools.chain(*draft.options.run(f"Checking {draft.split}", len(job.source), work, tasks))
    )
    if draft.static and not (folder / STATIC_NAME).exists():
        write_atomically(folder / STATIC_NAME, draft.static)
    kept = len(shards) - sum(was_rewritten for _, was_rewritten in found)
    return Outcome(manifest, [state for state, _ in found], kept, was_finished=True)


def _differing_settings(ours: Manifest, theirs: Manifest, ignored: Collection[str]) -> list[str]:
    """The names of the options and attrs in which two manifests differ."""

    def settings(manifest: Manifest) -> dict[str, str]:
        own = {
            "format": manifest.format,
            "schema": manifest.schema.to_json(),
            "compression": manifest.compressed,
            "static fields": manifest.static_checksum,
        }
        attrs = {name: value for name, value in manifest.attrs.items() if name not in ignored}
        return {
            n: json.dumps(to_plain_json(v)) for n, v in (attrs | own | manifest.options).items()
        }

    a, b = settings(ours), settings(theirs)
    return sorted(name for name in a.keys() | b.keys() if a.get(name) != b.get(name))


def _changed(folder: Location, how: str) -> UsageError:
    return UsageError(
        f"{folder} already holds a dataset that was made {how}; "
        "pass --overwrite to replace it, or choose another folder"
    )


@dataclasses.dataclass(frozen=True)
class _Confirmation:
    task: ShardTask
    folder: Location

    def __call__(self, run: Sequence[_Expected], report: Report) -> list[tuple[str, bool]]:
        return [self._confirm(*expected, report) for expected in run]

    def _confirm(
        self, plan: ShardPlan, shard: Shard | None, known: str | None, report: Report
    ) -> tuple[str, bool]:
        """The state of the inputs, and whether the shard had to be written again."""
        job = self.task.job
        path, state = self.folder / job.name(plan), job.state(plan)
        files = [path, index_path(path)][: 1 + bool(shard.index_checksum)] if shard else []
        found = states_of(files)
        is_lost = bool(shard and not (all(found) and found[0] and found[0].size == shard.size))
        if is_lost:
            made = self.task.finish(plan, report).shard
        elif state == known and not state.startswith(GUESS):
            made = shard
            report(plan.stop - plan.start, 0)
        else:
            with tempfile.TemporaryFile() as nowhere:
                made = job.write(plan, nowhere, report)[0].shard
        if made != shard:
            raise _changed(self.folder, f"from other inputs or options ({path.name} would differ)")
        for file in files if is_lost else ():
            (self.task.staging / file.name).replace(file)  # type: ignore[arg-type]
        return state, is_lost
