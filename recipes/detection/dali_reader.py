"""The same TFRecords through DALI's own reader and its SSD crop."""

import numpy as np
from nvidia.dali import fn, pipeline_def, tfrecord, types

SIDE = 300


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


def read(folder, has_rectangles):
    """Read every record once. In generated pictures, the boxes can be checked by the pixels."""
    pipeline = detection(sorted(map(str, folder.rglob("*.tfrecord"))))
    pipeline.build()
    stored, kept, errors = 0, 0, []
    for _ in range(count := pipeline.epoch_size("reader")):
        image, boxes, labels, original = (np.array(batch[0]) for batch in pipeline.run())
        stored, kept = stored + len(original), kept + len(labels)
        if len(boxes) and has_rectangles:
            rows, columns = np.nonzero(image[..., 0] > 128)
            seen = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            errors.append(np.abs(boxes[0] * SIDE - seen).max())
    print(f"DALI read {count} images with {stored} boxes; {kept} are left after its crops")
    if errors:
        print(f"Each box lies within {max(errors):.1f} pixels of its rectangle")
