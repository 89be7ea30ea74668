"""Features that ImageNet and detection pipelines expect. They repeat what the fields hold."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shardkit.core.fields import BOX_DIMS, Array, Image
from shardkit.core.schema import FILE_NAME, KEY, Columns
from shardkit.formats.base import Layout, encode_text, encode_texts, is_class_label
from shardkit.formats.protobuf import encode_varint
from shardkit.formats.tfrecord.example import entry, entry_headers
from shardkit.formats.tfrecord.features import Kind
from shardkit.pixels import codec

_FILE_NAME = "image/filename"
_SIDES = ("xmin", "ymin", "xmax", "ymax")


class Conventions:
    """Makes the encoded entries that follow each record's own."""

    def __init__(self, layout: Layout) -> None:
        schema, self._taken = layout.schema, set(layout.names.values())
        self._applies = isinstance(schema.get("image"), Image)
        self._has_label = "label" in schema and is_class_label(schema, "label")
        boxes, labels = schema.get("boxes"), schema.get("labels")
        self._has_boxes = isinstance(boxes, Array) and boxes.dims == BOX_DIMS
        self._has_labels = isinstance(labels, Array) and labels.dtype.kind in "iu"
        self._classes = _class_names(layout.attrs)
        self._of_picture = functools.lru_cache(1 << 12)(self._picture_entries)
        self._of_class = functools.cache(self._class_entries)

    def parts(self, columns: Columns) -> list[list[bytes]]:
        """Lists that each hold one piece of every record."""
        if not self._applies:
            return []
        sizes = codec.sizes_of(columns["image"]).T.tolist()
        parts = [list(map(self._of_picture, *sizes, codec.are_jpegs(columns["image"])))]
        if _FILE_NAME not in self._taken:
            names = columns.get(FILE_NAME) or [key.rpartition("/")[2] for key in columns[KEY]]
            encoded = encode_texts(names)
            parts += entry_headers(_FILE_NAME, Kind.BYTES, encoded), encoded
        if self._has_label and self._classes:
            parts.append(list(map(self._of_class, columns["label"].tolist())))
        if self._has_boxes:
            rows = enumerate(zip(*sizes, strict=True))
            parts.append([b"".join(self._objects(columns, row, size)) for row, size in rows])
        return parts

    def _entry(self, name: str, kind: Kind, value: bytes) -> bytes:
        return b"" if name in self._taken else entry(name, kind, value)

    def _picture_entries(self, height: int, width: int, is_jpeg: bool) -> bytes:
        numbers = {"height": height, "width": width, "channels": 3}
        texts = {"format": b"JPEG" if is_jpeg else b"PNG", "colorspace": b"RGB"}
        return b"".join(
            [self._entry(f"image/{n}", Kind.INT64, encode_varint(v)) for n, v in numbers.items()]
            + [self._entry(f"image/{n}", Kind.BYTES, v) for n, v in texts.items()]
        )

    def _class_entries(self, label: int) -> bytes:
        name = self._classes.get(label, b"")
        return b"".join(
            self._entry(f"image/class/{n}", Kind.BYTES, name) for n in ("text", "synset")
        )

    def _objects(self, columns: Columns, row: int, size: tuple[int, ...]) -> Iterator[bytes]:
        boxes = (columns["boxes"][row] / np.tile(size[::-1], 2)).astype(np.float32)
        yield self._entry("image/object/bbox", Kind.FLOAT, boxes.tobytes())
        for side, values in zip(_SIDES, boxes.T, strict=True):
            yield self._entry(f"image/object/bbox/{side}", Kind.FLOAT, values.tobytes())
        if self._has_labels:
            packed = b"".join(map(encode_varint, columns["labels"][row].ravel().tolist()))
            yield self._entry("image/object/class/label", Kind.INT64, packed)


def _class_names(attrs: Mapping[str, Any]) -> dict[int, bytes]:
    names = attrs.get("classes")
    names = names if isinstance(names, list | tuple) else ()
    return {n: encode_text(str(name)) for n, name in enumerate(names, attrs.get("first_label", 0))}
