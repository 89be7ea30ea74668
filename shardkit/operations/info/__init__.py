"""What a dataset holds, in words and in a picture."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardkit.base.errors import UsageError
from shardkit.base.messages import one_line
from shardkit.base.units import format_size, plural
from shardkit.core.fields import Array, Field
from shardkit.core.origins import describe
from shardkit.datasets import opening
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import to_plain_json
from shardkit.operations.info.contents import ClassBalance, class_balance
from shardkit.operations.info.coverage import footprint, time_range
from shardkit.operations.info.footprints import write_footprints
from shardkit.storage import paths
from shardkit.storage.writing import make_folder, write_atomically

__all__ = ["Description", "Info", "info"]

_ROWS_SHOWN, _LINE_WIDTH = 12, 300


@dataclass(frozen=True)
class Description:
    """What one dataset, or one split, holds and how it was made."""

    path: str
    format: str
    samples: int
    shards: int
    bytes: int
    schema: dict[str, Any]
    stats: dict[str, Any]
    attrs: dict[str, Any]
    class_balance: ClassBalance | None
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
        """Describe a dataset. Of its samples, only small fields such as labels are read."""
        first, manifests = data.manifests[0], data.manifests
        options = dict(first.options)
        if first.compressed:
            options["compressed"] = first.compressed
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
            options=options,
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
        """The description as plain values. With splits, it has their totals and each of them."""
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
        lines: list[str] = []
        for name, description in self.splits.items():
            lines += _lines(description, self.datasets[name])
        return "\n".join(one_line(line)[:_LINE_WIDTH] for line in lines)


def info(
    path: paths.Inputs,
    *,
    preview: paths.PathLike | None = None,
    footprints: paths.PathLike | None = None,
) -> Info:
    """Describe a dataset with its splits, or other tools' shards.

    Args:
        path: As for `open`.
        preview: A .png or .jpg file, to draw a contact sheet of some samples in.
        footprints: A .geojson file, to write the outline of every map tile to.
    """
    target = None if preview is None else paths.locate(preview)
    if target and target.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UsageError(f"the preview {target} must be a .png or .jpg file")
    outlines = None if footprints is None else paths.locate(footprints)
    if outlines and outlines.suffix.lower() != ".geojson":
        raise UsageError(f"the footprints {outlines} must be a .geojson file")
    datasets = opening.open_splits(path, streaming=True)
    if outlines:
        write_footprints(datasets, outlines)
    if target:
        from shardkit.operations.info.sheet import contact_sheet

        make_folder(target.parent)
        write_atomically(target, contact_sheet(datasets, as_png=target.suffix.lower() == ".png"))
    return Info({name: Description.of(data) for name, data in datasets.items()}, datasets)


def _lines(found: Description, data: Dataset) -> Iterator[str]:
    shards = plural(found.shards, f"{found.format} shard")
    yield f"{found.path}: {plural(found.samples, 'sample')} in {shards}, {format_size(found.bytes)}"
    for name, field in data.schema.items():
        yield from _field_lines(name, field, found.stats.get(name, {}))
    if found.class_balance:
        yield from _balance_lines(found.class_balance)
    if found.time_range:
        calendar = f", {found.attrs['calendar']} calendar" if "calendar" in found.attrs else ""
        yield f"  Time: {' to '.join(found.time_range)}{calendar}"
    if isinstance(grid := found.attrs.get("grid"), dict):
        mapping = grid.get("mapping", {}).get("grid_mapping_name")
        yield f"  Grid: {grid.get('kind')}" + (f", {mapping}" if mapping else "")
    if found.footprint:
        sides = [f"{side} {degrees:.4f}°" for side, degrees in found.footprint.items()]
        yield f"  Footprint: {', '.join(sides)}"
    yield from _conversion_lines(found)


def _field_lines(name: str, field: Field, stats: dict[str, Any]) -> Iterator[str]:
    # The channels get lines of their own.
    plain = Array(field.dtype, field.shape, field.dims) if isinstance(field, Array) else field
    yield f"  {name}: {plain!r}"
    if stats.keys() >= {"jpegs", "min_size"}:
        smallest, largest = _width_by_height(stats["min_size"]), _width_by_height(stats["max_size"])
        sizes = smallest if smallest == largest else f"{smallest} to {largest}"
        yield f"    {sizes} pixels, {plural(stats['jpegs'], 'JPEG')}"
    channels = getattr(field, "channels", None) or (["values"] if "mean" in stats else [])
    yield from _capped([_channel(stats, number, each) for number, each in enumerate(channels)])


def _width_by_height(size: list[int]) -> str:
    return "x".join(map(str, reversed(size)))


def _channel(stats: dict[str, Any], number: int, name: str) -> str:
    figures = [
        f"{key} {stats[key][number]:.6g}" for key in ("mean", "std", "min", "max") if key in stats
    ]
    if "percentiles" in stats:
        figures += [f"p{level} {stats['percentiles'][number][level]:.4g}" for level in (2, 50, 98)]
    if "nan_count" in stats and stats["nan_count"][number]:
        figures.append(f"{stats['nan_count'][number]:,} NaN")
    return f"{name}: {', '.join(figures)}" if figures else name


def _balance_lines(balance: ClassBalance) -> Iterator[str]:
    yield f"  Class balance of {balance['field']!r}, in {balance['unit']}:"
    total = sum(balance["counts"].values()) or 1
    largest_first = sorted(balance["counts"].items(), key=lambda row: -row[1])
    yield from _capped([f"{name}: {n:,} ({n / total:.1%})" for name, n in largest_first])


def _conversion_lines(found: Description) -> Iterator[str]:
    if found.source:
        given = [f"{name}={value}" for name, value in found.options.items() if value is not None]
        yield f"  Made from {found.source}"
        yield f"  With {', '.join(given)}"
    for note in found.notes:
        yield f"  {note}"
    for why, count in found.omitted.items():
        yield f"  Left out {plural(count, 'sample')} {why}"
    if found.skipped:
        yield f"  Skipped {plural(len(found.skipped), 'input')}:"
        yield from _capped(found.skipped)


def _capped(rows: list[str]) -> Iterator[str]:
    """The rows, indented. Of a long list, only the first few and the last are shown."""
    if len(rows) > _ROWS_SHOWN:
        first = rows[: _ROWS_SHOWN - 2]
        left_out = len(rows) - len(first) - 1
        rows = [*first, f"... {left_out:,} more; --json has all", rows[-1]]
    return (f"    {row}" for row in rows)
