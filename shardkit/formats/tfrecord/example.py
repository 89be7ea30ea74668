"""The entries of a `tf.train.Example`: encoding them, and finding them whoever wrote them."""

import functools
from collections.abc import Callable, Iterable, Sized
from typing import NamedTuple

from shardkit.base.errors import DataError
from shardkit.formats.protobuf import DELIMITED, fields, wrap
from shardkit.formats.tfrecord.features import Kind


class Found(NamedTuple):
    """A feature's kind, and where its values are. Runs of numbers join into one packed run."""

    kind: Kind | None
    spans: list[tuple[int, int]]

    def packed(self, data: bytes) -> bytes:
        """All the numbers as one run, or the first string."""
        spans = self.spans[:1] if self.kind == Kind.BYTES else self.spans
        return b"".join(data[start:end] for start, end in spans)

    def length(self, data: bytes) -> int:
        if self.kind == Kind.INT64:
            return sum(byte < 0x80 for byte in self.packed(data))
        if self.kind == Kind.FLOAT:
            return sum(end - start for start, end in self.spans) // 4
        return len(self.spans)


def find_features(data: bytes, start: int, end: int) -> dict[str, Found]:
    features = {}
    for part, wire_type, *feature_map in fields(data, start, end):
        if (part, wire_type) != (1, DELIMITED):
            raise DataError("it has other parts than features, as a SequenceExample has")
        for _, _, *entry in fields(data, *feature_map):
            name, found = "", Found(None, [])
            for number, _, begin, stop in fields(data, *entry):
                if number == 1:
                    name = data[begin:stop].decode(errors="replace")
                    continue
                for kind, _, *values in fields(data, begin, stop):
                    spans = [(a, b) for _, _, a, b in fields(data, *values)]
                    found = Found(Kind(kind) if kind in tuple(Kind) else None, spans)
            features[name] = found
    return features


def entry_header(name: str, kind: Kind, size: int) -> bytes:
    """All that precedes a value of `size` bytes in its entry of the feature map."""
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
    return _header_maker(name, kind)(len(value)) + value
