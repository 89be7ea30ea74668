"""What `verify` returns."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shardkit.base.errors import cause_of
from shardkit.base.messages import one_line
from shardkit.base.units import format_size, plural

if TYPE_CHECKING:
    from shardkit.operations.verify.files import Checked

MOST_IN_A_SHARD = 1000


@dataclass(frozen=True)
class Finding:
    """One fault, with its sample's key or its offset where that is known."""

    path: str
    cause: str
    remedy: str
    offset: int | None = None
    key: str | None = None

    @classmethod
    def of(
        cls,
        path: object,
        error: Exception,
        remedy: str = "copy or write the file again",
        key: str | None = None,
    ) -> "Finding":
        """shardkit's errors are worded as a cause, a semicolon, and a remedy."""
        cause, _, own_remedy = cause_of(error).partition("; ")
        offset = re.search(r"offset (\d+)", cause)
        return cls(str(path), cause, own_remedy or remedy, int(offset[1]) if offset else None, key)

    @property
    def message(self) -> str:
        place = [] if self.path in self.cause else [self.path]
        place += [f"sample {self.key!r}"] * (self.key is not None)
        place += [f"offset {self.offset}"] * (
            self.offset is not None and "offset" not in self.cause
        )
        return one_line(f"{', '.join(place)}{': ' * bool(place)}{self.cause}; {self.remedy}")

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"message": self.message}


def capped(findings: list[Finding]) -> list[Finding]:
    """Of one shard."""
    if len(findings) <= MOST_IN_A_SHARD:
        return findings
    rest = Finding(
        findings[0].path, f"{len(findings) - MOST_IN_A_SHARD:,} more faults", findings[0].remedy
    )
    return [*findings[:MOST_IN_A_SHARD], rest]


@dataclass
class Verification:
    """What was checked and found. It is true if there is no fault."""

    shards: int = 0
    samples: int = 0
    size: int = 0
    findings: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    """What shardkit reads rightly, and would trip another library."""
    fields: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    """With `deep`, by dataset and field: `min`, `max`, and the counts `nan` and `inf`."""

    def add(self, checked: Iterable["Checked"], strict: bool) -> None:
        for each in checked:
            self.shards, self.samples = self.shards + 1, self.samples + each.samples
            self.size += each.size
            self.findings += each.findings
            (self.findings if strict else self.warnings).extend(each.warnings)

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "shards": self.shards,
            "samples": self.samples,
            "bytes": self.size,
            "findings": [each.to_json() for each in self.findings],
            "warnings": [each.to_json() for each in self.warnings],
            "fields": self.fields,
        }

    def __str__(self) -> str:
        lines = [f"Warning: {each.message}" for each in self.warnings]
        for path, fields in self.fields.items():
            lines += [one_line(path)] * (len(self.fields) > 1)
            for name, found in fields.items():
                span = (
                    "no finite values"
                    if found["min"] is None
                    else f"from {found['min']:.10g} to {found['max']:.10g}"
                )
                lines.append(
                    one_line(f"  {name}: {span}, {found['nan']:,} NaN, {found['inf']:,} inf")
                )
        verdict = "OK" if self.ok else plural(len(self.findings), "fault")
        totals = f"{plural(self.samples, 'sample')} in {plural(self.shards, 'shard')}"
        return "\n".join([*lines, f"{verdict}: checked {totals}, {format_size(self.size)}"])
