"""Any WebDataset tar. Extensions are lower-cased and told apart as webdataset does it."""

import os
import re
from collections.abc import Collection, Iterator

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.limits import require_within
from shardkit.core.fields import Bytes, Field, Image, Scalar, Text
from shardkit.core.schema import KEY
from shardkit.formats.records import Record, Records, Remark
from shardkit.formats.tar.headers import NAME_BYTES
from shardkit.formats.tar.index import group_members, parse_index
from shardkit.formats.tar.members import list_members
from shardkit.formats.tar.names import INTEGER_EXTENSIONS, TEXT_EXTENSIONS
from shardkit.formats.values import HEAD_BYTES, describe_file, is_text
from shardkit.pixels import codec
from shardkit.storage import npy
from shardkit.storage.reading import File

_REWRITE = "rewrite it with `shardkit convert shards`"


class TarRecords(Records):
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
        self._keys = [name[: name.find(b".", name.rfind(b"/") + 1)] for name in first_names]
        spelt = {each: each.decode(errors="replace").lower() for each in set(extensions)}
        self._names = [spelt[each] for each in extensions]

    def _members(self, row: int) -> dict[str, tuple[int, int]]:
        numbers = range(self._firsts[row], self._firsts[row + 1])
        found = {self._names[n]: (int(self._offsets[n]), int(self._sizes[n])) for n in numbers}
        if len(found) < len(numbers):
            raise DataError("two of its extensions differ only in case; rename one")
        return found

    def read(self, file: File, row: int, names: Collection[str] | None = None) -> Record:
        wanted = {n: at for n, at in self._members(row).items() if names is None or n in names}
        return {KEY: os.fsdecode(self._keys[row])} | {n: file.read(*at) for n, at in wanted.items()}

    def describe(self, file: File, row: int) -> dict[str, Field]:
        return {name: _describe(file, name, *at) for name, at in self._members(row).items()}

    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        members = slice(self._firsts[first], self._firsts[last + 1])
        return int(self._offsets[members].min()), int((self._offsets + self._sizes)[members].max())

    def faults(self, file: File) -> Iterator[Remark]:
        if (np.diff(self._offsets) < 0).any():
            member = int(np.flatnonzero(np.diff(self._offsets) < 0)[0])
            row = int(np.searchsorted(self._firsts, member, "right")) - 1
            cause = "its members are not adjacent by key, so webdataset and DALI read half samples"
            yield Remark(cause, _REWRITE, int(self._offsets[member]), os.fsdecode(self._keys[row]))

    def traps(self, file: File) -> Iterator[Remark]:
        members = list_members(file)
        samples, _, strays = group_members(file, members)
        names = {n: members.names[n] for sample in samples for n in sample.values()}
        usual = {extension for sample in samples for extension in sample}
        is_one_image = all(len(sample.keys() & {b"jpg", b"png"}) == 1 for sample in samples)
        usual -= {b"jpg", b"png"} if is_one_image else set()
        index_it = f"give DALI the index of `shardkit index`, or {_REWRITE}"
        for numbers, cause, remedy in (
            (
                strays,
                "is no part of a sample, but wds2idx or webdataset takes it for one",
                index_it,
            ),
            (
                [n for n, name in names.items() if re.search(rb"\s", name)],
                "has whitespace, so DALI rejects the index of wds2idx",
                index_it,
            ),
            (
                [n for n, name in names.items() if len(name) > NAME_BYTES],
                f"has over {NAME_BYTES} bytes, which wds2idx and DALI can misread",
                index_it,
            ),
            (
                [n for sample in samples for e, n in sample.items() if e != e.lower()],
                "has an upper-case extension, which webdataset lower-cases and DALI does not",
                _REWRITE,
            ),
            (
                [min(sample.values()) for sample in samples if usual - sample.keys()],
                "is of a sample that lacks a member, for which DALI silently gives no bytes",
                "pass missing_component_behavior to DALI",
            ),
        ):
            if numbers:
                name = os.fsdecode(members.names[numbers[0]])
                yield Remark(
                    f"{name!r} ({len(numbers):,} like it) {cause}",
                    remedy,
                    members.offsets[numbers[0]],
                )


def _describe(file: File, name: str, offset: int, size: int) -> Field:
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
