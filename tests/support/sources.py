"""Sources whose samples the tests know without asking shardkit."""

import io
import sys

import numpy as np
import PIL.Image

from shardkit import Array, Bytes, Image, Scalar, Schema, Source, Text

FAST_DCT_ERROR = 12
"""The most that libjpeg's fast DCT, which FFCV uses, differs from Pillow on these pictures."""


def picture(seed, height, width):
    """Smooth colour waves with a little noise: every flip, turn and shift of it is different."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width][..., None]
    waves = np.sin(
        y * rng.uniform(0.02, 0.2, 3) + x * rng.uniform(0.02, 0.2, 3) + rng.random(3) * 6
    )
    return (128 + 110 * waves + rng.normal(0, 3, waves.shape)).clip(0, 255).astype(np.uint8)


def encoded(pixels, format="JPEG", **options):
    file = io.BytesIO()
    image = pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)
    image.save(file, format, **options)
    return file.getvalue()


def pillow_pixels(image):
    if isinstance(image, bytes):
        return np.asarray(PIL.Image.open(io.BytesIO(image)).convert("RGB"))
    return np.asarray(image)


class Listed(Source):
    def __init__(self, schema, samples, attrs=None):
        self.schema, self.samples, self.attrs = Schema(schema), samples, attrs or {}

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.samples[index]


class Numbers(Source):
    """Sample i holds i. Those in `failing` raise."""

    schema = Schema(number=Scalar())

    def __init__(self, count, failing=()):
        self.count, self.failing = count, failing

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index in self.failing:
            raise ZeroDivisionError(f"no luck with {index}")
        return {"__key__": f"n{index}", "number": index}


class Mixed(Source):
    """Every kind of field, with what each format cannot hold as it is. `label` is the index."""

    schema = Schema(
        image=Image(),
        label=Scalar(),
        grid=Array("float32", (2, 6, 5), channels=("a", "b")),
        half=Array("float16", (4,)),
        boxes=Array("float32", (None, 4)),
        volume=Array("uint16", (None, None, 2)),
        a_long_name_for_a_matrix=Array("float64", (3, 3)),
        weight=Scalar("float64"),
        caption=Text(),
        blob=Bytes(),
    )

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        pixels = picture(index, 40 + index % 5 * 3, 56 - index % 3 * 5)
        return {
            "__key__": f"dir {index % 2}/sample.{index}",
            "image": pixels if index % 4 == 3 else encoded(pixels, quality=95),
            "label": index,
            "grid": rng.normal(size=(2, 6, 5)).astype("float32"),
            "half": rng.normal(size=4).astype("float16"),
            "boxes": rng.random((index % 3, 4), "float32"),
            "volume": rng.integers(0, 65535, (1 + index % 2, 3, 2), "uint16"),
            "a_long_name_for_a_matrix": rng.normal(size=(3, 3)),
            "weight": rng.random(),
            "caption": "héllo " * (index % 3),
            "blob": rng.bytes(index % 4 * 7),
        }


def assert_same(field, found, given, pixel_tolerance=0):
    """A value that was read equals the one a source gave: arrays and numbers bit for bit."""
    if isinstance(field, Image):
        found, expected = np.asarray(found), pillow_pixels(given)
        assert (found.dtype, found.shape) == (np.uint8, expected.shape)
        assert np.abs(found.astype(int) - expected).max() <= pixel_tolerance
    elif isinstance(field, Array):
        found = np.asarray(found)
        assert (found.dtype, found.shape) == (field.dtype, given.shape)
        assert found.tobytes() == given.tobytes()
    elif isinstance(field, Scalar):
        assert np.asarray(found).astype(field.dtype).tobytes() == field.dtype.type(given).tobytes()
    else:
        assert found == given


def assert_same_sample(schema, found, given, pixel_tolerance=0):
    assert found["__key__"] == given["__key__"]
    for name, field in schema.items():
        assert_same(field, found[name], given[name], pixel_tolerance)


def rows(batches):
    """The samples of batches, without filler."""
    return [
        {name: column[row] for name, column in batch.items()}
        for batch in batches
        for row, valid in enumerate(batch["__valid__"])
        if valid
    ]


def keys(batches):
    return [row["__key__"] for row in rows(batches)]


def folder_bytes(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def bytes_read():
    """By this process so far."""
    with open("/proc/self/io") as counters:
        return int(counters.readline().split()[1])


def python_calls(function, *arguments):
    """How many functions the interpreter calls, its own and those in C, while this one runs."""
    calls = []
    sys.setprofile(lambda frame, event, argument: calls.append(event))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return calls.count("call") + calls.count("c_call")
