"""What a dataset holds, in words and in a picture."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardkit.base.errors import UsageError
from shardkit.base.messages import one_line
from shardkit.base.units import format_size, plural
from shardkit.core.fields import Array
from shardkit.core.origins import describe
from shardkit.datasets import opening
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import to_plain_json
from shardkit.operations.info.contents import class_balance
from shardkit.operations.info.coverage import footprint, time_range
from shardkit.storage import paths
from shardkit.storage.writing import make_folder, write_atomically

__all__ = ["Description", "Info", "info"]

_ROWS_SHOWN, _LINE_WIDTH = 12, 300


@dataclass(frozen=True)
class Description:
    """Of one dataset."""

    path: str
    format: str
    samples: int
    shards: int
    bytes: int
    schema: dict[str, Any]
    stats: dict[str, Any]
    attrs: dict[str, Any]
    class_balance: dict[str, Any] | None
    """The `field`, what it counts (`unit`), and the `counts` by class."""
    time_range: list[str] | None
    footprint: dict[str, float] | None
    """In degrees."""
    source: str | None
    options: dict[str, Any]
    notes: list[str]
    omitted: dict[str, int]
    skipped: list[str]

    @classmethod
    def of(cls, data: Dataset) -> "Description":
        first, manifests = data.manifests[0], data.manifests
        return cls(
            path=", ".join(str(folder.path) for folder in data.folders),
            format=" and ".join(sorted({manifest.format for manifest in manifests})),
            samples=len(data),
            shards=len(data.shards),
            bytes=data.size,
            schema=data.schema.to_json(),
            stats=dict(data.stats),
            attrs=dict(data.attrs),
            class_balance=class_balance(data),
            time_range=time_range(data),
            footprint=footprint(data),
            source=describe(first.source) if first.source else None,
            options=first.options | ({"compressed": first.compressed} if first.compressed else {}),
            notes=[note for manifest in manifests for note in manifest.notes],
            omitted={why: n for manifest in manifests for why, n in manifest.omitted.items()},
            skipped=[each for manifest in manifests for each in manifest.skipped],
        )


@dataclass(frozen=True)
class Info:
    """What `info` returns. `str()` gives it for people."""

    splits: dict[str, Description]
    """Without splits there is one, named ""."""
    datasets: dict[str, Dataset] = dataclasses.field(repr=False)

    def to_json(self) -> dict[str, Any]:
        splits = {name: to_plain_json(vars(each)) for name, each in self.splits.items()}
        if "" in splits:
            return dict(splits[""])
        first = next(iter(splits.values()))
        totals = {
            key: sum(each[key] for each in splits.values())
            for key in ("samples", "shards", "bytes")
        }
        return {"format": first["format"], "schema": first["schema"], **totals, "splits": splits}

    def __str__(self) -> str:
        lines = (
            line for name, each in self.splits.items() for line in _lines(each, self.datasets[name])
        )
        return "\n".join(f"{one_line(line):.{_LINE_WIDTH}}" for line in lines)


def info(path: paths.Inputs, *, preview: paths.PathLike | None = None) -> Info:
    """Describe a dataset with its splits, or other tools' shards.

    Args:
        path: As for `open`.
        preview: A .png or .jpg file, to draw a contact sheet of some samples in.
    """
    target = None if preview is None else paths.locate(preview)
    if target and target.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UsageError(f"the preview {target} must be a .png or .jpg file")
    datasets = opening.open_splits(path, streaming=True)
    if target:
        from shardkit.operations.info.sheet import contact_sheet

        make_folder(target.parent)
        write_atomically(target, contact_sheet(datasets, as_png=target.suffix.lower() == ".png"))
    return Info({name: Description.of(data) for name, data in datasets.items()}, datasets)


def _lines(found: Description, data: Dataset) -> Iterator[str]:
    shards = plural(found.shards, f"{found.format} shard")
    yield f"{found.path}: {plural(found.samples, 'sample')} in {shards}, {format_size(found.bytes)}"
    for name, field in data.schema.items():
        stats = found.stats.get(name, {})
        plain = Array(field.dtype, field.shape, field.dims) if isinstance(field, Array) else field
        yield f"  {name}: {plain!r}"
        if stats.keys() >= {"jpegs", "min_size"}:
            sizes = dict.fromkeys(
                "x".join(map(str, stats[key][::-1])) for key in ("min_size", "max_size")
            )
            yield f"    {' to '.join(sizes)} pixels, {plural(stats['jpegs'], 'JPEG')}"
        yield from _capped(
            [
                _channel(stats, n, each)
                for n, each in enumerate(getattr(field, "channels", None) or ())
            ]
        )
    if balance := found.class_balance:
        total = sum(balance["counts"].values()) or 1
        yield f"  Class balance of {balance['field']!r}, in {balance['unit']}:"
        rows = sorted(balance["counts"].items(), key=lambda row: -row[1])
        yield from _capped([f"{name}: {count:,} ({count / total:.1%})" for name, count in rows])
    if found.time_range:
        yield f"  Time: {' to '.join(found.time_range)}"
    if found.footprint:
        yield "  Footprint: " + ", ".join(
            f"{side} {value:.4f}°" for side, value in found.footprint.items()
        )
    if found.source:
        yield f"  Made from {found.source}"
        yield "  With " + ", ".join(f"{k}={v}" for k, v in found.options.items() if v is not None)
    yield from (f"  {note}" for note in found.notes)
    yield from (
        f"  Left out {plural(count, 'sample')} {why}" for why, count in found.omitted.items()
    )
    if found.skipped:
        yield f"  Skipped {plural(len(found.skipped), 'input')}:"
        yield from _capped(found.skipped)


def _channel(stats: dict[str, Any], number: int, name: str) -> str:
    figures = [
        f"{key} {stats[key][number]:.6g}" for key in ("mean", "std", "min", "max") if key in stats
    ]
    figures += (
        [f"{stats['nan_count'][number]:,} NaN"]
        if "nan_count" in stats and stats["nan_count"][number]
        else []
    )
    return f"{name}: {', '.join(figures)}" if figures else name


def _capped(rows: list[str]) -> Iterator[str]:
    if len(rows) > _ROWS_SHOWN:
        rows = [
            *rows[: _ROWS_SHOWN - 2],
            f"... {len(rows) - _ROWS_SHOWN + 1:,} more; --json has all",
            rows[-1],
        ]
    return (f"    {row}" for row in rows)
