"""Any WebDataset tar. Extensions are lower-cased and told apart as webdataset does it."""

import os
import re
from collections.abc import Collection, Iterator

import numpy as np
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.limits import require_within
from shardkit.base.messages import quoted
from shardkit.base.units import plural
from shardkit.core.fields import Bytes, Field, Image, Scalar, Text
from shardkit.core.schema import KEY
from shardkit.formats.records import Record, Records, Remark
from shardkit.formats.tar.claims import claimed_sizes
from shardkit.formats.tar.dotted import merged_members
from shardkit.formats.tar.headers import NAME_BYTES
from shardkit.formats.tar.index import group_members, parse_index
from shardkit.formats.tar.members import Members, list_members
from shardkit.formats.tar.names import INTEGER_EXTENSIONS, TEXT_EXTENSIONS
from shardkit.formats.values import HEAD_BYTES, describe_file, is_text
from shardkit.pixels import codec
from shardkit.storage import npy
from shardkit.storage.inflating import Peek
from shardkit.storage.reading import File

DOTTED_NAMES = "dotted names"
"""The topic of the note on samples that may be several."""

_REWRITE = "rewrite it with `shardkit convert shards`"
_ALTERNATIVES = {b"jpg", b"png"}  # DALI can read either as one output.


class TarRecords(Records):
    """The samples of a tar, each a member's content by its lower-cased extension."""

    numbers_are_text = True

    def __init__(self, file: File, index: bytes) -> None:
        extensions, self._offsets, self._sizes, names, firsts = parse_index(file, index)
        require_within("sample_bytes", int(self._sizes.max(initial=0)), f"{file.path}, a member")
        self.count, self._firsts = len(firsts), np.append(firsts, len(names))
        first_names = [names[member] for member in firsts.tolist()]
        if any(b"%" in name for name in first_names):  # The index had to escape whitespace.
            members = list_members(file)
            true_names = dict(zip(members.offsets, members.names, strict=True))
            first_names = [true_names.get(offset, b"") for offset in self._offsets[firsts].tolist()]
        # A key ends at the first dot after the last slash.
        self._keys = [name[: name.find(b".", name.rfind(b"/") + 1)] for name in first_names]
        lowered = {each: each.decode(errors="replace").lower() for each in set(extensions)}
        self._names = [lowered[each] for each in extensions]

    @staticmethod
    @override
    def claimed_sizes(peek: Peek) -> Iterator[int]:
        return claimed_sizes(peek)

    def _members(self, row: int) -> dict[str, tuple[int, int]]:
        """The offset and size of each of a sample's members, by extension."""
        numbers = range(self._firsts[row], self._firsts[row + 1])
        found = {self._names[n]: (int(self._offsets[n]), int(self._sizes[n])) for n in numbers}
        if len(found) < len(numbers):
            raise DataError("two of its extensions differ only in case; rename one")
        return found

    @override
    def read(self, file: File, row: int, names: Collection[str] | None = None) -> Record:
        record: Record = {KEY: os.fsdecode(self._keys[row])}
        for name, (offset, size) in self._members(row).items():
            if names is None or name in names:
                record[name] = file.read(offset, size)
        return record

    @override
    def describe(self, file: File, row: int) -> dict[str, Field]:
        members = self._members(row)
        return {name: _describe(file, name, *extent) for name, extent in members.items()}

    @override
    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        members = slice(self._firsts[first], self._firsts[last + 1])
        offsets, sizes = self._offsets[members], self._sizes[members]
        return int(offsets.min()), int((offsets + sizes).max())

    def _row_of(self, member: int) -> int:
        return int(np.searchsorted(self._firsts, member, "right")) - 1

    def _merged_by_dots(self) -> Remark | None:
        """A remark on the samples that dots in their names have probably made of several."""
        pairs = list(merged_members(self._names, self._firsts.tolist()))
        if not pairs:
            return None
        first, second = pairs[0]
        key = os.fsdecode(self._keys[self._row_of(first)])
        names = " and ".join(quoted(f"{key}.{self._names[n]}") for n in (first, second))
        return Remark(
            f"a key ends at the first dot, so {names} are fields of one sample "
            f"({plural(len(pairs), 'sample')} like it)",
            "if they are separate samples, write the tar again with _ in place of those dots",
            int(self._offsets[first]),
        )

    @override
    def notes(self, file: File) -> dict[str, str]:
        merged = self._merged_by_dots()
        return {DOTTED_NAMES: f"{merged.cause}; {merged.remedy}"} if merged else {}

    @override
    def faults(self, file: File) -> Iterator[Remark]:
        out_of_order = np.flatnonzero(np.diff(self._offsets) < 0)
        if len(out_of_order):
            member = int(out_of_order[0])
            row = self._row_of(member)
            cause = "its members are not adjacent by key, so webdataset and DALI read half samples"
            yield Remark(cause, _REWRITE, int(self._offsets[member]), os.fsdecode(self._keys[row]))

    @override
    def traps(self, file: File) -> Iterator[Remark]:
        if not self.count:
            yield Remark("it holds no samples, and DALI refuses such a tar", "leave it out")
            return
        merged = self._merged_by_dots()
        if merged:
            yield merged
        members = list_members(file)
        for numbers, cause, remedy in _members_by_trap(file, members):
            if numbers:
                name, offset = os.fsdecode(members.names[numbers[0]]), members.offsets[numbers[0]]
                yield Remark(f"{quoted(name)} ({len(numbers):,} like it) {cause}", remedy, offset)


