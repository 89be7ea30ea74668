"""What a conversion made, for people and for programs."""

import dataclasses
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardkit.base.messages import one_line
from shardkit.base.units import format_size, plural
from shardkit.core.fields import Array
from shardkit.core.schema import Schema
from shardkit.datasets.manifest import Manifest
from shardkit.storage.paths import Location

_SKIPS_SHOWN = 5
_LINE_WIDTH = 200


@dataclass
class Outcome:
    """Of one dataset."""

    manifest: Manifest
    states: list[str]
    kept: int
    """Shards that an earlier run wrote."""
    is_guess: bool = False
    was_finished: bool = False

    def headline(self, path: Location) -> str:
        manifest, shards = self.manifest, len(self.manifest.shards)
        samples = plural(manifest.samples, "sample")
        size = f"{plural(shards, f'{manifest.format} shard')}, {format_size(manifest.size)}"
        if not self.was_finished:
            return f"Wrote {samples} to {path}: {size}"
        if self.kept < shards:
            return f"Wrote {plural(shards - self.kept, 'missing shard')} again in {path}: {size}"
        return f"Nothing to do: {path} is already up to date, with {samples} in {size}"

    def remarks(self) -> Iterator[str]:
        if self.kept and not self.was_finished:
            how = (
                ", judged by their first and last samples (see Source.input_state)" * self.is_guess
            )
            yield f"Kept {plural(self.kept, 'shard')} of an earlier run{how}"
        yield from _findings(self.manifest)


@dataclass(frozen=True)
class Conversion:
    """What `convert` made. `str()` gives a short summary."""

    path: Location
    outcomes: dict[str, Outcome] = dataclasses.field(repr=False)
    seconds: float

    @property
    def manifests(self) -> dict[str, Manifest]:
        """By split. Without splits there is one, under the empty name."""
        return {name: outcome.manifest for name, outcome in self.outcomes.items()}

    @property
    def manifest(self) -> Manifest:
        """The manifest, or with splits the first one's."""
        return next(iter(self.manifests.values()))

    def to_json(self) -> dict[str, Any]:
        splits = {name: _figures(outcome) for name, outcome in self.outcomes.items()}
        totals = {
            key: sum(each[key] for each in splits.values())
            for key in ("samples", "shards", "shards_kept", "bytes")
        }
        return {
            "path": str(self.path),
            "format": self.manifest.format,
            "seconds": self.seconds,
            "schema": self.manifest.schema.to_json(),
            **splits.get("", totals | {"splits": splits}),
        }

    def __str__(self) -> str:
        lines, said = [], set()
        for name, outcome in self.outcomes.items():
            lines.append(outcome.headline(self.path / name))
            if not outcome.was_finished:
                shared = [*describe_fields(outcome.manifest.schema), *outcome.manifest.notes]
                details = [line for line in shared if line not in said] + list(outcome.remarks())
                lines += [f"  {one_line(line)}" for line in details]
                said.update(shared)
        return "\n".join([*lines, f"Done in {self.seconds:.1f} s"])


def describe_fields(schema: Schema) -> list[str]:
    return [f"{name}: {field!r:.{_LINE_WIDTH}}" for name, field in schema.items()]


def _figures(outcome: Outcome) -> dict[str, Any]:
    manifest = outcome.manifest
    return {
        "samples": manifest.samples,
        "shards": len(manifest.shards),
        "shards_kept": outcome.kept,
        "bytes": manifest.size,
        "notes": [*manifest.notes, *outcome.remarks()],
        "omitted": manifest.omitted,
        "skipped": manifest.skipped,
    }


def _findings(manifest: Manifest) -> Iterator[str]:
    """What was found out only while writing."""
    for name, stats in manifest.stats.items():
        if jpegs := stats.get("jpegs", 0) - stats.get("new_jpegs", 0):
            yield f"{plural(jpegs, 'JPEG')} in {name!r} passed through untouched"
        if others := stats.get("images", 0) - stats.get("jpegs", 0):
            yield f"{plural(others, 'image')} in {name!r} stored losslessly"
        if changes := stats.get("reencoded"):
            why = ", ".join(f"{count:,} {change}" for change, count in changes.items())
            total = plural(sum(changes.values()), "image")
            yield f"Re-encoded {total}, {stats['new_jpegs']:,} of them as JPEG: {why}"
        if isinstance(field := manifest.schema[name], Array) and "all_nan_samples" in stats:
            found = zip(field.channels or (), stats["all_nan_samples"], strict=True)
            if empty := ", ".join(f"{channel} in {count:,}" for channel, count in found if count):
                yield f"Kept samples in which a channel of {name!r} is all NaN: {empty}"
        if pixels := sum(stats.get("histogram", {}).values()) + stats.get("ignored", 0):
            counts = [*stats.get("histogram", {}).items(), ("ignored", stats["ignored"])]
            shares = ", ".join(f"{code}: {count / pixels:.1%}" for code, count in counts)
            yield f"Pixels of {name!r} by class: {textwrap.shorten(shares, _LINE_WIDTH)}"
    for reason, count in manifest.omitted.items():
        yield f"Left out {plural(count, 'sample')} {reason}"
    if manifest.skipped:
        yield f"Skipped {plural(len(manifest.skipped), 'input')}; the manifest lists all:"
        yield from manifest.skipped[:_SKIPS_SHOWN]
