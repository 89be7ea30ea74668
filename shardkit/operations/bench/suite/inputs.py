"""Generating the suite's inputs, and the shards that its loaders read."""

import functools
import math
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from shardkit import sources
from shardkit.core.source import Source
from shardkit.execution.progress import Progress
from shardkit.execution.workers import Report, run_tasks
from shardkit.formats import FORMATS
from shardkit.operations.convert import convert
from shardkit.storage.paths import PathLike

LAND_COVER = (1, 2, 4, 5, 7, 8, 9, 10, 11)
IMAGE_BANDS, LABEL_BAND, BRIGHTEST, PATCH = 7, 10, 65455, 250

ORIGINALS, _CLASSES = 48, 100


class Sizes(NamedTuple):
    """How many of each input to generate, and how large."""

    photos: int
    web: int
    thumbs: int
    steps_in_a_year: int
    grid: tuple[int, int]
    supertiles: int
    supertile_side: int


FULL = Sizes(6000, 3000, 50_000, 32, (640, 1280), 24, 1000)
QUICK = Sizes(260, 260, 1000, 5, (80, 160), 4, 500)


def terrain(
    rng: np.random.Generator, shape: tuple[int, int], steepness: float = 1.8
) -> NDArray[np.float32]:
    """Noise whose power falls with frequency, so that it compresses as natural fields do."""
    frequency = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    spectrum = (
        np.fft.rfft2(rng.standard_normal(shape, np.float32))
        / np.hypot(frequency, 0.003) ** steepness
    )
    values = np.fft.irfft2(spectrum, shape)
    return np.asarray((values - values.mean()) / values.std(), np.float32)


class Jpegs(NamedTuple):
    """A folder of JPEGs to generate."""

    name: str
    files: int
    size: tuple[int, int]
    options: dict[str, Any]
    """For Pillow's encoder."""


def web_jpegs(count: int) -> Jpegs:
    """Photos as cameras and the web have them, with the colour at half the resolution."""
    options = {"quality": 85, "optimize": True, "subsampling": "4:2:0"}
    return Jpegs("web", count, (640, 480), options)


def originals_in(photos: PathLike | None) -> Source | None:
    """The photographs to cut images from, if a folder of them was given."""
    return sources.ImageFolder(photos, encoding="lossless").select("image") if photos else None


def cut_images(
    folder: Path, source: Source | None, kinds: Sequence[Jpegs], number: int, report: Report
) -> None:
    """Write the images that are crops of original `number`: one in every `ORIGINALS`."""
    rng = np.random.default_rng(number)
    if source:
        pixels = source[number % len(source)]["image"]
    else:
        light, *tints = (terrain(rng, (480, 640), steepness) for steepness in (1.4, 2, 2, 2))
        pixels = (128 + 45 * light[..., None] + 20 * np.dstack(tints)).clip(0, 255).astype(np.uint8)
    original = PIL.Image.fromarray(pixels)
    for name, count, size, options in kinds:
        for each in range(number, count, ORIGINALS):
            width = original.width * rng.uniform(0.6, 1)
            height = min(width * size[1] / size[0], original.height)
            left, top = rng.random(2) * (original.width - width, original.height - height)
            box = (left, top, left + width, top + height)
            path = folder / name / f"{each % _CLASSES:02}/{each:06}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            original.resize(size, box=box, reducing_gap=1).save(path, "JPEG", **options)
    report(1, 0)


