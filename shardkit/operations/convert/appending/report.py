"""What an append did to one split, for people and for programs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from typing_extensions import override

from shardkit.base.units import format_size, plural
from shardkit.core.attrs import PROVISIONAL
from shardkit.datasets.manifest import Manifest, to_plain_json
from shardkit.operations.convert.appending.classes import CLASSES, CLASSES_SHOWN
from shardkit.operations.convert.job import ShardResult
from shardkit.operations.convert.summary import Outcome, left_out
from shardkit.storage.paths import Location


@dataclass(kw_only=True)
class Appended(Outcome):
    """The `Outcome` of an append to a finished split."""

    before: Manifest
    results: Sequence[ShardResult]
    replaced: int
    unchanged: int
    """Offered samples that the split had already."""
    notes: Sequence[str]
    skipped: Sequence[str]
    """Inputs that were skipped before any shard was written."""

    @property
    def added(self) -> int:
        """How many samples are new."""
        return self.manifest.samples - self.before.samples

    @property
    def changes_samples(self) -> bool:
        """Whether a sample was added or replaced."""
        return bool(self.added or self.replaced)

    @property
    def changes_anything(self) -> bool:
        """Whether the split differs from what it was, in its samples or in what is said of them."""
        attrs = to_plain_json(self.manifest.attrs)
        return self.changes_samples or attrs != to_plain_json(self.before.attrs)

    @override
    def headline(self, path: Location) -> str:
        manifest = self.manifest
        shards = plural(len(manifest.shards), f"{manifest.format} shard")
        total = f"{plural(manifest.samples, 'sample')} in {shards}, {format_size(manifest.size)}"
        if not self.changes_samples:
            return f"Nothing to add: {path} already has {total}"
        replaced = f" and replaced {self.replaced:,}" if self.replaced else ""
        return f"Added {plural(self.added, 'sample')}{replaced}: {path} now has {total}"

    @override
    def context(self) -> list[str]:
        return list(self.notes)

    @override
    def remarks(self) -> Iterator[str]:
        if self.unchanged and self.changes_samples:
            yield f"Passed over {plural(self.unchanged, 'sample')} that it had already"
        if self.kept:
            yield f"Kept {plural(self.kept, 'shard')} of an earlier run"
        yield from self.doubts()
        yield from self._of_attrs()
        omitted = sum((result.omitted for result in self.results), Counter[str]())
        skipped = [*self.skipped, *(each for result in self.results for each in result.skipped)]
        yield from left_out(omitted, skipped)

    def _of_attrs(self) -> Iterator[str]:
        old, new = self.before.attrs, self.manifest.attrs
        first, known = int(new.get("first_label", 0)), set(old.get(CLASSES, ()))
        classes = enumerate(new.get(CLASSES, ()), first)
        added = [f"{name} ({number})" for number, name in classes if name and name not in known]
        if added:
            more = ", ..." if len(added) > CLASSES_SHOWN else ""
            yield f"New classes: {', '.join(added[:CLASSES_SHOWN])}{more}"
        dropped = sorted(old.keys() - new.keys() - {PROVISIONAL})
        if dropped:
            yield f"Dropped the attrs {', '.join(dropped)}, in which the new samples differ"

    @override
    def figures(self) -> dict[str, Any]:
        own = {"added": self.added, "replaced": self.replaced, "unchanged": self.unchanged}
        return super().figures() | own | {"notes": [*self.notes, *self.remarks()]}
