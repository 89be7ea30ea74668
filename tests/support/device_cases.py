"""Sources and transforms that a device finishes, or must not, for tests with and without a GPU."""

from typing import NamedTuple

import numpy as np
import torch

import shardkit
from shardkit import Array, Image, Scalar
from shardkit.loaders import Loader
from shardkit.series import Normalization, stored_as
from shardkit.transforms import (
    CropOf,
    From,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomQuarterTurn,
    RandomResizedCrop,
    RandomVerticalFlip,
)
from tests.support.sources import Listed, encoded

COUNT, PLANE = 12, (96, 100)
FLIPS = [RandomHorizontalFlip(), RandomVerticalFlip()]
MIRRORS = [*FLIPS, RandomQuarterTurn()]
BANDS = [900.1, 1100.7, 1300.3], [301.3, 333.1, 377.7]
STORED = Normalization({"t": 279.0, "u": 281.0, "v": 283.0}, {"t": 9.0, "u": 11.0, "v": 7.0})
WANTED = Normalization(
    {"t": 280.3, "u": 277.1, "v": 1.7, "land": 0.3, "height": 4e4},
    {"t": 10.1, "u": 3.3, "v": 77.0, "land": 0.7, "height": 3e4},
)
MIXED = ["land", "v", "t", "height", "u"]


def write_datasets(root):
    """The datasets that the cases take, by name."""
    rng = np.random.default_rng(0)
    values = rng.normal(280, 10, (COUNT, 3, *PLANE)).astype("f4")
    values[:, 0, ::7, ::5] = np.nan
    frames = Listed(
        {"data": Array("f4", (3, *PLANE), channels="tuv"), "time": Scalar()},
        [{"data": frame, "time": 6 * 3600 * n} for n, frame in enumerate(values)],
    )
    frames.static = {"land": rng.random(PLANE, "f4"), "height": 1e5 * rng.random(PLANE, "f4")}
    fields = {
        "image": Array("u2", (3, 16, 16), channels="rgb"),
        "mask": Array("u1", (16, 16)),
        "coarse": Array("f2", (2, 8, 8), channels="ab"),
        "clouds": Array("bool", (16, 16)),
        "last": Array("i2", (16, 16, 3), ("y", "x", "channel")),
        "wide": Array("i4", (3, 16, 16), channels="rgb"),
    }
    tiles = [
        {name: rng.integers(0, 2 if name == "clouds" else 60000, f.shape).astype(f.dtype)
         for name, f in fields.items()}
        for _ in range(COUNT)
    ]  # fmt: skip
    scenes = [
        {
            "image": encoded(rng.integers(0, 256, (30 + n, 40, 3), "u1"), subsampling=0),
            "bands": rng.integers(0, 3000, (3, n, 5), "u2"),
        }
        for n in range(COUNT)
    ]
    sources = {
        "single": frames,
        "half": stored_as(frames, "float16"),
        "scaled": stored_as(frames, "float16", STORED),
        "tiles": Listed(fields, tiles),
        "scenes": Listed({"image": Image(), "bands": Array("u2", (3, None, 5))}, scenes),
    }
    for name, source in sources.items():
        shardkit.convert(source, root / name, shard_samples=5, workers=1)
    return {name: shardkit.open(root / name) for name in sources}


def pairs(frames, inputs=MIXED, normalize=WANTED):
    return frames.windows(inputs, ["u", "v"], ["6h", "0h"], normalize=normalize)


class Case(NamedTuple):
    source: object
    """A function of the datasets."""
    transforms: dict | None
    sent: dict
    """The type in which each of some fields leaves the host."""


def of(name, *fields):
    return lambda data: data[name].select(*fields)


def scaled(data):
    return pairs(data["scaled"])


HALVES, SINGLES = {"inputs": "float16", "targets": "float16"}, {"inputs": "float32"}
TOGETHER = ("image", "mask", "coarse", "clouds", "last")

