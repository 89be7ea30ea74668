"""How each loader is set up for the workload. The peers run their own readers and decoders."""

import functools
import io
import os
import random
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image

from shardkit.core.fields import Array, Image
from shardkit.core.schema import KEY
from shardkit.datasets.dataset import Dataset
from shardkit.execution.workers import usable_cores
from shardkit.loaders import Loader
from shardkit.loaders.assembly import stack_if_alike
from shardkit.operations.bench.workload import CROP, Workload
from shardkit.transforms import RandomResizedCrop

Epoch = Callable[[], Iterable[Sequence[Any]]]
"""Runs one epoch. For each sample of each batch it gives the key, the index, or DALI's label."""

_RAW_CHUNK = 1 << 22


@dataclass(frozen=True)
class Contender:
    start: Callable[[Dataset, Workload], Epoch]
    extra: str | None = None
    formats: tuple[str, ...] = ()
    """Empty if it reads all."""
    note: str = ""
    on_gpu: bool = False


def has_gpu() -> bool:
    return os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")


def _raw_read(data: Dataset, work: Workload) -> Epoch:
    """The bytes in order and nothing else: no loader can beat it."""
    buffers, carried = threading.local(), 0.0
    spans = [(s, at) for s in data.shards for at in range(0, s.entry.size, _RAW_CHUNK)]
    opened, pool = (
        functools.lru_cache(64)(lambda n: by_path[n].open()),
        ThreadPoolExecutor(work.threads),
    )
    by_path = {shard.path: shard for shard in data.shards}

    def read(span: tuple[Any, int]) -> int:
        size = min(_RAW_CHUNK, span[0].entry.size - span[1])
        buffer = vars(buffers).get("buffer")
        buffers.buffer = buffer = np.empty(_RAW_CHUNK, np.uint8) if buffer is None else buffer
        opened(span[0].path).read_into(span[1], buffer[:size])
        return int(size)

    def epoch() -> Iterator[Sequence[Any]]:
        nonlocal carried
        for first in range(0, len(spans), at_once := 4 * work.threads):
            size = sum(pool.map(read, spans[first : first + at_once]))
            samples, carried = divmod(carried + size * len(data) / data.size, 1)
            yield [None] * int(samples)

    return epoch


def _ours(make: Any, data: Dataset, work: Workload, **options: Any) -> Epoch:
    transforms = {name: [RandomResizedCrop(CROP)] for name in work.cropped}
    settings = {"transforms": transforms, "threads": work.threads, "last_batch": "partial"}
    loader = make(data, work.batch_size, **settings, **options)
    return lambda: (batch[KEY] for batch in loader)


def _our_torch(data: Dataset, work: Workload, device: str = "cpu") -> Epoch:
    from shardkit.loaders.torch import TorchLoader

    return _ours(TorchLoader, data, work, device=device)


def _our_dali(data: Dataset, work: Workload, device: str = "cpu") -> Epoch:
    from shardkit.loaders.dali import DaliLoader

    return _ours(DaliLoader, data, work, device=device)


def _images(data: Dataset) -> list[str]:
    return [name for name, field in data.schema.items() if isinstance(field, Image)]


def _dali(data: Dataset, work: Workload, decoder: str = "cpu") -> Epoch:
    from nvidia.dali import Pipeline, fn

    from shardkit.loaders.dali import reader_nodes

    pipeline = Pipeline(work.batch_size, work.threads, device_id=None if decoder == "cpu" else 0)
    with pipeline:
        buffer = _shuffle_buffer(data)
        nodes = reader_nodes(data, random_shuffle=True, initial_fill=buffer, pad_last_batch=False)
        for name in _images(data):
            if name in work.cropped:
                nodes[name] = fn.resize(
                    fn.decoders.image_random_crop(nodes[name], device=decoder), size=(CROP, CROP)
                )
            else:
                nodes[name] = fn.decoders.image(nodes[name], device=decoder)
        pipeline.set_outputs(*nodes.values())

    def one_batch() -> Iterator[Sequence[Any]]:  # Its readers never end.
        first = pipeline.run()[0]
        yield (
            [sample.source_info().encode() or None for sample in first]
            if work.cold
            else range(len(first))
        )

    return one_batch


def _ffcv(data: Dataset, work: Workload) -> Epoch:
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder

    from shardkit.loaders.ffcv import ChunkedLoader

    pipelines = {name: [RandomResizedCropRGBImageDecoder((CROP, CROP))] for name in work.cropped}
    if len(data.shards) == 1:
        return _plain_ffcv(data, work, pipelines)
    loader = ChunkedLoader(
        data,
        work.batch_size,
        pipelines=pipelines,
        threads=work.threads,
        shuffle=True,
        last_batch="partial",
    )
    return lambda: (batch[KEY] for batch in loader)


def _plain_ffcv(data: Dataset, work: Workload, pipelines: dict[str, Any]) -> Epoch:
    import ffcv

    names = data.shards[0].layout.names
    pipelines = {KEY: None} | {names[name]: pipeline for name, pipeline in pipelines.items()}
    options = {"order": ffcv.loader.OrderOption.RANDOM, "drop_last": False, "pipelines": pipelines}
    loader = ffcv.Loader(
        str(data.shards[0].path), work.batch_size, min(work.threads, usable_cores()), **options
    )

    def epoch() -> Iterator[Sequence[Any]]:
        order = loader.next_traversal_order() if work.cold else None
        for number, batch in enumerate(loader):
            yield (
                batch[0]
                if order is None
                else order[number * work.batch_size :][: len(batch[0])].tolist()
            )

    return epoch


