"""Writing and indexing image shards: with shardkit, and as each peer's manual shows."""

import functools
import importlib
import math
import multiprocessing
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import PIL.Image

from shardkit.operations.convert import convert
from shardkit.operations.index import index
from shardkit.sources.images import ImageFolder

Labelled = Sequence[tuple[str, int]]

_PEER_MODULES = {"tar": "webdataset", "tfrecord": "tensorflow", "beton": "ffcv"}


def labelled(folder: Path) -> Labelled:
    """The images in numbered class folders, each with its number."""
    return sorted(
        (file.path, int(each.name)) for each in os.scandir(folder) for file in os.scandir(each)
    )


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _webdataset_shard(target: str, images: Labelled) -> None:
    import webdataset

    with webdataset.TarWriter(target) as writer:
        for path, label in images:
            writer.write({"__key__": os.path.basename(path)[:-4], "jpg": _read(path), "cls": label})


def _tensorflow_shard(target: str, images: Labelled) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(target) as writer:
        for path, label in images:
            example = tf.train.Example()
            features = example.features.feature
            features["image/encoded"].bytes_list.value.append(_read(path))
            features["image/class/label"].int64_list.value.append(label)
            writer.write(example.SerializeToString())


class _Decoded:
    def __init__(self, images: Labelled) -> None:
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, number: int) -> tuple[Any, int]:
        path, label = self._images[number]
        return PIL.Image.open(path).convert("RGB"), label


def _peer_shards(inputs: Path, output: Path, format: str, workers: int) -> int:
    images = labelled(inputs)
    if format == "beton":
        from ffcv import DatasetWriter, fields

        kinds = {"image": fields.RGBImageField("jpg", jpeg_quality=95), "label": fields.IntField()}
        writer = DatasetWriter(str(output / "0.beton"), kinds, num_workers=workers)
        writer.from_indexed_dataset(_Decoded(images))
        return len(images)
    shards = 2 * workers
    parts = [(str(output / f"{n}.{format}"), images[n::shards]) for n in range(shards)]
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        pool.starmap(_webdataset_shard if format == "tar" else _tensorflow_shard, parts)
    return len(images)


def _peer_indexes(output: Path, format: str) -> None:
    """Index the shards with DALI's script, file after file, as its manual has it."""
    name = "wds2idx" if format == "tar" else "tfrecord2idx"
    tool = shutil.which(
        name, path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    )
    options = [] if format == "tar" else ["-S"]  # Or its time would go into importing TensorFlow.
    for shard in output.glob(f"*.{format}"):
        subprocess.run(
            [sys.executable, *options, tool or name, shard, f"{shard}.idx"],
            check=True,
            capture_output=True,
        )


def _indexed_peer_shards(inputs: Path, output: Path, format: str, workers: int) -> int:
    count = _peer_shards(inputs, output, format, workers)
    if format != "beton":
        _peer_indexes(output, format)
    return count


def _our_shards(inputs: Path, output: Path, format: str, workers: int, count: int) -> int:
    per_shard = math.ceil(count / (2 * workers))
    result = convert(ImageFolder(inputs), output, format, shard_samples=per_shard, workers=workers)
    return int(result.to_json()["samples"])


def prepared(name: str, settings: dict[str, Any]) -> Callable[[], int]:
    """The action to time, with its imports done. It returns the number of samples."""
    folder, format, workers = Path(settings["folder"]), settings["format"], settings["threads"]
    inputs, output = folder / settings["inputs"], folder / "written"
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    count = len(labelled(inputs))
    if name == "shardkit":
        return functools.partial(_our_shards, inputs, output, format, workers, count)
    if name not in ("shardkit index", "wds2idx", "tfrecord2idx"):
        importlib.import_module(_PEER_MODULES[format])
        return functools.partial(_indexed_peer_shards, inputs, output, format, workers)

    if format == "tar":  # webdataset's own, since they have twice the headers of ours.
        _peer_shards(inputs, output, format, workers)
    else:
        for shard in (folder / f"{settings['inputs']}.{format}").glob(f"*.{format}"):
            shutil.copy(shard, output)

    def index_all() -> int:
        if name == "shardkit index":
            return sum(file.samples for file in index(output, workers=workers).files)
        _peer_indexes(output, format)
        return count

    return index_all
