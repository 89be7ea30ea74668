"""GeoTIFF fixtures."""

import tarfile

import numpy as np
import PIL.Image
import rasterio
import rasterio.warp
from rasterio import Affine

GRID = Affine(10, 0, 400_000, 0, -10, 5_800_000)


def pixels(shape=(3, 20, 30), dtype="uint16", seed=0):
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


def scene(path, values=None, descriptions=None, edit=None, **profile):
    values = pixels() if values is None else np.asarray(values)
    values = values.reshape(-1, *values.shape[-2:])
    count, height, width = values.shape
    profile = {"driver": "GTiff", "crs": "EPSG:32633", "transform": GRID} | profile
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", count=count, height=height, width=width, dtype=values.dtype, **profile
    ) as file:
        if descriptions:
            file.descriptions = descriptions
        if edit:
            edit(file)
        file.write(values)
    return path


def paged(path, planes):
    first, *others = map(PIL.Image.fromarray, planes)
    first.save(path, save_all=True, append_images=others)
    return path


def moved(across, down=0):
    return GRID @ Affine.translation(across, down)


def tarred(path, files, mode="w"):
    with tarfile.open(path, mode) as tar:
        for file in files:
            tar.add(file, f"./{file.name}")
    return path


def warped(path, sample, method="nearest", fill=np.nan):
    """GDAL's warp of a whole file onto a sample's grid, as floats."""
    with rasterio.open(path) as file:
        out = np.full((file.count, *sample["image"].shape[-2:]), fill, "float64")
        rasterio.warp.reproject(
            rasterio.band(file, file.indexes),
            out,
            dst_transform=Affine(*sample["transform"]),
            dst_crs=sample["crs"],
            dst_nodata=fill,
            resampling=rasterio.enums.Resampling[method],
        )
    return out


def ramp(shape=(1, 20, 30), dtype="float32"):
    """Values that change smoothly, so that a small error of place is a small error of value."""
    band, row, column = np.indices(shape)
    return (100 + 50 * band + 3 * row + 2 * column + 5 * np.sin(row + column)).astype(dtype)


def reassembled(tiles, original, field="image"):
    """The tiles, placed by their transforms alone, and where any lay."""
    canvas, covered = None, np.zeros(original.shape, bool)
    for tile in tiles:
        column, row = np.round(~original.transform @ tuple(tile["transform"][[2, 5]])).astype(int)
        assert Affine(*tile["transform"]).almost_equals(
            original.transform @ Affine.translation(column, row), 1e-7
        )
        values = tile[field][..., : original.height - row, : original.width - column]
        if canvas is None:
            canvas = np.zeros((*values.shape[:-2], *original.shape), values.dtype)
        where = np.s_[row : row + values.shape[-2], column : column + values.shape[-1]]
        canvas[..., *where], covered[where] = values, True
    return canvas, covered
