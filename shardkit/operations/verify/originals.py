"""`--against-source`: the source made again, and compared with the shards key by key."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, StorageError, UsageError, cause_of
from shardkit.core.source import Source, as_source, splits_of
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import Manifest, to_plain_json
from shardkit.operations.comparing import Mismatch, Pairing, first_readable_key
from shardkit.operations.convert.appending.history import Step, calls_in, is_grown, steps_of
from shardkit.operations.first_release import without_later_fields
from shardkit.operations.verify.decoding import Run
from shardkit.operations.verify.findings import Finding, capped
from shardkit.operations.verify.grown import HistoryComparison, OtherFields
from shardkit.operations.verify.replaying import NotRecorded, RefusedCall, replay
from shardkit.sources.objects.accepting import has_splits, in_form_of_dataset

GivenSource = Source | Mapping[str, Source]
"""What was given to `convert`, or one split of it."""

_REMEDY = "if the input is right, convert again with --overwrite"
_MOST_SURPLUS = 1_000_000
"""A source with more samples than this beyond those converted is reported without being read."""
_MOST_OMITTED_FOR_EACH = 10_000


def compare_with_source(data: Dataset, given: Any, run: Run) -> list[Finding]:
    """The faults of one dataset against a source: the given one, or the one in its manifest."""
    if has_splits(given):
        given = {name: in_form_of_dataset(each, data) for name, each in given.items()}
    elif given is not None:
        given = in_form_of_dataset(given, data)
    try:
        if is_grown(data.manifests[0].source):
            return _against_history(data, given, run)
        return _against_one(data, given, run)
    except _Unusable as error:
        return [Finding(str(data.folders[0].path), *error.args)]


class _Unusable(Exception):
    """A source cannot be compared with the dataset. Its arguments are a cause and a remedy."""


def _remade(manifest: Manifest, origin: Source | Step, seed: int | None) -> tuple[Source, Source]:
    """A given or a recorded source, and its candidates."""
    try:
        source = origin if isinstance(origin, Source) else replay(origin, manifest.samples)
        source = without_later_fields(source, manifest.schema)
        candidates = source.for_writing(seed)
        surplus = len(candidates) - manifest.samples - _excused(manifest, len(source.faults))
    except (NotRecorded, StorageError):
        raise
    except RefusedCall as error:
        remedy = "pass the source, as verify(path, against_source=source)"
        raise _Unusable(str(error), remedy) from None
    except Exception as error:  # A manifest may hold any arguments, so any failure is possible.
        cause = f"its source cannot be read ({cause_of(error):.300})"
        raise _Unusable(cause, "put the inputs back") from None
    if surplus > _MOST_SURPLUS:
        raise _Unusable(f"it lacks {surplus:,} of the source's samples", _REMEDY)
    return source, candidates


def _against_one(data: Dataset, given: GivenSource | None, run: Run) -> list[Finding]:
    path, manifest = str(data.folders[0].path), data.manifests[0]
    seed = manifest.options.get("seed") if manifest.options.get("shuffle") else None
    origin = manifest.source if given is None else _part_for(data, given)
    source, candidates = _remade(manifest, origin, seed)
    if source.schema != data.schema or _classes(source) != _classes(data):
        raise _other_fields(source)

    pairing = Pairing.of(data, candidates)
    mismatches = pairing.mismatches(functools.partial(run, "Comparing"))
    findings = _differing_static(data, source) + _differing_samples(data, mismatches)
    unpaired = pairing.unpaired
    lacking = len(unpaired) - _excused(manifest, len(source.faults))
    if data.folders[0].is_whole and lacking > 0:
        cause = f"it lacks {lacking:,} of the source's samples"
        findings.append(Finding(path, cause, _REMEDY, key=first_readable_key(candidates, unpaired)))
    return findings


def _against_history(data: Dataset, given: GivenSource | None, run: Run) -> list[Finding]:
    """For a dataset that has grown: each sample against the latest source that gives its key."""
    path, manifest = data.folders[0].path, data.manifests[0]
    comparison, findings, faults = HistoryComparison(data, run), [], 0
    own = path.name if manifest.splits else ""
    for name, origin in _origins_from_latest(data, given, own):
        source, candidates = _remade(manifest, origin, None)
        try:
            comparison.add(source, candidates, is_for_this_split=name == own)
        except OtherFields:
            raise _other_fields(source) from None
        findings += _differing_static(data, source)
        faults += len(source.faults)
    findings += _differing_samples(data, comparison.mismatches())
    lacking, example = comparison.lacking()
    lacking -= _excused(manifest, faults)
    if data.folders[0].is_whole and lacking > 0:
        cause = f"it lacks {lacking:,} of its sources' samples"
        findings.append(Finding(str(path), cause, "to add them, pass --append", key=example))
    return findings


def _origins_from_latest(
    data: Dataset, given: GivenSource | None, own: str
) -> list[tuple[str, Source | Step]]:
    """The sources to compare with, each with the split that it gives."""
    if given is None:
        try:
            steps = reversed(steps_of(data.manifests[0].source))
            return [each for step in steps for each in calls_in(step, own).items()]
        except (TypeError, AttributeError):
            raise _Unusable("the history in its manifest is damaged", "restore it") from None
    splits = given if isinstance(given, Mapping) else splits_of(as_source(given))
    others = [(name, as_source(each)) for name, each in splits.items() if own and name != own]
    is_dealt_anew = any(
        list(calls_in(step, own)) != [own] for step in steps_of(data.manifests[0].source)
    )
    return [(own, _part_for(data, given)), *(others if is_dealt_anew else ())]


def _other_fields(source: Source) -> _Unusable:
    cause = f"its fields or classes differ from those of the source, which has {source.schema}"
    return _Unusable(cause, _REMEDY)


def _part_for(data: Dataset, given: GivenSource) -> Source:
    """The source of one dataset, which for a split is the given source's split of that name."""
    name = data.folders[0].path.name
    if isinstance(given, Mapping):
        if name not in given and "" not in given:
            raise UsageError(f"against_source has no split {name!r}; it has {', '.join(given)}")
        return as_source(given[name] if name in given else given[""])
    whole = as_source(given)
    return splits_of(whole).get(name, whole) if data.manifests[0].splits else whole


def _differing_static(data: Dataset, source: Source) -> list[Finding]:
    try:
        stored = data.static
    except DataError:  # The check of the files reports it.
        return []
    path = str(data.folders[0].path)
    return [
        Finding(path, f"its static {name!r} differs from the source's", _REMEDY)
        for name in sorted(stored.keys() & source.static.keys())
        if not np.array_equal(stored[name], source.static[name], equal_nan=True)
    ]


def _classes(source: Source) -> object:
    return to_plain_json(source.attrs.get("classes"))


def _excused(manifest: Manifest, faults: int) -> int:
    """How many of a source's candidates the manifest says were skipped or omitted."""
    skipped = max(len(manifest.skipped) - faults, 0)
    # The count is only a claim, and a vast one would have us read a vast source.
    most_omitted = _MOST_SURPLUS + _MOST_OMITTED_FOR_EACH * manifest.samples
    return skipped + min(sum(manifest.omitted.values()), most_omitted)


def _differing_samples(data: Dataset, by_shard: Sequence[Sequence[Mismatch]]) -> list[Finding]:
    findings = []
    for shard, mismatches in zip(data.shards, by_shard, strict=True):
        path = str(shard.path)
        findings += capped(
            [Finding(path, each.cause, _REMEDY, key=each.key) for each in mismatches]
        )
    return findings
