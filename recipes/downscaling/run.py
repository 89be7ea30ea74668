"""A downscaling model, trained on aligned crops of a coarse and a fine dataset that are merged.

    python recipes/downscaling/run.py [--data PATH...] [--channel t2m]

PATH is the fine data, on a latitude-longitude grid; without it, a file is generated. The coarse
data is its mean over blocks of 4 by 4 points. Needs the torch extra.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch import nn

import shardkit
from shardkit.loaders.torch import TorchLoader
from shardkit.series import Normalization, stored_as
from shardkit.sources import ERA5
from shardkit.transforms import RandomCrop

FACTOR = 4
CROP = 8  # In coarse points.


def generate(path, steps=80):
    """Temperature waves of random phase, some of which the coarse grid barely resolves."""
    rng = np.random.default_rng(0)
    y, x = np.indices((49, 96))
    t2m = 280 + sum(
        3 * np.sin(down * y + across * x + rng.uniform(0, 2 * np.pi, (steps, 1, 1)))
        for down, across in [(0.1, 0.2), (0.45, -0.15), (0.2, 0.5)]
    )
    coordinates = {
        "time": xr.date_range("2020-01-01", periods=steps, freq="6h"),
        "latitude": 55 - 0.25 * y[:, 0],
        "longitude": 0.25 * x[0],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    xr.Dataset({"t2m": (list(coordinates), t2m.astype("float32"))}, coordinates).to_netcdf(path)
    return path


def coarse_and_fine(fine, folder):
    """Two datasets of the same area, converted apart, as data from two providers would be."""
    _, rows, columns = fine.schema["data"].shape
    fine = fine.crop(rows=slice(rows - rows % FACTOR), columns=slice(columns - columns % FACTOR))
    means = fine.to_xarray().coarsen(latitude=FACTOR, longitude=FACTOR).mean()
    for name, source in {"coarse": ERA5(means), "fine": fine}.items():
        shardkit.convert(source, folder / name, overwrite=True)
    return {name: shardkit.open(folder / name) for name in ("coarse", "fine")}


class Downscaler(nn.Module):
    """Bilinear interpolation, and a learnt correction of it."""

    def __init__(self):
        super().__init__()
        self.interpolate = nn.Upsample(scale_factor=FACTOR, mode="bilinear")
        self.detail = nn.Sequential(
            nn.Conv2d(1, 32, 3, padding=1, padding_mode="replicate"),
            nn.GELU(),
            nn.Conv2d(32, FACTOR**2, 3, padding=1, padding_mode="replicate"),
            nn.PixelShuffle(FACTOR),
        )

    def forward(self, coarse):
        return self.interpolate(coarse) + self.detail(coarse)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+")
    parser.add_argument("--channel", default="t2m")
    parser.add_argument("--output", type=Path, default=Path("demo/downscaling"))
    parser.add_argument("--epochs", type=int, default=20)
    given = parser.parse_args()

    source = ERA5(given.data or generate(given.output / "fine.nc"), vars=given.channel)
    sides = coarse_and_fine(source, given.output)
    cut = len(source) * 4 // 5  # Steps are in time order.
    figures = Normalization.of(sides["fine"].subset(slice(cut)))
    normalised = [
        stored_as(side, "float32", figures).rename({"data": n}) for n, side in sides.items()
    ]
    pairs = shardkit.merge(normalised, on="time")

    torch.manual_seed(0)
    model = Downscaler()
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    # One box is drawn for the tuple, and each field is cut at its own resolution.
    crops = {("coarse", "fine"): [RandomCrop(CROP)]}
    loader = TorchLoader(pairs.subset(slice(cut)), 8, transforms=crops)
    for _ in range(given.epochs):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(batch["coarse"]), batch["fine"]).backward()
            optimizer.step()
    misfit = (nn.functional.avg_pool2d(batch["fine"], FACTOR) - batch["coarse"]).abs().max()
    print(f"Crops of {CROP} and {batch['fine'].shape[-1]} points, aligned to within {misfit:.1e}")

    model.requires_grad_(False)
    squares = []
    for batch in TorchLoader(pairs.subset(slice(cut, None)), 8, last_batch="partial"):
        both = torch.stack([model(batch["coarse"]), model.interpolate(batch["coarse"])])
        squares.append(((both - batch["fine"]) ** 2).mean((2, 3, 4)))
    (std,) = figures.figures(source.schema["data"].channels)[1]
    error, bilinear = (torch.cat(squares, dim=1).mean(1).sqrt() * std).tolist()
    print(f"{given.channel}: validation RMSE {error:.4g}, bilinear {bilinear:.4g}")


if __name__ == "__main__":
    main()
