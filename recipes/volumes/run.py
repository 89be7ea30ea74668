"""3D volumes and masks of differing shapes into TFRecords, and patches from DALI's own reader.

python recipes/volumes/run.py [--data FOLDER --image NAME --mask NAME] [--output FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
from nvidia.dali import fn, pipeline_def, types

import shardkit
from shardkit.loaders.dali import epoch_iterator, reader_nodes
from shardkit.sources import Arrays

PATCH = (16, 16, 16)


def make_volumes(folder):
    """Noise with a bright ball, and the ball's mask."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for number in range(9):
        shape = rng.integers(20, 30, 3)
        ball = (
            sum((axis - size / 2) ** 2 for axis, size in zip(np.indices(shape), shape, strict=True))
            < 49
        )
        np.save(
            folder / f"case_{number}_x.npy", (ball + rng.uniform(0, 0.4, shape)).astype("float32")
        )
        np.save(folder / f"case_{number}_y.npy", ball.astype("uint8"))
    return folder


@pipeline_def(batch_size=4, num_threads=2, seed=0, device_id=None)
def patches(records, names, axes):
    nodes = reader_nodes(records, names, random_shuffle=True, initial_fill=8)
    corner = {f"crop_pos_{axis}": fn.random.uniform(range=(0, 1)) for axis in "xyz"}
    mirror = {way: fn.random.coin_flip() for way in ("horizontal", "vertical", "depthwise")}

    def patch(name):
        volume = nodes[name] if axes[name] == 4 else fn.expand_dims(nodes[name], axes=[0])
        volume = fn.reshape(fn.cast(volume, dtype=types.FLOAT), layout="CDHW")
        return fn.flip(fn.crop(volume, crop=PATCH, out_of_bounds_policy="pad", **corner), **mirror)

    return tuple(map(patch, names))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--image", default="x")
    parser.add_argument("--mask", default="y")
    parser.add_argument("--output", type=Path, default=Path("demo/volumes"))
    given = parser.parse_args()
    names, records = [given.image, given.mask], given.output / "records"
    source = Arrays(given.data or make_volumes(given.output / "cases"), fields=names)
    print(shardkit.convert(source, records, "tfrecord", overwrite=True))
    axes = {name: len(source.schema[name].shape) for name in names}
    count, inside, outside = 0, [], []
    for (batch,) in epoch_iterator(patches(records, names, axes), ["image", "mask"]):
        image, is_marked = batch["image"][:, 0], batch["mask"][:, 0] > 0
        count += len(image)
        inside += image[is_marked].tolist()
        outside += image[~is_marked].tolist()
    print(f"DALI cut {count} patches of {PATCH}")
    print(f"Mean inside the masks {np.mean(inside):.2f}, outside {np.mean(outside):.2f}")


if __name__ == "__main__":
    main()