def _write_year(folder: Path, sizes: Sizes, year: int, report: Report) -> None:
    import xarray

    rng = np.random.default_rng(year)
    steps = sizes.steps_in_a_year
    rows, columns = sizes.grid
    axes = {
        "time": np.datetime64("2021-01-01", "ns")
        + (np.arange(steps) + (year - 1) * steps) * np.timedelta64(6, "h"),
        "latitude": np.linspace(89, -89, rows),
        "longitude": np.linspace(0, 360, columns, endpoint=False),
    }
    means_and_stds = {
        "t2m": (280, 20),
        "U500": (7, 11),
        "V500": (0, 9),
        "T500": (253, 13),
        "Z500": (54e3, 3e3),
        "Q500": (1e-3, 3e-4),
    }
    fields = {}
    for name, (mean, std) in means_and_stds.items():
        frames = [mean + std * terrain(rng, sizes.grid) for _ in range(steps)]
        fields[name] = list(axes), np.stack(frames)
    encoding = {name: {"chunks": (1, rows, columns)} for name in fields}
    xarray.Dataset(fields, axes).to_zarr(
        folder / f"era5/{year}.zarr", zarr_format=2, encoding=encoding
    )
    report(1, 0)


def _write_supertile(folder: Path, side: int, number: int, report: Report) -> None:
    import rasterio

    rng = np.random.default_rng(number)
    bands = np.stack([terrain(rng, (side, side)) for _ in range(LABEL_BAND)])
    bands[:IMAGE_BANDS] = np.rint(12_000 + 2500 * bands[:IMAGE_BANDS]).clip(1, BRIGHTEST)
    for band in (IMAGE_BANDS, LABEL_BAND - 1):
        bands[band] = np.take(LAND_COVER, (2 * bands[band] + 4.5).astype(int), mode="clip")
    bands[:, terrain(rng, (side, side)) > 2.2] = -np.inf
    grid = {
        "crs": "EPSG:32636",
        "transform": rasterio.Affine(30, 0, 2e5 + 30 * side * number, 0, -30, 1e6),
    }
    path = folder / f"tiles/{number:03}.tif"
    with rasterio.open(
        path,
        "w",
        "GTiff",
        side,
        side,
        LABEL_BAND,
        dtype="float32",
        compress="lzw",
        tiled=True,
        **grid,
    ) as file:
        file.write(bands)
    with tarfile.open(folder / f"supertiles/{number:03}.tar", "w") as tar:
        tar.add(path, path.name)
    report(1, 0)


def make_inputs(
    folder: Path, photos: PathLike | None, sizes: Sizes, workers: int, progress: bool | None
) -> None:
    """Write the suite's images, weather and scenes into `folder`, and convert them to shards."""
    originals = originals_in(photos)
    for name in ("era5", "tiles", "supertiles"):
        (folder / name).mkdir()
    kinds = [
        Jpegs("photos", sizes.photos, (500, 375), {"quality": 95, "subsampling": "4:4:4"}),
        web_jpegs(sizes.web),
        Jpegs("thumbs", sizes.thumbs, (32, 32), {"quality": 90}),
    ]
    with Progress("Generating", ORIGINALS + 2 + sizes.supertiles, "parts", progress) as bar:
        for make, count in (
            (functools.partial(cut_images, folder, originals, kinds), ORIGINALS),
            (functools.partial(_write_year, folder, sizes), 2),
            (functools.partial(_write_supertile, folder, sizes.supertile_side), sizes.supertiles),
        ):
            run_tasks(make, range(count), workers, bar.advance)

    def shards(source: Source, name: str, format: str, count: int = 2 * workers) -> None:
        convert(
            source,
            folder / name,
            format,
            shard_samples=math.ceil(len(source) / count),
            workers=workers,
            progress=progress,
        )

    for name in ("photos", "web", "thumbs"):
        images = sources.ImageFolder(folder / name)
        shards(images, f"{name}.one", "beton", 1)
        for format in FORMATS:
            shards(images, f"{name}.{format}", format)
    shards(sources.ImageFolder(folder / "photos", restart_markers=True), "marked.tar", "tar")
    shards(sources.ERA5(folder / "era5"), "era5.tar", "tar")
    classes = dict(zip(LAND_COVER, range(len(LAND_COVER)), strict=True))
    patches = sources.GeoTiffs(
        folder / "tiles",
        tile=PATCH,
        bands=f"1..{IMAGE_BANDS}",
        scale=(1, BRIGHTEST),
        fill=0,
        label_band=LABEL_BAND,
        class_map=classes,
    )
    shards(patches, "tiles.tar", "tar")
