"""What a conversion made, for people and for programs."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardkit.fields import Array
from shardkit.manifest import Manifest
from shardkit.units import format_size, plural

_SKIPS_SHOWN = 5
_LINE_WIDTH = 200


@dataclass(frozen=True)
class Conversion:
    """What `convert` made. `str()` gives a short summary."""

    path: Path
    manifests: dict[str, Manifest]
    """By split. Without splits there is one, under the empty name."""
    seconds: float

    @property
    def manifest(self) -> Manifest:
        """The manifest, or with splits the first one's."""
        return next(iter(self.manifests.values()))

    def to_json(self) -> dict[str, Any]:
        splits = {name: _figures(manifest) for name, manifest in self.manifests.items()}
        totals = {
            key: sum(each[key] for each in splits.values())
            for key in ("samples", "shards", "bytes")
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
        for name, manifest in self.manifests.items():
            shards = plural(len(manifest.shards), f"{manifest.format} shard")
            samples = plural(manifest.samples, "sample")
            lines.append(
                f"Wrote {samples} to {self.path / name}: {shards}, {format_size(manifest.size)}"
            )
            shared = [
                *(f"{n}: {f!r:.{_LINE_WIDTH}}" for n, f in manifest.schema.items()),
                *manifest.notes,
            ]
            details = [line for line in shared if line not in said] + list(_outcomes(manifest))
            lines += [f"  {line}" for line in details]
            said.update(shared)
        return "\n".join([*lines, f"Done in {self.seconds:.1f} s"])


def _figures(manifest: Manifest) -> dict[str, Any]:
    return {
        "samples": manifest.samples,
        "shards": len(manifest.shards),
        "bytes": manifest.size,
        "notes": [*manifest.notes, *_outcomes(manifest)],
        "omitted": manifest.omitted,
        "skipped": manifest.skipped,
    }


def _outcomes(manifest: Manifest) -> Iterator[str]:
    """What was found out only while writing."""
    for name, stats in manifest.stats.items():
        if jpegs := stats.get("jpegs", 0):
            yield f"{plural(jpegs, 'JPEG')} in {name!r} passed through untouched"
        if others := stats.get("images", 0) - jpegs:
            yield f"{plural(others, 'image')} in {name!r} stored losslessly"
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
