"""COCO into TFRecords, and a small detector trained on random crops with boxes that follow.

python recipes/detection/run.py [--data COCO_FOLDER] [--output FOLDER]
"""

import argparse
import importlib.util
import json
from pathlib import Path

import numpy as np
import PIL.Image
import train

import shardkit
from shardkit.sources import Coco


def make_coco(folder):
    """Dark pictures with a bright rectangle; every fifth has none."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, images, annotations = np.random.default_rng(0), [], []
    for number in range(20):
        pixels = np.full((120, 160, 3), 20, "uint8")
        if number % 5:
            left, top, width, height = rng.integers(25, 60, 4).tolist()
            pixels[top : top + height, left : left + width] = 235
            annotations.append(
                {
                    "id": number,
                    "image_id": number,
                    "category_id": 1,
                    "bbox": [left, top, width, height],
                }
            )
        PIL.Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=95)
        images.append({"id": number, "file_name": f"{number}.jpg", "height": 120, "width": 160})
    categories = [{"id": 1, "name": "rectangle"}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(content))
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--output", type=Path, default=Path("demo/detection"))
    parser.add_argument("--epochs", type=int, default=5)
    given = parser.parse_args()
    source = Coco(given.data or make_coco(given.output / "coco"), clip_boxes=True)
    print(shardkit.convert(source, given.output / "records", "tfrecord", overwrite=True))

    data = next(iter(shardkit.open_splits(given.output / "records").values()))
    loader = train.make_loader(data)
    train.draw(next(iter(loader)), data.attrs["classes"], given.output / "batch.png")
    losses = train.train(loader, given.epochs)
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}; see {given.output}/batch.png")

    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        import dali_reader

        dali_reader.read(given.output / "records", has_rectangles=not given.data)


if __name__ == "__main__":
    main()
