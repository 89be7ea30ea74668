"""A conversion that has finished before: is it still the same, and are its files all there?"""

import dataclasses
import functools
import itertools
import json
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from shardkit.base.errors import StorageError, UsageError
from shardkit.core.attrs import MAPPED_SINCE_STORED, MEANINGS
from shardkit.core.origins import OPAQUE, origin_of
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import STATIC_NAME, Manifest, Shard, to_plain_json
from shardkit.datasets.shards import Folder
from shardkit.execution.workers import Report
from shardkit.operations.comparing import Pairing, first_readable_key
from shardkit.operations.convert.draft import Draft
from shardkit.operations.convert.job import GUESS, ShardPlan
from shardkit.operations.convert.ledger import write_ledger
from shardkit.operations.convert.output import Output
from shardkit.operations.convert.summary import Outcome
from shardkit.operations.convert.task import ShardTask, files_of, lost_among
from shardkit.operations.first_release import GUESSED_ATTRS, LATER_ATTRS
from shardkit.storage.checksums import checksum
from shardkit.storage.derived import CacheEntry
from shardkit.storage.paths import MANIFEST_NAME, Location
from shardkit.storage.writing import write_atomically

_STATIC = "static fields"


class _OtherShards(UsageError):
    """The conversion would not write the shards that the folder holds."""


class _Expected(NamedTuple):
    """A planned shard, with the manifest's entry and the remembered state, if there are any."""

    plan: ShardPlan
    shard: Shard | None
    state: str | None


class _Confirmed(NamedTuple):
    """A shard that is as the manifest says, and how that was found."""

    state: str
    was_lost: bool = False
    was_trusted: bool = False


def remember_inputs(output: Output, outcome: Outcome) -> None:
    """Keep the shards' states in the cache folder, since equal datasets must have equal files."""
    with suppress(OSError, StorageError):
        _states_entry(output.folder).write(json.dumps(outcome.states).encode())
    if outcome.entries:
        write_ledger(output.folder, outcome.entries)


def _states_entry(folder: Location) -> CacheEntry:
    """It goes by what the manifest holds, so that making a dataset read-only does not lose it."""
    manifest = (folder / MANIFEST_NAME).read_bytes()
    return CacheEntry("input states", str(folder.resolve()), checksum(manifest))


def _remembered_states(folder: Location) -> dict[int, str]:
    return dict(enumerate(json.loads(_states_entry(folder).read() or b"[]")))


def require_same_settings(draft: Draft, folder: Location, manifest: Manifest) -> list[str]:
    """Raise UsageError if a finished dataset has other options or attrs than the draft.

    Returns the names of the attrs that differ only in being outdated.
    """
    from_training = draft.extra_statistics.shared_names if draft.extra_statistics else ()
    # The mark only stands in for an attr that is compared itself.
    ignored = [*from_training, MAPPED_SINCE_STORED]
    ignored += LATER_ATTRS - manifest.attrs.keys()
    differing = _differing_settings(draft.blank, manifest, ignored)
    outdated = [name for name in _outdated_attrs(draft, manifest) if name in differing]
    if len(differing) > len(outdated):
        raise UsageError(_refusal(folder, f"with other options ({', '.join(differing)})"))
    return outdated


def confirm_finished(draft: Draft, output: Output, manifest: Manifest) -> Outcome:
    """Check that a finished dataset is what the draft would write, and restore its lost files."""
    outdated = require_same_settings(draft, output.folder, manifest)
    try:
        outcome = _confirm_shards(draft, output, manifest)
    except _OtherShards as difference:
        if not _holds_same_samples(draft, output.folder, manifest):
            raise UsageError(str(difference)) from None
        outcome = Outcome(manifest, [], kept=len(manifest.shards), was_finished=True)
    outcome.outdated = outdated
    if draft.static and not (output.folder / STATIC_NAME).exists():
        write_atomically(output.folder / STATIC_NAME, draft.static)
    return outcome


def _differing_settings(ours: Manifest, theirs: Manifest, ignored: Collection[str]) -> list[str]:
    """The names of the options and attrs in which two manifests differ."""
    a, b = _settings(ours), _settings(theirs)
    names = (a.keys() | b.keys()) - set(ignored)
    return sorted(name for name in names if a.get(name) != b.get(name))


def _outdated_attrs(draft: Draft, manifest: Manifest) -> list[str]:
    """What the first release guessed or kept under `map`, and the same call now drops."""
    if not _is_same_call(manifest.source, _call_of(draft)):
        return []
    guessed = sorted(GUESSED_ATTRS & manifest.attrs.keys())
    if not origin_of(draft.source).calls("map"):
        return guessed
    dropped = sorted(
        {*guessed, *(MEANINGS.keys() & manifest.attrs.keys() - draft.blank.attrs.keys())}
    )
    if manifest.static_checksum and not draft.static:
        dropped.append(_STATIC)
    return dropped


