"""One DALI pipeline fed from an image folder, TFRecords, tars, RecordIO and LMDB, on several ranks.

python recipes/imagenet_readers/run.py [--data CLASS_FOLDERS] [--ranks 3] [--output FOLDER]
"""

import argparse
import shutil
from collections import Counter
from pathlib import Path

import legacy
import numpy as np
import PIL.Image
import torch
from nvidia.dali import fn, pipeline_def, types

import shardkit
from shardkit.loaders.dali import epoch_iterator, reader_nodes
from shardkit.sources import ImageFolder

ON_GPU = torch.cuda.is_available()


def make_photos(folder):
    for number in range(50):
        pixels = np.random.default_rng(number).integers(0, 90, (70 + number, 90, 3), "uint8")
        pixels[..., number % 3] += 150
        (folder / f"class{number % 3}").mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(pixels).save(folder / f"class{number % 3}/{number}.jpg")
    return folder


def write_all(photos, output):
    source = ImageFolder(photos, encoding="jpeg")
    for format in ("tfrecord", "tar"):
        shardkit.convert(
            source, output / format, format, shard_samples=len(source) // 2, overwrite=True
        )

    def encoded():
        for index in np.arange(len(source))[:, None]:
            columns = source.read_columns(index)
            yield columns["image"][0], int(columns["label"][0])

    legacy.write_recordio(output / "train.rec", encoded())
    shutil.rmtree(output / "lmdb", ignore_errors=True)
    legacy.write_lmdb(output / "lmdb", encoded())
    others = [output / name for name in ("tfrecord", "tar", "train.rec", "lmdb")]
    return [photos, *others], Counter(source.labels.tolist())


@pipeline_def(batch_size=8, num_threads=2, seed=0, device_id=0 if ON_GPU else None)
def training(data, rank, ranks):
    nodes = reader_nodes(
        data,
        ["image", "label"],
        shard_id=rank,
        num_shards=ranks,
        random_shuffle=True,
        initial_fill=32,
    )
    images = fn.decoders.image(nodes["image"], device="mixed" if ON_GPU else "cpu")
    images = fn.resize(images, resize_shorter=fn.random.uniform(range=(256, 480)))
    images = fn.crop_mirror_normalize(
        images,
        crop=(224, 224),
        crop_pos_x=fn.random.uniform(range=(0, 1)),
        crop_pos_y=fn.random.uniform(range=(0, 1)),
        mean=[123.7, 116.3, 103.5],
        std=[58.4, 57.1, 57.4],
    )
    return images, fn.cast(fn.reshape(nodes["label"], shape=[1]), dtype=types.INT64)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("demo/imagenet_readers"))
    given = parser.parse_args()
    inputs, expected = write_all(given.data or make_photos(given.output / "photos"), given.output)
    for data in inputs:
        labels, counts = Counter(), []
        for rank in range(given.ranks):
            before = labels.total()
            for (batch,) in epoch_iterator(training(data, rank, given.ranks), ["image", "label"]):
                labels.update(batch["label"].ravel().tolist())
                if not given.data:  # Each generated class has its own strongest colour.
                    assert (
                        batch["image"].mean((2, 3)).argmax(1).tolist()
                        == batch["label"].ravel().tolist()
                    )
            counts.append(labels.total() - before)
        assert labels == expected, f"{data} gave {labels}, not {expected}"
        print(f"{data.name}: {labels.total()} images with the right labels, by rank {counts}")


if __name__ == "__main__":
    main()