CASES = {
    "tiles with masks": Case(
        of("tiles", *TOGETHER),
        {TOGETHER: [RandomCrop(12), *MIRRORS, Normalize(*BANDS)], "at": CropOf("image")},
        {"image": "uint16", "mask": "uint8", "coarse": "float16"},
    ),
    "tiles resized, padded and narrowed": Case(
        of("tiles", "image", "last"),
        {
            "image": [RandomResizedCrop(9), *MIRRORS, Normalize(*BANDS, dtype="float16")],
            "last": [RandomCrop(20, padding=5), *MIRRORS, Normalize(*BANDS, dtype="bfloat16")],
        },
        {"image": "uint16", "last": "int16"},
    ),
    "oblong tiles": Case(
        of("tiles", "image", "last"),
        {
            "image": [RandomQuarterTurn(), RandomCrop((6, 11)), *FLIPS, Normalize(*BANDS)],
            "last": [RandomCrop((6, 11)), *MIRRORS, Normalize(*BANDS)],
        },
        {"image": "uint16", "last": "int16"},
    ),
    "tiles for the host": Case(
        of("tiles", "image", "wide"),
        {"image": [np.sqrt, Normalize(*BANDS)], "wide": [*FLIPS, Normalize(*BANDS)]},
        {"image": "float32", "wide": "float32"},
    ),
    "varying shapes": Case(
        of("scenes", "bands"), {"bands": Normalize(*BANDS)}, {"bands": "uint16"}
    ),
    "turned photos": Case(
        of("scenes", "image"),
        {
            "image": [RandomResizedCrop(16), *MIRRORS, Normalize(dtype="bfloat16")],
            "whole": From("image", [RandomQuarterTurn(), Normalize(layout="HWC")]),
        },
        {"image": "uint8", "whole": "uint8"},
    ),
    "windows": Case(scaled, None, HALVES),
    "windows in physical units": Case(lambda d: pairs(d["scaled"], None, False), None, HALVES),
    "windows with raw static fields": Case(lambda d: pairs(d["half"], MIXED, False), None, HALVES),
    "windows of float32": Case(lambda d: pairs(d["single"]), {"inputs": FLIPS}, SINGLES),
    "windows of static fields alone": Case(lambda d: pairs(d["half"], "land"), None, SINGLES),
    "cropped windows": Case(
        scaled,
        {("inputs", "targets"): [RandomCrop(8), *MIRRORS, Normalize(0.1, 3, dtype="float16")]},
        HALVES,
    ),
    "oblong windows": Case(scaled, {"inputs": [RandomCrop((5, 8)), *MIRRORS]}, HALVES),
    "views of windows": Case(
        scaled,
        {
            "inputs": [],
            "near": From("inputs", [RandomCrop(8), *FLIPS]),
            "far": From("inputs", [RandomResizedCrop(8), *FLIPS]),
            "targets": [RandomCrop(99, padding=4), *MIRRORS],
        },
        {"inputs": "float16", "near": "float16", "far": "float32", "targets": "float32"},
    ),
    "windows stored in two ways, under views": Case(
        lambda d: (
            (scaled(d).subset([7, 0, 3]) + pairs(d["half"]))
            .select("inputs")
            .rename({"inputs": "x"})
        ),
        {"x": [RandomCrop(8), *MIRRORS]},
        {"x": "float16"},
    ),
    "windows of two types": Case(lambda d: scaled(d) + pairs(d["single"]), None, SINGLES),
    "mapped windows": Case(
        lambda d: scaled(d).map(lambda s: {"inputs": s["inputs"] + 1}, fields="inputs"),
        None,
        {"inputs": "float32", "targets": "float16"},
    ),
}


def as_numbers(value):
    """A tensor or an array as NumPy can compare it, and the name of its type."""
    name = str(value.dtype).removeprefix("torch.")
    if isinstance(value, torch.Tensor):
        value = (value.float() if name == "bfloat16" else value).cpu().numpy()
    return value.astype("f8"), name


def assert_equal_to_loaders(make, source, **options):
    """Check every bit of an epoch against `Loader`, and return the last batch."""
    options |= {"threads": 1}
    expected_batches = Loader(source, 5, **options | {"processes": False})
    for found, expected in zip(make(source, 5, **options), expected_batches, strict=True):
        assert list(found) == list(expected)
        assert found["__key__"] == expected.pop("__key__")
        for name, column in expected.items():
            is_list = isinstance(column, list)
            assert isinstance(found[name], list) == is_list, name
            arrays = zip(found[name], column, strict=True) if is_list else [(found[name], column)]
            for tensor, array in arrays:
                assert tensor.is_contiguous(), name
                (ours, our_type), (theirs, their_type) = as_numbers(tensor), as_numbers(array)
                assert our_type == their_type, name
                np.testing.assert_array_equal(ours, theirs, name, strict=True)
    return found
