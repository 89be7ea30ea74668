"""What a conversion would make."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardkit.base.units import format_size, plural
from shardkit.core.schema import Schema
from shardkit.operations.convert.summary import describe_fields
from shardkit.operations.convert.work import Work, samples_in
from shardkit.storage.paths import Location


@dataclass(frozen=True)
class Forecast:
    """What `convert(dry_run=True)` returns. Filters and bad inputs may lower the counts."""

    path: Location
    format: str
    schema: Schema
    splits: dict[str, dict[str, int]]
    """`samples`, `shards` and estimated `bytes`. Without splits there is one, named ""."""
    notes: list[str]
    free_bytes: int | None

    @classmethod
    def of(cls, path: Location, drafts: Mapping[str, Work]) -> "Forecast":
        """The forecast for these drafts, by split."""
        splits = {
            name: {
                "samples": samples_in(draft.tasks),
                "shards": sum(map(len, draft.tasks)),
                "bytes": round(samples_in(draft.tasks) * draft.sample_size),
            }
            for name, draft in drafts.items()
        }
        notes = [note for d in drafts.values() for note in (*d.notes, *d.source.faults)]
        first = next(iter(drafts.values())).blank
        unique_notes = list(dict.fromkeys(notes))
        return cls(path, first.format, first.schema, splits, unique_notes, _free_bytes(path))

    def _total(self, figure: str) -> int:
        return sum(split[figure] for split in self.splits.values())

    @property
    def warnings(self) -> list[str]:
        """What would make the conversion fail, as far as can be told."""
        if self.free_bytes is None or self._total("bytes") <= self.free_bytes:
            return []
        needed, free = format_size(self._total("bytes")), format_size(self.free_bytes)
        return [f"the disk is too small: {self.path} needs about {needed}, and {free} are free"]

    def to_json(self) -> dict[str, Any]:
        """The forecast, as `--json` prints it."""
        return {
            "dry_run": True,
            "path": str(self.path),
            "format": self.format,
            "schema": self.schema.to_json(),
            **{figure: self._total(figure) for figure in ("samples", "shards", "bytes")},
            **({} if "" in self.splits else {"splits": self.splits}),
            "free_bytes": self.free_bytes,
            "notes": self.notes,
            "warnings": self.warnings,
        }

    def __str__(self) -> str:
        lines = [
            f"Would write {plural(split['samples'], 'sample')} to {self.path / name}: "
            f"{plural(split['shards'], f'{self.format} shard')}, "
            f"about {format_size(split['bytes'])}"
            for name, split in self.splits.items()
        ]
        lines += [f"  {line}" for line in (*describe_fields(self.schema), *self.notes)]
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])


def _free_bytes(path: Location) -> int | None:
    """The room on the disk that would hold a folder; None for a store."""
    if not isinstance(path, Path):
        return None
    folder = path.absolute()
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    return shutil.disk_usage(nearest).free
