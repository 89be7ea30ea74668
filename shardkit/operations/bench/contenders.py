"""How each loader is set up for the workload. The peers run their own readers and decoders."""

import functools
import io
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image

from shardkit.dataset import Dataset
from shardkit.fields import Array, Image
from shardkit.loaders import Loader
from shardkit.loaders.assembly import stack_if_alike
from shardkit.operations.bench.workload import CROP, Workload
from shardkit.schema import KEY, VALID
from shardkit.transforms import RandomResizedCrop

Epoch = Callable[[], Iterable[int]]
"""Runs one epoch, and gives the number of samples in each batch."""


@dataclass(frozen=True)
class Contender:
    start: Callable[[Dataset, Workload], Epoch]
    extra: str | None = None
    formats: tuple[str, ...] = ()
    """Empty if it reads all."""
    note: str = ""


def _ours(make: Any, data: Dataset, work: Workload, **options: Any) -> Epoch:
    transforms = {name: [RandomResizedCrop(CROP)] for name in work.cropped}
    settings = {"transforms": transforms, "threads": work.threads, "last_batch": "partial"}
    loader = make(data, work.batch_size, **settings, **options)
    return lambda: (len(batch[VALID]) for batch in loader)


def _our_torch(data: Dataset, work: Workload) -> Epoch:
    from shardkit.loaders.torch import TorchLoader

    return _ours(TorchLoader, data, work)


def _our_dali(data: Dataset, work: Workload) -> Epoch:
    from shardkit.loaders.dali import DaliLoader

    return _ours(DaliLoader, data, work, device="cpu")


def _images(data: Dataset) -> list[str]:
    return [name for name, field in data.schema.items() if isinstance(field, Image)]


def _dali(data: Dataset, work: Workload) -> Epoch:
    from nvidia.dali import Pipeline, fn

    from shardkit.loaders.dali import reader_nodes

    pipeline = Pipeline(work.batch_size, work.threads, device_id=None)
    with pipeline:
        buffer = _shuffle_buffer(data)
        nodes = reader_nodes(data, random_shuffle=True, initial_fill=buffer, pad_last_batch=False)
        for name in _images(data):
            if name in work.cropped:
                nodes[name] = fn.resize(
                    fn.decoders.image_random_crop(nodes[name]), size=(CROP, CROP)
                )
            else:
                nodes[name] = fn.decoders.image(nodes[name])
        pipeline.set_outputs(*nodes.values())
    return lambda: [len(pipeline.run()[0])]  # Its readers never end.


def _ffcv(data: Dataset, work: Workload) -> Epoch:
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder

    from shardkit.loaders.ffcv import ChunkedLoader

    pipelines = {name: [RandomResizedCropRGBImageDecoder((CROP, CROP))] for name in work.cropped}
    loader = ChunkedLoader(
        data,
        work.batch_size,
        pipelines=pipelines,
        threads=work.threads,
        shuffle=True,
        last_batch="partial",
    )
    return lambda: (len(batch[VALID]) for batch in loader)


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
    return lambda: (len(batch[KEY]) for batch in batches)


def _pillow_decode(images: list[str], cropped: list[str], sample: dict[str, Any]) -> dict[str, Any]:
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
    samples.append(webdataset.map(functools.partial(_pillow_decode, _images(data), work.cropped)))
    loader = DataLoader(
        samples,
        work.batch_size,
        num_workers=work.threads,
        collate_fn=_collate,
        persistent_workers=True,
    )
    return lambda: (len(batch[KEY]) for batch in loader)


def _shuffle_buffer(data: Dataset) -> int:
    """The usual 1,000 samples, or what fits in a gigabyte."""
    return max(2, min(1000, 10**9 * len(data) // data.size))


CONTENDERS = {
    "shardkit": Contender(functools.partial(_ours, Loader)),
    "shardkit-fast": Contender(functools.partial(_ours, Loader, fast=True), note="fast=True"),
    "shardkit-torch": Contender(_our_torch, "torch"),
    "shardkit-dali": Contender(_our_dali, "dali", note="on the CPU"),
    "dali": Contender(_dali, "dali", ("tar", "tfrecord"), "on the CPU; buffer shuffle"),
    "ffcv": Contender(_ffcv, "ffcv", ("beton",), "through ChunkedLoader; fast DCT"),
    "tensorflow": Contender(
        _tensorflow, "tensorflow", ("tfrecord",), "fast DCT, no antialiasing; buffer shuffle"
    ),
    "webdataset": Contender(_webdataset, "webdataset", ("tar",), "Pillow; buffer shuffle"),
}
