"""`--against-source`: the source made again, and compared with the shards key by key."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shardkit import sources
from shardkit.base.errors import DataError, ShardkitError, StorageError, UsageError, cause_of
from shardkit.base.randomness import Indices
from shardkit.core.fields import Field, Image, Nullable
from shardkit.core.joins import concat
from shardkit.core.origins import CALL, OPAQUE, PAIRS
from shardkit.core.schema import KEY, Schema
from shardkit.core.source import Source, as_source
from shardkit.datasets import opening
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import to_plain_json
from shardkit.execution.workers import Report
from shardkit.operations.verify.decoding import Run, shard_tasks
from shardkit.operations.verify.findings import Finding, capped
from shardkit.series import Normalization, split_by_date, stored_as

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "open": functools.partial(opening.open, streaming=True, on_error="skip"),
    "concat": concat,
    "split_by_date": split_by_date,
    "stored_as": stored_as,
    "Normalization": Normalization,
    "Schema": Schema.from_json,
}
_METHODS = ("select", "rename", "subset", "between", "windows", "split", "splits")
_REMEDY = "if the input is right, convert again with --overwrite"
_KEYS_AT_ONCE = 4096


class _OwnCode(UsageError):
    pass


def _made_again(value: Any) -> Any:
    """Only shardkit's own calls are made, whatever a manifest says."""
    if isinstance(value, list):
        return list(map(_made_again, value))
    if not isinstance(value, dict):
        return value
    if PAIRS in value:
        return {tuple(k) if isinstance(k, list) else k: _made_again(v) for k, v in value[PAIRS]}
    if OPAQUE not in value and CALL not in value:
        return {key: _made_again(item) for key, item in value.items()}
    if (call := value.get(CALL)) not in (*_FUNCTIONS, *_METHODS, *sources.__all__):
        raise _OwnCode(
            "the source was made by your own code, so pass it: "
            "shardkit.verify(path, against_source=source)"
        )
    arguments = _made_again(value["arguments"])
    if call in _METHODS:
        made = getattr(arguments.pop("self"), call)
        given = arguments.pop("names") if call == "select" else []
        made = made if call == "splits" else made(*given, **arguments)
    else:
        made = (_FUNCTIONS.get(call) or getattr(sources, call))(**arguments)
    return made[value["part"]] if "part" in value else made


def compare_with_source(data: Dataset, given: Source | None, run: Run) -> list[Finding]:
    folder, manifest = data.folders[0], data.manifests[0]
    try:
        source = as_source(_made_again(manifest.source) if given is None else given)
    except _OwnCode:
        raise
    except (ShardkitError, KeyError, TypeError, AttributeError) as error:
        return [
            Finding(
                str(folder.path),
                f"its source cannot be read ({cause_of(error)})",
                "put the inputs back",
            )
        ]
    classes = [to_plain_json(each.attrs.get("classes")) for each in (source, data)]
    if source.schema != data.schema or classes[0] != classes[1]:
        cause = f"its fields or classes differ from those of the source, which has {source.schema}"
        return [Finding(str(folder.path), cause, _REMEDY)]

    candidates = source.for_writing(
        manifest.options.get("seed") if manifest.options.get("shuffle") else None
    )
    unused = defaultdict(list)
    for index, key in reversed(list(enumerate(_keys(candidates)))):
        unused[key].append(index)
    partners = np.array([unused[key].pop() if unused[key] else -1 for key in _keys(data)])
    tasks = [(*task, partners[task[1] : task[2]]) for task in shard_tasks(data)]
    results = run("Comparing", functools.partial(_compare_shard, data, candidates), tasks)
    findings = [finding for found in results for finding in found]
    left = [(index, key) for key, indices in unused.items() for index in indices]
    excused = max(len(manifest.skipped) - len(source.faults), 0) + sum(manifest.omitted.values())
    if folder.is_whole and (more := len(left) - excused) > 0:
        example = next((key for index, key in left if _is_readable(candidates, index)), None)
        findings.append(
            Finding(
                str(folder.path), f"it lacks {more:,} of the source's samples", _REMEDY, key=example
            )
        )
    return findings


def _is_readable(source: Source, index: int) -> bool:
    try:
        return bool(source.read_columns(np.array([index])))
    except Exception:
        return False


def _keys(source: Source) -> Iterator[str | None]:
    def keys_of(indices: Indices) -> list[Any]:
        try:
            return list(source.read_columns(indices, [KEY])[KEY])
        except StorageError:
            raise
        except Exception:
            return [keys_of(one)[0] for one in indices[:, None]] if len(indices) > 1 else [None]

    for indices in np.array_split(np.arange(len(source)), len(source) // _KEYS_AT_ONCE + 1):
        yield from keys_of(indices)


def _compare_shard(
    data: Dataset, source: Source, task: tuple[int, int, int, Indices], report: Report
) -> list[Finding]:
    (number, start, stop, partners), findings = task, []
    shard = data.shards[number]
    for index in range(start, stop):
        key = None
        try:
            ours = data.read_columns(np.array([index]))
            key = ours[KEY][0]
            if (partner := partners[index - start]) < 0:
                raise DataError("the source has no such sample")
            theirs = source.read_columns(np.array([partner]))
            if names := [
                n for n, f in data.schema.items() if not _same(f, ours[n][0], theirs[n][0])
            ]:
                raise DataError(
                    f"its {names[0]!r} differs from {source.describe_sample(int(partner))}"
                )
        except StorageError:
            raise
        except Exception as error:
            findings.append(Finding(str(shard.path), cause_of(error), _REMEDY, key=key))
    report(1, shard.entry.size)
    return capped(findings)


def _same(field: Field, ours: Any, theirs: Any) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    field = field.field if isinstance(field, Nullable) else field
    if isinstance(ours, str | bytes) and isinstance(theirs, str | bytes) and ours == theirs:
        return True
    if isinstance(field, Image):
        ours, theirs = field.decode(ours), field.decode(theirs)
    return (
        hasattr(ours, "shape") and ours.shape == theirs.shape and ours.tobytes() == theirs.tobytes()
    )