def _tensorflow(data: Dataset, work: Workload) -> Epoch:
    import tensorflow as tf

    from shardkit.loaders.tensorflow import tf_dataset

    def decode(name: str, file: Any) -> Any:
        if name not in work.cropped:
            return tf.io.decode_jpeg(file, 3)
        all_jpeg = data.stats[name]["jpegs"] == len(data)
        pixels = None if all_jpeg else tf.io.decode_jpeg(file, 3)
        shape = tf.io.extract_jpeg_shape(file) if all_jpeg else tf.shape(pixels)
        start, size, _ = tf.image.sample_distorted_bounding_box(
            shape,
            tf.zeros([1, 0, 4]),
            min_object_covered=0,
            area_range=(0.08, 1),
            use_image_if_no_bounding_boxes=True,
        )
        if all_jpeg:
            crop = tf.io.decode_and_crop_jpeg(file, tf.concat([start[:2], size[:2]], 0), 3)
        else:
            crop = tf.ensure_shape(tf.slice(pixels, start, size), (None, None, 3))
        return tf.image.resize(crop, (CROP, CROP))

    def decode_all(sample: dict[str, Any]) -> dict[str, Any]:
        return sample | {name: decode(name, sample[name]) for name in _images(data)}

    samples = tf_dataset(data, shuffle_buffer=_shuffle_buffer(data), decode_images=False)
    samples = samples.map(decode_all, work.threads)
    ragged = any(isinstance(field, Array) and not field.dense for field in data.schema.values())
    batches = (samples.padded_batch if ragged else samples.batch)(work.batch_size).prefetch(2)
    return lambda: (
        list(map(bytes.decode, b[KEY].numpy())) if work.cold else b[KEY].numpy() for b in batches
    )


def pillow_decode(images: list[str], cropped: list[str], sample: dict[str, Any]) -> dict[str, Any]:
    """Decode a sample's images, and give those in `cropped` a random resized crop."""
    for name in images:
        image = PIL.Image.open(io.BytesIO(sample[name])).convert("RGB")
        if name in cropped:
            image = image.resize(
                (CROP, CROP), PIL.Image.Resampling.BILINEAR, _random_box(*image.size)
            )
        sample[name] = np.asarray(image)
    return sample


def _random_box(width: int, height: int) -> tuple[float, float, float, float]:
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = (area * ratio) ** 0.5, (area / ratio) ** 0.5
        if across <= width and down <= height:
            left, top = random.uniform(0, width - across), random.uniform(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def _collate(samples: list[dict[str, Any]]) -> dict[str, Any]:
    from shardkit.loaders.torch import to_tensors

    return {name: to_tensors(stack_if_alike([s[name] for s in samples])) for name in samples[0]}


def _webdataset(data: Dataset, work: Workload) -> Epoch:
    import webdataset
    from torch.utils.data import DataLoader

    from shardkit.loaders.webdataset import webdataset_pipeline

    samples = webdataset_pipeline(data, shuffle_buffer=_shuffle_buffer(data), decode_images=False)
    samples.append(webdataset.map(functools.partial(pillow_decode, _images(data), work.cropped)))
    loader = DataLoader(
        samples,
        work.batch_size,
        num_workers=work.threads,
        collate_fn=_collate,
        persistent_workers=True,
    )
    return lambda: (batch[KEY] for batch in loader)


def _shuffle_buffer(data: Dataset) -> int:
    """The usual 1,000 samples, or what fits in a gigabyte."""
    return max(2, min(1000, 10**9 * len(data) // data.size))


CONTENDERS = {
    "shardkit": Contender(functools.partial(_ours, Loader)),
    "shardkit-fast": Contender(
        functools.partial(_ours, Loader, fast=True), note="large JPEGs are scaled as they decode"
    ),
    "shardkit-processes": Contender(functools.partial(_ours, Loader, processes=True)),
    "shardkit-torch": Contender(_our_torch, "torch"),
    "shardkit-dali": Contender(_our_dali, "dali", note="on the CPU"),
    "dali": Contender(_dali, "dali", ("tar", "tfrecord"), "on the CPU; buffer shuffle"),
    "ffcv": Contender(
        _ffcv, "ffcv", ("beton",), "fast DCT, area resize; ChunkedLoader for several files"
    ),
    "tensorflow": Contender(
        _tensorflow, "tensorflow", ("tfrecord",), "fast DCT, no antialiasing; buffer shuffle"
    ),
    "webdataset": Contender(_webdataset, "webdataset", ("tar",), "Pillow; buffer shuffle"),
    "shardkit-dali-gpu": Contender(functools.partial(_our_dali, device="gpu"), "dali", on_gpu=True),
    "shardkit-torch-gpu": Contender(
        functools.partial(_our_torch, device="cuda"), "torch", on_gpu=True
    ),
    "dali-gpu": Contender(
        functools.partial(_dali, decoder="mixed"),
        "dali",
        ("tar", "tfrecord"),
        "buffer shuffle",
        True,
    ),
    "raw-read": Contender(_raw_read, note="the ceiling: bytes in order, not decoded"),
}