def _call_of(draft: Draft) -> object:
    return to_plain_json(draft.blank.source)


def _settings(manifest: Manifest) -> dict[str, str]:
    settings = {
        **manifest.attrs,
        "format": manifest.format,
        "schema": manifest.schema.to_json(),
        "compression": manifest.compressed,
        _STATIC: manifest.static_checksum,
        **manifest.options,
    }
    return {name: json.dumps(to_plain_json(value)) for name, value in settings.items()}


def _refusal(folder: Location, how: str) -> str:
    return (
        f"{folder} already holds a dataset that was made {how}; "
        "pass --overwrite to replace it, --append to add to it, or choose another folder"
    )


def _confirm_shards(draft: Draft, output: Output, manifest: Manifest) -> Outcome:
    """Where a shard's state is not the remembered one, it is made again and compared."""
    job = dataclasses.replace(draft.job, on_error="skip")
    shards = {shard.name: shard for shard in manifest.shards}
    planned_names = {job.name(plan) for plan in itertools.chain(*draft.tasks)}
    if not shards.keys() <= planned_names:
        raise _OtherShards(_refusal(output.folder, "from other inputs"))
    states = {} if draft.options.fresh else _remembered_states(output.folder)
    tasks = [
        [_Expected(plan, shards.get(job.name(plan)), states.get(plan.number)) for plan in run]
        for run in draft.tasks
    ]

    work = _Confirmation(ShardTask(job, output.staging, output.staging), output.folder)
    if not output.is_read_only or lost_among(output.folder, manifest.shards):
        output.begin(job.identity)
    runs = draft.options.run(f"Checking {draft.split}", len(job.source), work, tasks)
    confirmed = list(itertools.chain(*runs))
    return Outcome(
        manifest,
        states=[each.state for each in confirmed],
        kept=len(shards) - sum(each.was_lost for each in confirmed),
        is_in_doubt=job.has_own_code and any(each.was_trusted for each in confirmed),
        was_finished=True,
    )


@dataclasses.dataclass(frozen=True)
class _Confirmation:
    """What a worker does for a finished dataset. Its task writes into the staging folder."""

    task: ShardTask
    folder: Location

    def __call__(self, run: Sequence[_Expected], report: Report) -> list[_Confirmed]:
        return [self._confirm(expected, report) for expected in run]

    def _confirm(self, expected: _Expected, report: Report) -> _Confirmed:
        job, plan = self.task.job, expected.plan
        state = job.state(plan).whole
        if expected.shard and lost_among(self.folder, [expected.shard]):
            self._require_same(expected, self.task.finish(plan, report).shard)
            for file in files_of(self.folder, expected.shard):
                (self.task.staging / file.name).replace(file)  # type: ignore[arg-type]
            return _Confirmed(state, was_lost=True)
        if state == expected.state and not state.startswith(GUESS):
            report(plan.stop - plan.start, 0)
            return _Confirmed(state, was_trusted=True)
        with tempfile.TemporaryFile() as nowhere:
            made, _ = job.write(plan, nowhere, report)
        self._require_same(expected, made.shard)
        return _Confirmed(state)

    def _require_same(self, expected: _Expected, made: Shard | None) -> None:
        if made != expected.shard:
            how = f"from other inputs or options ({self.task.job.name(expected.plan)} would differ)"
            raise _OtherShards(_refusal(self.folder, how))


def _holds_same_samples(draft: Draft, folder: Location, manifest: Manifest) -> bool:
    """Whether the same call wrote just these samples, as an earlier release laid them out."""
    if not _is_same_call(manifest.source, _call_of(draft)):
        return False
    pairing = Pairing.of(Dataset([Folder.of(folder, manifest)]), draft.job.source)
    is_in_order = manifest.options.get("shuffle") or (np.diff(pairing.partners) > 0).all()
    if not is_in_order or first_readable_key(pairing.candidates, pairing.unpaired) is not None:
        return False
    run = functools.partial(draft.options.run, "", 0)
    return not any(pairing.mismatches(run, most_in_a_shard=1))


def _is_same_call(stored: object, present: object) -> bool:
    """Whether two recorded calls agree in all that the stored one has recorded."""
    if isinstance(stored, dict) and isinstance(present, dict) and stored.keys() == present.keys():
        return all(_is_same_call(value, present[name]) for name, value in stored.items())
    if isinstance(stored, list) and isinstance(present, list) and len(stored) == len(present):
        return all(map(_is_same_call, stored, present))
    return (isinstance(stored, dict) and OPAQUE in stored) or stored == present
