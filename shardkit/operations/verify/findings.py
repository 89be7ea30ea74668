"""What `verify` returns: each fault that it found, and the totals of what it checked."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypedDict

from shardkit.base.errors import ShardkitError, cause_of
from shardkit.base.messages import one_line, quoted
from shardkit.base.units import format_size, plural
from shardkit.operations.wording import cause_and_remedy, offset_in

if TYPE_CHECKING:
    from shardkit.operations.verify.bad_keys import BadKeys
    from shardkit.operations.verify.files import Checked

MOST_IN_A_SHARD = 1000

_USUAL_REMEDY = "copy or write the file again"


@dataclass(frozen=True)
class Finding:
    """One fault in a file, with its byte offset and its sample's key where those are known."""

    path: str
    cause: str
    remedy: str
    offset: int | None = None
    key: str | None = None
    further_keys: tuple[str, ...] = field(default=(), repr=False)
    """If it stands for many faults, their samples' keys."""

    @classmethod
    def of(
        cls,
        path: object,
        error: Exception,
        remedy: str = _USUAL_REMEDY,
        key: str | None = None,
    ) -> "Finding":
        """The finding for an error that reading `path` raised.

        One of shardkit's own errors may bring a remedy, which replaces `remedy`, and an offset.
        Any other error is reported whole.
        """
        if not isinstance(error, ShardkitError):
            return cls(str(path), cause_of(error), remedy, key=key)
        cause, own_remedy = cause_and_remedy(str(error), [path])
        return cls(str(path), cause, own_remedy or remedy, offset_in(cause, [path]), key)

    @classmethod
    def among(cls, files: Sequence[object], path: object, message: str) -> "Finding":
        """The finding at `path` for a message of shardkit's that may name any of `files`."""
        named = [path, *files]
        cause, remedy = cause_and_remedy(message, named)
        return cls(str(path), cause, remedy or _USUAL_REMEDY, offset_in(cause, named))

    @property
    def message(self) -> str:
        """The finding as one line. It starts with what the cause does not say about the place."""
        place = []
        if self.path not in self.cause:
            place.append(self.path)
        if self.key is not None:
            place.append(f"sample {quoted(self.key)}")
        if self.offset is not None and offset_in(self.cause, [self.path]) is None:
            place.append(f"offset {self.offset}")
        prefix = f"{', '.join(place)}: " if place else ""
        return one_line(f"{prefix}{self.cause}; {self.remedy}")

    def to_json(self) -> dict[str, Any]:
        """The attributes and the message, as plain values."""
        values = {name: value for name, value in vars(self).items() if name != "further_keys"}
        return values | {"message": self.message}


def capped(findings: list[Finding]) -> list[Finding]:
    """One shard's findings, with any beyond `MOST_IN_A_SHARD` replaced by one that counts them."""
    excess = len(findings) - MOST_IN_A_SHARD
    if excess <= 0:
        return findings
    first = findings[0]
    keys = tuple(each.key for each in findings[MOST_IN_A_SHARD:] if each.key is not None)
    rest = Finding(first.path, f"{excess:,} more faults", first.remedy, further_keys=keys)
    return [*findings[:MOST_IN_A_SHARD], rest]


class ValueRange(TypedDict):
    """A field's least and greatest finite values, if it has any, and the counts of the others."""

    min: float | None
    max: float | None
    nan: int
    inf: int


@dataclass
class Verification:
    """What `verify` checked and found. It is true if there is no fault."""

    shards: int = 0
    samples: int = 0
    size: int = 0
    findings: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    """What shardkit reads correctly, but another library would not."""
    fields: dict[str, dict[str, ValueRange]] = field(default_factory=dict)
    """With `deep`, by dataset and field: `min`, `max`, and the counts `nan` and `inf`."""
    bad_keys: "BadKeys | None" = None
    """With `bad_keys`, what was written to that file."""

    def add(self, checked: Iterable["Checked"], strict: bool) -> None:
        """Count in the results of some files. With `strict`, their warnings are faults."""
        for file in checked:
            self.shards += 1
            self.samples += file.samples
            self.size += file.size
            self.findings += file.findings
            if strict:
                self.findings += file.warnings
            else:
                self.warnings += file.warnings

    @property
    def ok(self) -> bool:
        """Whether there is no fault. Warnings do not count."""
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        """The result as plain values, as `--json` prints it."""
        listed = {"bad_keys": self.bad_keys.to_json()} if self.bad_keys else {}
        return {
            "ok": self.ok,
            "shards": self.shards,
            "samples": self.samples,
            "bytes": self.size,
            "findings": [finding.to_json() for finding in self.findings],
            "warnings": [warning.to_json() for warning in self.warnings],
            "fields": self.fields,
            **listed,
        }

    def __str__(self) -> str:
        warnings = [f"Warning: {warning.message}" for warning in self.warnings]
        verdict = "OK" if self.ok else plural(len(self.findings), "fault")
        totals = f"{plural(self.samples, 'sample')} in {plural(self.shards, 'shard')}"
        summary = f"{verdict}: checked {totals}, {format_size(self.size)}"
        listed = [str(self.bad_keys)] if self.bad_keys else []
        return "\n".join([*warnings, *self._range_lines(), *listed, summary])

    def _range_lines(self) -> Iterator[str]:
        for path, ranges in self.fields.items():
            if len(self.fields) > 1:
                yield one_line(path)
            for name, found in ranges.items():
                yield one_line(f"  {name}: {_describe_range(found)}")


def _describe_range(found: ValueRange) -> str:
    if found["min"] is None:
        span = "no finite values"
    else:
        span = f"from {found['min']:.10g} to {found['max']:.10g}"
    return f"{span}, {found['nan']:,} NaN, {found['inf']:,} inf"