def _members_by_trap(file: File, members: Members) -> Iterator[tuple[list[int], str, str]]:
    """For each way in which other readers go wrong: the members affected, the cause, the remedy."""
    samples, _, strays = group_members(file, members)
    extensions = {number: extension for sample in samples for extension, number in sample.items()}
    index_it = f"give DALI the index of `shardkit index`, or {_REWRITE}"

    yield strays, "is no part of a sample, but wds2idx or webdataset takes it for one", index_it

    spaced = [number for number in extensions if re.search(rb"\s", members.names[number])]
    yield spaced, "has whitespace, so DALI rejects the index of wds2idx", index_it

    too_long = [number for number in extensions if len(members.names[number]) > NAME_BYTES]
    yield too_long, f"has over {NAME_BYTES} bytes, which wds2idx and DALI can misread", index_it

    upper = [number for number, extension in extensions.items() if extension != extension.lower()]
    cause = "has an upper-case extension, which webdataset lower-cases and DALI does not"
    yield upper, cause, _REWRITE

    expected = set(extensions.values())
    if all(len(sample.keys() & _ALTERNATIVES) == 1 for sample in samples):
        expected -= _ALTERNATIVES
    incomplete = [min(sample.values()) for sample in samples if expected - sample.keys()]
    cause = "is of a sample that lacks a member, for which DALI silently gives no bytes"
    yield incomplete, cause, "pass missing_component_behavior to DALI"


def _describe(file: File, name: str, offset: int, size: int) -> Field:
    """The field that a member suggests, by its extension and as little of it as need be read."""
    last = name.rpartition(".")[2]
    if last in ("jpg", "jpeg"):
        return Image()
    if last in (*codec.EXTENSIONS, "npy"):
        head = file.read(offset, min(size, HEAD_BYTES))
        if last == "npy" and not head.startswith(npy.MAGIC):
            raise DataError(f"its {name} member is not a .npy file")
        return describe_file(name, head, lambda: file.read(offset, size))
    if last in (*INTEGER_EXTENSIONS, *TEXT_EXTENSIONS):
        content = file.read(offset, size)
        if last in INTEGER_EXTENSIONS and re.fullmatch(rb"\s*[-+]?\d{1,18}\s*", content):
            return Scalar("int64")
        return Text() if is_text(content) else Bytes()
    return Bytes()
