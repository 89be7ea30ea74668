"""DALI's Caffe reader, which on its own scrambles raw pixels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nvidia.dali import fn

from shardkit.errors import DataError
from shardkit.extras import needs
from shardkit.formats import protobuf

_CHANNELS, _HEIGHT, _WIDTH, _DATA, _LABEL, _ENCODED = 1, 2, 3, 4, 5, 7


def caffe_nodes(folders: Sequence[Path], options: dict[str, Any]) -> dict[str, Any]:
    """`image` is encoded bytes, or (H, W, C) RGB if the database holds raw pixels of one size."""
    datum = _first_datum(folders[0])
    if not datum.get(_DATA):
        raise DataError(f"{folders[0]} does not hold Caffe Datums with image bytes")
    has_label = _LABEL in datum
    outputs = fn.readers.caffe(path=list(map(str, folders)), label_available=has_label, **options)
    image, *labels = outputs if has_label else [outputs]
    shape = [datum.get(axis, 0) for axis in (_CHANNELS, _HEIGHT, _WIDTH)]
    if not datum.get(_ENCODED) and shape[0] * shape[1] * shape[2] == datum[_DATA]:
        image = fn.transpose(fn.reshape(image, shape=shape, layout="CHW"), perm=[1, 2, 0])
        image = image[:, :, ::-1] if shape[0] == 3 else image  # Caffe stores BGR.
    return {"image": image} | ({"label": labels[0][0]} if has_label else {})


def _first_datum(folder: Path) -> dict[int, int]:
    """By field number: the value of each number, and the length of everything else."""
    with needs("lmdb"):
        import lmdb
    with lmdb.open(str(folder), readonly=True, lock=False) as database, database.begin() as read:
        value: bytes = next(iter(read.cursor()), (b"", b""))[1]
    return {
        number: protobuf.decode_varint(value[start:end]) if kind == protobuf.VARINT else end - start
        for number, kind, start, end in protobuf.fields(value, 0, len(value))
    }
