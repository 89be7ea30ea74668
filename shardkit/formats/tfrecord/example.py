"""Finding the features in any `tf.train.Example`, whoever wrote it."""

from typing import NamedTuple

from shardkit.formats.protobuf import fields
from shardkit.formats.tfrecord.features import Kind
from shardkit.storage.reading import Buffer


class Found(NamedTuple):
    """A feature's kind, and where its values are. Runs of numbers join into one packed run."""

    kind: Kind | None
    spans: list[tuple[int, int]]

    def packed(self, data: Buffer) -> bytes:
        """All the numbers as one run, or the first string."""
        spans = self.spans[:1] if self.kind == Kind.BYTES else self.spans
        return b"".join(data[start:end] for start, end in spans)

    def length(self, data: Buffer) -> int:
        if self.kind == Kind.INT64:
            return sum(byte < 0x80 for byte in self.packed(data))
        if self.kind == Kind.FLOAT:
            return sum(end - start for start, end in self.spans) // 4
        return len(self.spans)


def find_features(data: Buffer, start: int, end: int) -> dict[str, Found]:
    """Reads only the headers, so large values in a mapped file are not touched."""
    features = {}
    for _, _, *feature_map in fields(data, start, end):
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
