"""DALI's Caffe reader, which on its own scrambles raw pixels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nvidia.dali import fn

from shardkit.base.errors import DataError
from shardkit.formats.caffe import LMDB
from shardkit.storage.reading import OpenFile


def caffe_nodes(files: Sequence[Path], options: dict[str, Any]) -> dict[str, Any]:
    """Nodes for `image`, and for `label` if the records have one.

    `image` is encoded bytes, or (H, W, C) RGB if the database holds raw pixels of one size.
    """
    first_file = OpenFile(files[0])
    records = LMDB.records(first_file, b"")
    first = records.read(first_file, 0) if records.count else {}
    if "image" not in first:
        raise DataError(f"{files[0]} does not hold Caffe Datums with image bytes")
    has_label = "label" in first
    folders = [str(file.parent) for file in files]
    outputs = fn.readers.caffe(path=folders, label_available=has_label, **options)
    image = outputs[0] if has_label else outputs
    if not isinstance(first["image"], bytes):
        height, width, channels = first["image"].shape
        planes = fn.reshape(image, shape=[channels, height, width], layout="CHW")
        image = fn.transpose(planes, perm=[1, 2, 0])
        if channels == 3:
            image = image[:, :, ::-1]  # Caffe stores BGR.
    if not has_label:
        return {"image": image}
    return {"image": image, "label": outputs[1][0]}
