"""One small source of every built-in kind, and of every kind that a user can write."""

import json

import numpy as np
import PIL.Image
import xarray as xr

import shardkit
from shardkit import Array, Image, Scalar, Schema, Source
from shardkit.sources import ERA5, Arrays, Coco, GeoTiffs, ImageFolder
from tests.support import scenes
from tests.support.foreign import write_tar
from tests.support.sources import picture
from tests.support.weather import hours, saved, weather


def write_inputs(root):
    _write_images(root)
    for split in ("train", "val"):
        np.savez_compressed(root / f"{split}.npz", x=np.arange(8).reshape(4, 2), y=np.arange(4))
        for n in range(2):
            (root / "cases" / split).mkdir(parents=True, exist_ok=True)
            np.savez(root / f"cases/{split}/{n}.npz", x=np.arange(n + 1), y=np.array(n))

    for seed, name in enumerate("ab"):
        pixels = scenes.pixels((2, 8, 16), seed=seed)
        pixels[:, :, 7:] = pixels[:, :, 7:] * seed  # Most of one tile is missing.
        scenes.scene(root / f"scenes/{name}.tif", pixels, nodata=0)

    data = weather(hours(9)).drop_vars(["z", "pressure_level"])
    data["lsm"] = xr.ones_like(data.t2m.isel(valid_time=0, drop=True))
    data["t2m"][8] = np.nan
    saved(data, root / "frames.nc", encoding={"t2m": {"chunksizes": (3, 4, 6), "zlib": True}})

    options = {"shard_samples": 3, "workers": 1}
    shardkit.convert({"train": LEAVES["ERA5"](root)}, root / "weather", **options)
    shardkit.convert(ImageFolder(root / "photos/train"), root / "images", "beton", **options)
    write_tar(root / "other.tar", {f"{n}.{end}": b"1" for n in "abcd" for end in ("txt", "cls")})


def _write_images(root):
    names = [f"{label}/{n}.jpg" for label in "ab" for n in "01"]
    for split in ("train", "val"):
        for seed, name in enumerate(names):
            path = root / "photos" / split / name
            path.parent.mkdir(parents=True, exist_ok=True)
            PIL.Image.fromarray(picture(seed + len(split), 8, 12)).save(path)
        coco = {
            "images": [{"id": n, "file_name": f"{split}/{name}"} for n, name in enumerate(names)],
            "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}],
            "categories": [{"id": 1, "name": "x"}],
        }
        (root / f"instances_{split}.json").write_text(json.dumps(coco))


class Plain:
    """No subclass of Source."""

    schema = Schema(image=Image(), grid=Array("f4", (2, 3), channels="ab"), n=Scalar())
    attrs = {"licence": "none"}  # noqa: RUF012

    def __init__(self, first=0, count=6):
        self.first, self.count = first, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        n = self.first + index
        grid = np.full((2, 3), n, "f4")
        return {"__key__": f"n{n}", "image": picture(n, 4, 6), "grid": grid, "n": n}

    def input_state(self, indices):
        return [str(index) for index in indices]


class Doubled(Plain, Source):
    """The stored form of `Plain`'s grid."""

    schema = Schema(values=Array("u1", (2, 3)), mean=Array("f4", (2, 1)), std=Array("f4", (2, 1)))

    def __getitem__(self, index):
        ones = np.ones((2, 1), "f4")
        values = np.full((2, 3), 2 * (self.first + index) + 1, "u1")
        return {"values": values, "mean": ones, "std": 2 * ones}


class Knowing(Plain, Source):
    """A user's source that sets every attribute and overrides every hook that tells something."""

    stats = {"grid": {"count": [18, 18], "mean": [2.5, 2.5], "std": [1.0, 1.0]}}  # noqa: RUF012
    static = {"height": np.arange(3)}  # noqa: RUF012
    notes, faults = ["a note"], ["a fault"]
    shuffle_on_write, remote_sample_bytes = True, 123.0

    @property
    def splits(self):
        return {"train": Knowing(0, 4), "val": Knowing(4, 2)} if self.count == 6 else {}

    @property
    def shard_counts(self):
        return [1, self.count - 1]

    @property
    def read_units(self):
        return [2] * (self.count // 2)

    def fixed_image_size(self, name):
        return 4, 6

    def stored_form(self, name):
        return Doubled(self.first, self.count) if name == "grid" else None

    def describe_sample(self, index):
        return f"number {self.first + index}"


LEAVES = {
    "ImageFolder": lambda root: ImageFolder(root / "photos", max_side=10),
    "Coco": lambda root: Coco(root / "*.json", images=root / "photos"),
    "Arrays of rows": lambda root: Arrays(root / "*.npz"),
    "Arrays of files": lambda root: Arrays(root / "cases"),
    "GeoTiffs": lambda root: GeoTiffs(root / "scenes", tile=8, label_band=2, min_valid=0.5),
    "ERA5": lambda root: ERA5(root / "frames.nc", nan_steps="gap"),
    "Dataset of frames": lambda root: shardkit.open(root / "weather/train"),
    "Dataset of images": lambda root: shardkit.open(root / "images"),
    "Dataset of another tool": lambda root: shardkit.open(root / "other.tar"),
    "subclass of Source": lambda root: Knowing(),
    "plain class": lambda root: Plain(),
}
