"""Features that ImageNet and detection pipelines expect. They repeat what the fields hold."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shardkit.core.fields import BOX_DIMS, Array, Image
from shardkit.core.schema import Columns, as_array, as_list, file_names_of
from shardkit.formats.base import Layout, encode_text, encode_texts, is_class_label
from shardkit.formats.protobuf import encode_varint
from shardkit.formats.tfrecord.example import entry, entry_headers
from shardkit.formats.tfrecord.features import Kind
from shardkit.pixels import codec

_FILE_NAME = "image/filename"
_SIDES = ("xmin", "ymin", "xmax", "ymax")


class Conventions:
    """The maker of the conventional features that follow each record's own.

    A feature whose name a field has taken is left out.
    """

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
        """The features of some samples, as lists that each hold one piece of every record."""
        if not self._applies:
            return []
        images = as_list(columns["image"])
        heights, widths = codec.sizes_of(images).T.tolist()
        parts = [list(map(self._of_picture, heights, widths, codec.are_jpegs(images)))]
        if _FILE_NAME not in self._taken:
            encoded = encode_texts(file_names_of(columns))
            parts += entry_headers(_FILE_NAME, Kind.BYTES, encoded), encoded
        if self._has_label and self._classes:
            parts.append(list(map(self._of_class, as_array(columns["label"]).tolist())))
        if self._has_boxes:
            rows = enumerate(zip(heights, widths, strict=True))
            parts.append([b"".join(self._objects(columns, row, size)) for row, size in rows])
        return parts

    def _entry(self, name: str, kind: Kind, value: bytes) -> bytes:
        return b"" if name in self._taken else entry(name, kind, value)

    def _picture_entries(self, height: int, width: int, is_jpeg: bool) -> bytes:
        entries = [
            self._entry("image/height", Kind.INT64, encode_varint(height)),
            self._entry("image/width", Kind.INT64, encode_varint(width)),
            self._entry("image/channels", Kind.INT64, encode_varint(3)),
            self._entry("image/format", Kind.BYTES, b"JPEG" if is_jpeg else b"PNG"),
            self._entry("image/colorspace", Kind.BYTES, b"RGB"),
        ]
        return b"".join(entries)

    def _class_entries(self, label: int) -> bytes:
        name = self._classes.get(label, b"")
        text = self._entry("image/class/text", Kind.BYTES, name)
        synset = self._entry("image/class/synset", Kind.BYTES, name)
        return text + synset

    def _objects(self, columns: Columns, row: int, size: tuple[int, int]) -> Iterator[bytes]:
        """The entries of one sample's boxes, as fractions of the image, and of their labels."""
        height, width = size
        scale = np.array([width, height, width, height])
        boxes = (columns["boxes"][row] / scale).astype(np.float32)
        yield self._entry("image/object/bbox", Kind.FLOAT, boxes.tobytes())
        for side, values in zip(_SIDES, boxes.T, strict=True):
            yield self._entry(f"image/object/bbox/{side}", Kind.FLOAT, values.tobytes())
        if self._has_labels:
            packed = b"".join(map(encode_varint, columns["labels"][row].ravel().tolist()))
            yield self._entry("image/object/class/label", Kind.INT64, packed)


def _class_names(attrs: Mapping[str, Any]) -> dict[int, bytes]:
    names = attrs.get("classes")
    first_label = attrs.get("first_label", 0)
    if not isinstance(names, list | tuple):
        return {}
    return {label: encode_text(str(name)) for label, name in enumerate(names, first_label)}
