"""What a conversion made, for people and for programs."""

import dataclasses
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardkit.base.messages import one_line
from shardkit.base.units import format_size, plural
from shardkit.core.fields import Array, Field
from shardkit.core.schema import Schema
from shardkit.core.stats import FieldStats
from shardkit.datasets.manifest import Manifest
from shardkit.operations.convert.ledger import Entry
from shardkit.storage.paths import Location

_SKIPS_SHOWN = 5
_LINE_WIDTH = 200


@dataclass
class Outcome:
    """What a conversion did for one dataset or split."""

    manifest: Manifest
    states: list[str]
    """For each planned shard, a hash of all that it depends on."""
    kept: int
    """Shards that an earlier run wrote."""
    is_in_doubt: bool = False
    """Whether shards were kept that a user's code wrote, which may read more than can be seen."""
    was_finished: bool = False
    outdated: Sequence[str] = ()
    """What a finished dataset says of its samples that this release would not."""
    repeated_keys: int = 0
    """How many samples have the key of an earlier one."""
    entries: Sequence[Entry] = ()
    """For the ledger, what the shards were made from."""

    def headline(self, path: Location) -> str:
        """One line on what was written."""
        manifest, shards = self.manifest, len(self.manifest.shards)
        samples = plural(manifest.samples, "sample")
        size = f"{plural(shards, f'{manifest.format} shard')}, {format_size(manifest.size)}"
        if not self.was_finished:
            return f"Wrote {samples} to {path}: {size}"
        if self.kept < shards:
            return f"Wrote {plural(shards - self.kept, 'missing shard')} again in {path}: {size}"
        return f"Nothing to do: {path} is already up to date, with {samples} in {size}"

    def doubts(self) -> Iterator[str]:
        """Warnings: of repeated keys, and of what was kept but may not be up to date."""
        if self.is_in_doubt:
            yield (
                "What shardkit can see of your code and its inputs is as before, but it cannot "
                "tell whether anything else that the code reads has changed; "
                "to start afresh, pass fresh=True"
            )
        if self.repeated_keys:
            yield (
                f"{plural(self.repeated_keys, 'sample')} repeated an earlier key, which merge and "
                "append will refuse; `shardkit verify` names those keys"
            )
        if self.outdated:
            yield (
                f"It still has {', '.join(self.outdated)}, which this release would not claim; "
                "to drop them, pass overwrite=True"
            )

    def context(self) -> list[str]:
        """Lines that other splits may have too, and that are shown once."""
        if self.was_finished:
            return []
        return [*describe_fields(self.manifest.schema), *self.manifest.notes]

    def remarks(self) -> Iterator[str]:
        """What was kept, and what was found while writing."""
        if self.kept and not self.was_finished:
            yield f"Kept {plural(self.kept, 'shard')} of an earlier run"
        yield from self.doubts()
        yield from _findings(self.manifest)

    def figures(self) -> dict[str, Any]:
        """The split's part of what `--json` prints."""
        manifest = self.manifest
        return {
            "samples": manifest.samples,
            "shards": len(manifest.shards),
            "shards_kept": self.kept,
            "bytes": manifest.size,
            "notes": [*manifest.notes, *self.remarks()],
            "omitted": manifest.omitted,
            "skipped": manifest.skipped,
        }


@dataclass(frozen=True)
class Conversion:
    """What `convert` made. `str()` gives a short summary."""

    path: Location
    outcomes: dict[str, Outcome] = dataclasses.field(repr=False)
    seconds: float

    @property
    def manifests(self) -> dict[str, Manifest]:
        """The manifests by split. Without splits there is one, under the empty name."""
        return {name: outcome.manifest for name, outcome in self.outcomes.items()}

    @property
    def manifest(self) -> Manifest:
        """The manifest, or with splits the first one's."""
        return next(iter(self.manifests.values()))

    def to_json(self) -> dict[str, Any]:
        """The summary, as `--json` prints it."""
        splits = {name: outcome.figures() for name, outcome in self.outcomes.items()}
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
        lines: list[str] = []
        said: set[str] = set()
        for name, outcome in self.outcomes.items():
            details = [line for line in outcome.context() if line not in said]
            said.update(details)
            details += outcome.doubts() if outcome.was_finished else outcome.remarks()
            lines.append(outcome.headline(self.path / name))
            lines += [f"  {one_line(line)}" for line in details]
        return "\n".join([*lines, f"Done in {self.seconds:.1f} s"])


def describe_fields(schema: Schema) -> list[str]:
    """One line for each field."""
    return [f"{name}: {field!r:.{_LINE_WIDTH}}" for name, field in schema.items()]


def _findings(manifest: Manifest) -> Iterator[str]:
    """What was found out only while writing."""
    for name, stats in manifest.stats.items():
        yield from _of_images(name, stats)
        yield from _of_empty_channels(name, manifest.schema[name], stats)
        yield from _of_classes(name, stats)
    yield from left_out(manifest.omitted, manifest.skipped)


def left_out(omitted: Mapping[str, int], skipped: Sequence[str]) -> Iterator[str]:
    """Lines on the samples that a source's filters omitted, and on the inputs that were skipped."""
    for reason, count in omitted.items():
        yield f"Left out {plural(count, 'sample')} {reason}"
    if skipped:
        yield f"Skipped {plural(len(skipped), 'input')}; the manifest lists all:"
        yield from skipped[:_SKIPS_SHOWN]


def _of_images(name: str, stats: FieldStats) -> Iterator[str]:
    untouched = stats.get("jpegs", 0) - stats.get("new_jpegs", 0)
    if untouched:
        yield f"{plural(untouched, 'JPEG')} in {name!r} passed through untouched"
    lossless = stats.get("images", 0) - stats.get("jpegs", 0)
    if lossless:
        yield f"{plural(lossless, 'image')} in {name!r} stored losslessly"
    changes = stats.get("reencoded")
    if changes:
        why = ", ".join(f"{count:,} {change}" for change, count in changes.items())
        total = plural(sum(changes.values()), "image")
        yield f"Re-encoded {total}, {stats['new_jpegs']:,} of them as JPEG: {why}"


def _of_empty_channels(name: str, field: Field, stats: FieldStats) -> Iterator[str]:
    if not (isinstance(field, Array) and any(stats.get("all_nan_samples", ()))):
        return
    counts = zip(field.channels or (), stats["all_nan_samples"], strict=True)
    empty = ", ".join(f"{channel} in {count:,}" for channel, count in counts if count)
    yield f"Kept samples in which a channel of {name!r} is all NaN: {empty}"


def _of_classes(name: str, stats: FieldStats) -> Iterator[str]:
    counts = {**stats.get("histogram", {}), "ignored": stats.get("ignored", 0)}
    pixels = sum(counts.values())
    if pixels:
        shares = ", ".join(f"{code}: {count / pixels:.1%}" for code, count in counts.items())
        yield f"Pixels of {name!r} by class: {textwrap.shorten(shares, _LINE_WIDTH)}"
