"""Other libraries' loaders, set up for a workload with their own readers and decoders.

Telling which samples a batch holds costs some of them time, so they do it only if `work.cold`
asks for the order to be measured.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from shardkit.core.fields import Array, Image
from shardkit.core.schema import KEY
from shardkit.datasets.dataset import Dataset
from shardkit.execution.workers import usable_cores
from shardkit.loaders.assembly import Batch, stack_if_alike
from shardkit.operations.bench.contenders.ours import epoch_of_keys
from shardkit.operations.bench.contenders.pillow import pillow_decode
from shardkit.operations.bench.workload import CROP, CROP_AREAS, Epoch, Workload

_USUAL_BUFFER_SAMPLES = 1000
_MOST_BUFFER_BYTES = 10**9


def start_dali(data: Dataset, work: Workload, decoder: str = "cpu") -> Epoch:
    """DALI's native reader and decoder. Its readers never end, so each "epoch" is one batch."""
    from nvidia.dali import Pipeline, fn

    from shardkit.loaders.dali import reader_nodes

    pipeline = Pipeline(work.batch_size, work.threads, device_id=None if decoder == "cpu" else 0)
    with pipeline:
        buffer = _shuffle_buffer(data)
        nodes = reader_nodes(data, random_shuffle=True, initial_fill=buffer, pad_last_batch=False)
        for name in _image_fields(data):
            if name in work.cropped:
                crops = fn.decoders.image_random_crop(nodes[name], device=decoder)
                nodes[name] = fn.resize(crops, size=(CROP, CROP))
            else:
                nodes[name] = fn.decoders.image(nodes[name], device=decoder)
        pipeline.set_outputs(*nodes.values())

    def one_batch() -> Iterator[Sequence[Any]]:
        first_field = pipeline.run()[0]
        if work.cold:
            yield [sample.source_info().encode() or None for sample in first_field]
        else:
            yield range(len(first_field))

    return one_batch


def start_ffcv(data: Dataset, work: Workload) -> Epoch:
    """FFCV's own loader on a single beton, and `ChunkedLoader` on several."""
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder

    from shardkit.loaders.ffcv import ChunkedLoader

    pipelines = {name: [RandomResizedCropRGBImageDecoder((CROP, CROP))] for name in work.cropped}
    if len(data.shards) == 1:
        return _start_plain_ffcv(data, work, pipelines)
    loader = ChunkedLoader(
        data,
        work.batch_size,
        pipelines=pipelines,
        threads=work.threads,
        shuffle=True,
        last_batch="partial",
    )
    return epoch_of_keys(loader)


def _start_plain_ffcv(data: Dataset, work: Workload, pipelines: dict[str, list[Any]]) -> Epoch:
    import ffcv

    (shard,) = data.shards
    by_stored_name = {shard.layout.names[name]: steps for name, steps in pipelines.items()}
    loader = ffcv.Loader(
        str(shard.path),
        batch_size=work.batch_size,
        num_workers=min(work.threads, usable_cores()),  # numba refuses more.
        order=ffcv.loader.OrderOption.RANDOM,
        drop_last=False,
        pipelines={KEY: None, **by_stored_name},
    )

    def first_fields() -> Iterator[Sequence[Any]]:
        return (batch[0] for batch in loader)

    def indices() -> Iterator[Sequence[int]]:
        order = loader.next_traversal_order()
        for number, batch in enumerate(loader):
            start = number * work.batch_size
            yield order[start : start + len(batch[0])].tolist()

    return indices if work.cold else first_fields


def start_tensorflow(data: Dataset, work: Workload) -> Epoch:
    """A `tf.data` pipeline that decodes and crops in TensorFlow's operators."""
    import tensorflow as tf

    from shardkit.loaders.tensorflow import tf_dataset

    def decode(sample: dict[str, Any]) -> dict[str, Any]:
        decoded = dict(sample)
        for name in _image_fields(data):
            if name in work.cropped:
                are_all_jpegs = data.stats[name]["jpegs"] == len(data)
                decoded[name] = _tensorflow_crop(sample[name], are_all_jpegs)
            else:
                decoded[name] = tf.io.decode_jpeg(sample[name], channels=3)
        return decoded

    samples = tf_dataset(data, shuffle_buffer=_shuffle_buffer(data), decode_images=False)
    samples = samples.map(decode, num_parallel_calls=work.threads)
    if any(isinstance(field, Array) and not field.dense for field in data.schema.values()):
        batches = samples.padded_batch(work.batch_size)
    else:
        batches = samples.batch(work.batch_size)
    batches = batches.prefetch(2)

    def epoch() -> Iterator[Sequence[Any]]:
        for batch in batches:
            keys = batch[KEY].numpy()
            yield [key.decode() for key in keys] if work.cold else keys

    return epoch


def _tensorflow_crop(file: Any, is_jpeg: bool) -> Any:
    """A random resized crop. Of a JPEG, only the part under the crop is decoded."""
    import tensorflow as tf

    if is_jpeg:
        start, size = _tensorflow_box(tf.io.extract_jpeg_shape(file))
        window = tf.concat([start[:2], size[:2]], axis=0)
        crop = tf.io.decode_and_crop_jpeg(file, window, channels=3)
    else:
        pixels = tf.io.decode_jpeg(file, channels=3)  # This operator reads PNG too.
        start, size = _tensorflow_box(tf.shape(pixels))
        crop = tf.ensure_shape(tf.slice(pixels, start, size), (None, None, 3))
    return tf.image.resize(crop, (CROP, CROP))


def _tensorflow_box(shape: Any) -> tuple[Any, Any]:
    import tensorflow as tf

    start, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        bounding_boxes=tf.zeros([1, 0, 4]),
        min_object_covered=0,
        area_range=CROP_AREAS,
        use_image_if_no_bounding_boxes=True,
    )
    return start, size


def start_webdataset(data: Dataset, work: Workload) -> Epoch:
    """A webdataset pipeline that decodes with Pillow, in the workers of a `DataLoader`."""
    import webdataset
    from torch.utils.data import DataLoader

    from shardkit.loaders.webdataset import webdataset_pipeline

    decode = functools.partial(pillow_decode, _image_fields(data), work.cropped)
    samples = webdataset_pipeline(data, shuffle_buffer=_shuffle_buffer(data), decode_images=False)
    samples.append(webdataset.map(decode))
    loader = DataLoader(
        samples,
        work.batch_size,
        num_workers=work.threads,
        collate_fn=_collate,
        persistent_workers=True,
    )
    return epoch_of_keys(loader)


def _collate(samples: list[dict[str, Any]]) -> Batch:
    """Unlike torch's default, this leaves a field of varying shape as a list."""
    from shardkit.loaders.torch.tensors import to_tensors

    batch = {}
    for name in samples[0]:
        column = [sample[name] for sample in samples]
        batch[name] = to_tensors(stack_if_alike(column))
    return batch


def _image_fields(data: Dataset) -> list[str]:
    return [name for name, field in data.schema.items() if isinstance(field, Image)]


def _shuffle_buffer(data: Dataset) -> int:
    """The samples in a peer's shuffle buffer: the usual 1,000, or those that fit in a gigabyte."""
    fitting = _MOST_BUFFER_BYTES * len(data) // data.size
    return max(2, min(_USUAL_BUFFER_SAMPLES, fitting))
