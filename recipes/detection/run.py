"""COCO into TFRecords, then DALI's own reader and its SSD crop, with boxes that follow.

python recipes/detection/run.py [--data COCO_FOLDER] [--output FOLDER]
"""

import argparse
import json
from pathlib import Path

import numpy as np
import PIL.Image
from nvidia.dali import fn, pipeline_def, tfrecord, types

import shardkit
from shardkit.sources import Coco

SIDE = 300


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


@pipeline_def(batch_size=1, num_threads=2, seed=0, device_id=None)
def detection(records):
    """Nothing of shardkit is needed here."""
    found = fn.readers.tfrecord(
        path=records,
        index_path=[f"{path}.idx" for path in records],
        features={
            "image/encoded": tfrecord.FixedLenFeature((), tfrecord.string, ""),
            "image/object/bbox": tfrecord.VarLenFeature([4], tfrecord.float32, 0.0),
            "image/object/class/label": tfrecord.VarLenFeature(tfrecord.int64, 0),
        },
        name="reader",
    )
    corner, extent, boxes, labels = fn.random_bbox_crop(
        found["image/object/bbox"],
        fn.cast(found["image/object/class/label"], dtype=types.INT32),
        aspect_ratio=(0.5, 2),
        scaling=(0.5, 1),
        thresholds=(0.1, 0.3),
        bbox_layout="xyXY",
    )
    images = fn.resize(
        fn.decoders.image_slice(found["image/encoded"], corner, extent), size=(SIDE, SIDE)
    )
    mirror = fn.random.coin_flip()
    flipped = fn.flip(images, horizontal=mirror)
    return (
        flipped,
        fn.bb_flip(boxes, horizontal=mirror, ltrb=True),
        labels,
        found["image/object/bbox"],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--output", type=Path, default=Path("demo/detection"))
    given = parser.parse_args()
    source = Coco(given.data or make_coco(given.output / "coco"), clip_boxes=True)
    print(shardkit.convert(source, given.output / "records", "tfrecord", overwrite=True))
    pipeline = detection(sorted(map(str, (given.output / "records").rglob("*.tfrecord"))))
    pipeline.build()
    stored, kept, errors = 0, 0, []
    for _ in range(count := pipeline.epoch_size("reader")):
        image, boxes, labels, original = (np.array(batch[0]) for batch in pipeline.run())
        stored, kept = stored + len(original), kept + len(labels)
        if len(boxes) and not given.data:
            rows, columns = np.nonzero(image[..., 0] > 128)
            seen = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            errors.append(np.abs(boxes[0] * SIDE - seen).max())
    print(f"DALI read {count} images with {stored} boxes; {kept} are left after its crops")
    if errors:
        print(f"Each box lies within {max(errors):.1f} pixels of its rectangle")


if __name__ == "__main__":
    main()
