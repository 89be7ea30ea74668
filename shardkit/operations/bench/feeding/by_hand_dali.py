"""DALI pipelines as they are written by hand, on loose files and with nothing of shardkit's.

That for photos has the steps and the decoder's settings of NVIDIA's ResNet-50 example. Its crops
have our areas and shapes, which are torchvision's, so that both sides decode as many pixels.
"""

from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from shardkit.operations.bench.feeding.task import MEANS, STDS, Pairs, Task
from shardkit.operations.bench.workload import CROP, CROP_AREAS
from shardkit.transforms.normalize import IMAGENET_MEAN, IMAGENET_STD

_READER = "reader"
_ROOM_FOR_IMAGENETS_LARGEST = {
    "device_memory_padding": 211_025_920,
    "host_memory_padding": 140_544_512,
    "preallocate_width_hint": 5980,
    "preallocate_height_hint": 6430,
}


def start(task: Task) -> Pairs:
    """Epochs of torch tensors from DALI's own iterator."""
    device_id = 0 if task.device == "cuda" else None
    pipeline = Pipeline(task.batch_size, task.threads, device_id, exec_dynamic=True)
    with pipeline:
        pipeline.set_outputs(*define_graph(task))
    names = ["inputs", "targets"]
    batches = DALIGenericIterator(pipeline, names, reader_name=_READER, auto_reset=True)
    return lambda: ((batch["inputs"], batch["targets"]) for (batch,) in batches)


def define_graph(task: Task) -> list[Any]:
    """The nodes of the inputs and the targets. Call it inside a pipeline."""
    graph = _photos if task.inputs == "photos" else _frames
    return graph(task, on_gpu=task.device == "cuda")


def _photos(task: Task, on_gpu: bool) -> list[Any]:
    files, labels = fn.readers.file(
        file_root=task.files, random_shuffle=True, pad_last_batch=True, name=_READER
    )
    decoding = {"device": "mixed", **_ROOM_FOR_IMAGENETS_LARGEST} if on_gpu else {"device": "cpu"}
    crops = fn.decoders.image_random_crop(
        files,
        random_area=CROP_AREAS,
        random_aspect_ratio=(3 / 4, 4 / 3),
        num_attempts=100,
        **decoding,
    )
    images = fn.crop_mirror_normalize(
        fn.resize(crops, size=(CROP, CROP), interp_type=types.INTERP_LINEAR, antialias=True),
        mirror=fn.random.coin_flip(),
        mean=[255 * mean for mean in IMAGENET_MEAN],
        std=[255 * std for std in IMAGENET_STD],
        dtype=types.FLOAT,
        output_layout="CHW",
    )
    return [images, labels.gpu() if on_gpu else labels]


def _frames(task: Task, on_gpu: bool) -> list[Any]:
    """Two readers, a frame apart, which shuffle alike. The frames cross the bus in float16."""
    files = task.frame_files()
    mean, std = (
        np.array(list(figures.values()), np.float32)[:, None, None] for figures in (MEANS, STDS)
    )
    outputs = []
    for name, listed in ((_READER, files[:-1]), ("later", files[1:])):
        frames = fn.readers.numpy(files=listed, shuffle_after_epoch=True, name=name)
        floats = fn.cast(frames.gpu() if on_gpu else frames, dtype=types.FLOAT)
        outputs.append(fn.normalize(floats, mean=mean, stddev=std, axes=(1, 2)))
    return outputs
