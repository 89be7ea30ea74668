"""The entries of a `tf.train.Example`: encoding them, and finding them whoever wrote them."""

import functools
from collections.abc import Callable, Iterable, Sized
from typing import NamedTuple

from shardkit.base.errors import DataError
from shardkit.formats.protobuf import DELIMITED, fields, wrap
from shardkit.formats.tfrecord.features import Kind

_CONTINUATION_BYTES = bytes(range(0x80, 0x100))  # A varint has exactly one other byte, its last.
_KINDS = {kind.value: kind for kind in Kind}


class Found(NamedTuple):
    """A feature's kind, and where its values are. Runs of numbers join into one packed run."""

    kind: Kind | None
    spans: list[tuple[int, int]]

    def packed(self, data: bytes) -> bytes:
        """All the numbers as one run, or the first string."""
        spans = self.spans[:1] if self.kind == Kind.BYTES else self.spans
        return b"".join(data[start:end] for start, end in spans)

    def length(self, data: bytes) -> int:
        """How many numbers or strings the feature holds."""
        if self.kind == Kind.INT64:
            return len(self.packed(data).translate(None, _CONTINUATION_BYTES))
        if self.kind == Kind.FLOAT:
            return sum(end - start for start, end in self.spans) // 4
        return len(self.spans)


def find_features(data: bytes, start: int, end: int) -> dict[str, Found]:
    """The features of the Example in `data[start:end]`. Raises DataError if it is not one."""
    features = {}
    for number, wire_type, map_start, map_end in fields(data, start, end):
        if (number, wire_type) != (1, DELIMITED):
            raise DataError("it has other parts than features, as a SequenceExample has")
        for _, _, entry_start, entry_end in fields(data, map_start, map_end):
            name, found = _parse_entry(data, entry_start, entry_end)
            features[name] = found
    return features


def _parse_entry(data: bytes, start: int, end: int) -> tuple[str, Found]:
    """One entry of the feature map: field 1 is the name, and the other holds a list."""
    name, found = "", Found(None, [])
    for number, _, part_start, part_end in fields(data, start, end):
        if number == 1:
            name = data[part_start:part_end].decode(errors="replace")
            continue
        for kind, _, list_start, list_end in fields(data, part_start, part_end):
            spans = [(begin, stop) for _, _, begin, stop in fields(data, list_start, list_end)]
            found = Found(_KINDS.get(kind), spans)
    return name, found


def entry_header(name: str, kind: Kind, size: int) -> bytes:
    """All that precedes a value of `size` bytes in its entry of the feature map."""
    # From the inside out: the value, its list, the Feature, then the entry with its name.
    header = wrap(1, size)
    for number in (kind, 2):
        header = wrap(number, len(header) + size) + header
    key = name.encode()
    header = wrap(1, len(key)) + key + header
    return wrap(1, len(header) + size) + header


@functools.lru_cache(maxsize=1 << 10)
def _header_maker(name: str, kind: Kind) -> Callable[[int], bytes]:
    """`entry_header` by size alone, which is the quickest kind of key for a cache."""
    return functools.lru_cache(1 << 14)(functools.partial(entry_header, name, kind))


def entry_headers(name: str, kind: Kind, values: Iterable[Sized]) -> list[bytes]:
    """The `entry_header` of each value."""
    return list(map(_header_maker(name, kind), map(len, values)))


def entry(name: str, kind: Kind, value: bytes) -> bytes:
    """A whole entry of the feature map. `value` is one string, or a packed run of numbers."""
    return _header_maker(name, kind)(len(value)) + value
