"""`--against-source`: the source made again, and compared with the shards key by key."""

import functools
from collections.abc import Mapping

import numpy as np

from shardkit.base.errors import DataError, StorageError, UsageError, cause_of
from shardkit.core.source import Source, as_source, splits_of
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import Manifest, to_plain_json
from shardkit.operations.comparing import Pairing, first_readable_key
from shardkit.operations.verify.decoding import Run
from shardkit.operations.verify.findings import Finding, capped
from shardkit.operations.verify.replaying import NotRecorded, RefusedCall, replay

GivenSource = Source | Mapping[str, Source]
"""What was given to `convert`, or one split of it."""

_REMEDY = "if the input is right, convert again with --overwrite"
_MOST_SURPLUS = 1_000_000
"""A source with more samples than this beyond those converted is reported without being read."""
_MOST_OMITTED_FOR_EACH = 10_000


def compare_with_source(data: Dataset, given: GivenSource | None, run: Run) -> list[Finding]:
    """The faults of one dataset against a source: the given one, or the one in its manifest."""
    path, manifest = str(data.folders[0].path), data.manifests[0]
    own = None if given is None else _part_for(data, given)
    try:
        source = replay(manifest.source, manifest.samples) if own is None else own
        is_shuffled = manifest.options.get("shuffle")
        candidates = source.for_writing(manifest.options.get("seed") if is_shuffled else None)
        surplus = len(candidates) - manifest.samples - _excused(manifest, source)
    except (NotRecorded, StorageError):
        raise
    except RefusedCall as error:
        return [
            Finding(path, str(error), "pass the source, as verify(path, against_source=source)")
        ]
    except Exception as error:  # A manifest may hold any arguments, so any failure is possible.
        cause = f"its source cannot be read ({cause_of(error):.300})"
        return [Finding(path, cause, "put the inputs back")]

    has_same_classes = _classes(source) == _classes(data)
    if source.schema != data.schema or not has_same_classes:
        cause = f"its fields or classes differ from those of the source, which has {source.schema}"
        return [Finding(path, cause, _REMEDY)]
    if surplus > _MOST_SURPLUS:
        return [Finding(path, f"it lacks {surplus:,} of the source's samples", _REMEDY)]

    pairing = Pairing.of(data, candidates)
    findings = _differing_static(data, source) + _differing_samples(pairing, run)
    unpaired = pairing.unpaired
    lacking = len(unpaired) - _excused(manifest, source)
    if data.folders[0].is_whole and lacking > 0:
        cause = f"it lacks {lacking:,} of the source's samples"
        findings.append(Finding(path, cause, _REMEDY, key=first_readable_key(candidates, unpaired)))
    return findings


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


def _excused(manifest: Manifest, source: Source) -> int:
    """How many of a source's candidates the manifest says were skipped or omitted."""
    skipped = max(len(manifest.skipped) - len(source.faults), 0)
    # The count is only a claim, and a vast one would have us read a vast source.
    most_omitted = _MOST_SURPLUS + _MOST_OMITTED_FOR_EACH * manifest.samples
    return skipped + min(sum(manifest.omitted.values()), most_omitted)


def _differing_samples(pairing: Pairing, run: Run) -> list[Finding]:
    by_shard = pairing.mismatches(functools.partial(run, "Comparing"))
    findings = []
    for shard, mismatches in zip(pairing.data.shards, by_shard, strict=True):
        path = str(shard.path)
        findings += capped([Finding(path, m.cause, _REMEDY, key=m.key) for m in mismatches])
    return findings
