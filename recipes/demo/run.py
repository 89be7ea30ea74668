"""Make small inputs of the three kinds, then convert, verify and load each.

python recipes/demo/run.py [FOLDER]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import rasterio
import xarray as xr

import shardkit
from shardkit.loaders import Loader
from shardkit.transforms import RandomResizedCrop


def waves(rng, *shape):
    """A smooth field between -1 and 1."""
    return np.sin(
        sum(axis * rng.uniform(0.02, 0.1) for axis in np.indices(shape)) + rng.random() * 6
    )


def make_photos(folder):
    rng = np.random.default_rng(0)
    for number in range(60):
        channel = number % 3
        pixels = np.stack([80 + 60 * waves(rng, 120, 140 + number) for _ in range(3)], -1)
        pixels[..., channel] += 100
        path = folder / ("red", "green", "blue")[channel] / f"{number:02}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(pixels.astype("uint8")).save(path)


def make_scene(path, seed=0):
    rng = np.random.default_rng(seed)
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 400_000, 0, -10, 5_800_000)}
    with rasterio.open(path, "w", "GTiff", 512, 384, 4, dtype="uint16", **grid) as scene:
        scene.write((3000 + 2000 * waves(rng, 4, 384, 512)).astype("uint16"))


def make_weather(path, seed=0):
    rng = np.random.default_rng(seed)
    coordinates = {
        "valid_time": np.datetime64("2020-01-01", "ns") + np.arange(40) * np.timedelta64(6, "h"),
        "latitude": np.linspace(90, -90, 37),
        "longitude": np.arange(0.0, 360, 5),
    }
    fields = {
        "t2m": 280 + 20 * waves(rng, 40, 37, 72),
        "msl": 101_000 + 900 * waves(rng, 40, 37, 72),
    }
    variables = {
        name: (list(coordinates), field.astype("float32")) for name, field in fields.items()
    }
    xr.Dataset(variables, coordinates).to_netcdf(path)


def command(*arguments):
    print("$ shardkit", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "shardkit", *map(str, arguments)], check=True)


def show(kind, source, output, options, transforms=None):
    command("convert", kind, source, "-o", output, *options.split(), "--overwrite")
    command("verify", output)
    batches = list(Loader(shardkit.open(output), batch_size=8, transforms=transforms))
    print(f"Loaded {len(batches)} batches. The first:")
    for name, value in batches[0].items():
        is_array = isinstance(value, np.ndarray)
        print(f"  {name}:", f"{value.dtype} {value.shape}" if is_array else f"[{value[0]!r}, ...]")
    print("Files:", *sorted(path.name for path in output.iterdir()), end="\n\n")


def main(folder):
    inputs = folder / "inputs"
    make_photos(inputs / "photos")
    make_scene(inputs / "scene.tif")
    make_weather(inputs / "era5.nc")
    crop = {"image": [RandomResizedCrop(64)]}
    show("images", inputs / "photos", folder / "photos", "--format tar --shard-samples 30", crop)
    show("geotiff", inputs / "scene.tif", folder / "tiles", "--format beton --tile 128")
    show("era5", inputs / "era5.nc", folder / "weather", "--format tfrecord")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))
