"""ERA5 into shards, and a small forecast model trained through DaliLoader.

    python recipes/era5_forecast/run.py [--data PATH...] [--target t2m] [--lead 6h]

PATH is Zarr stores or CDS downloads. Without it, a store is generated. The model is trained twice:
from the shards, and straight from the input. Needs the dali extra.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch import nn

import shardkit
from shardkit.loaders.dali import DaliLoader
from shardkit.series import Normalization, area_weights
from shardkit.sources import ERA5

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
VALIDATION_SHARE = 0.2


def generate(path, steps=120):
    """Waves that travel east, and a temperature that follows them."""
    rng = np.random.default_rng(0)
    step, y, x = np.indices((steps, 32, 64))
    waves = sum(
        np.sin(k * 2 * np.pi * (x - 1.3 * step) / 64 + y * rng.random() + k) for k in (2, 3, 5)
    )
    fields = {"t2m": 280 + 5 * waves, "msl": 101_000 - 400 * np.roll(waves, 3, 2)}
    coordinates = {
        "time": np.datetime64("2020-01-01", "ns") + np.arange(steps) * np.timedelta64(6, "h"),
        "latitude": np.linspace(87, -87, 32),
        "longitude": np.arange(64) * 5.625,
    }
    variables = {name: (list(coordinates), v.astype("float32")) for name, v in fields.items()}
    xr.Dataset(variables, coordinates).to_zarr(path, mode="w", zarr_format=2)
    return path


class Forecaster(nn.Module):
    """Predicts the change of one channel, so an untrained model is persistence."""

    def __init__(self, channels, target):
        super().__init__()
        self.target = channels.index(target)
        self.net = nn.Sequential(
            nn.Conv2d(len(channels), 16, 5, padding=2, padding_mode="replicate"),
            nn.GELU(),
            nn.Conv2d(16, 1, 5, padding=2, padding_mode="replicate"),
        )
        for parameter in self.net[-1].parameters():
            nn.init.zeros_(parameter)

    def persistence(self, inputs):
        return inputs[:, self.target, None]

    def forward(self, inputs):
        return self.persistence(inputs) + self.net(inputs.nan_to_num())


def train_and_score(splits, given):
    """The area-weighted RMSE of the model and of persistence, in the target's own units."""
    figures = Normalization.of(splits["train"])
    channels = splits["train"].schema["data"].channels
    target = given.target or ("t2m" if "t2m" in channels else channels[0])
    train, val = (
        split.windows(targets=target, lead=given.lead, normalize=figures)
        for split in splits.values()
    )
    weights = torch.from_numpy(area_weights(val)).to(DEVICE)
    device = "gpu" if DEVICE.type == "cuda" else "cpu"

    torch.manual_seed(0)
    model = Forecaster(channels, *train.schema["targets"].channels).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    loader = DaliLoader(train, given.batch_size, device=device)
    for _ in range(given.epochs):
        for batch in loader:
            error = (model(batch["inputs"]) - batch["targets"]).nan_to_num()  # NaN over land.
            optimizer.zero_grad()
            (weights * error**2).mean().backward()
            optimizer.step()

    model.requires_grad_(False)
    squares, total = torch.zeros(2, device=DEVICE), 0
    for batch in DaliLoader(val, given.batch_size, device=device, last_batch="partial"):
        truth = val.denormalize(batch["targets"])
        forecasts = torch.stack([model(batch["inputs"]), model.persistence(batch["inputs"])])
        squares += (weights * (val.denormalize(forecasts) - truth) ** 2).flatten(1).nansum(1)
        total += (weights * truth.isfinite()).sum()
    error, persistence = (squares / total).sqrt().tolist()
    return f"{target} at +{given.lead}: validation RMSE {error:.4g}, persistence {persistence:.4g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+")
    parser.add_argument("--target", help="by default t2m, or else the first channel")
    parser.add_argument("--lead", default="6h")
    parser.add_argument("--output", type=Path, default=Path("demo/era5_forecast"))
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=3)
    given = parser.parse_args()

    source = ERA5(given.data or generate(given.output / "era5.zarr"))
    cut = round(len(source) * (1 - VALIDATION_SHARE))  # Steps are in time order.
    direct = {"train": source.subset(slice(cut)), "val": source.subset(slice(cut, None))}
    shards = given.output / "shards"
    print(shardkit.convert(direct, shards, overwrite=True))
    print(verdict := shardkit.verify(shards))
    if not verdict:
        raise SystemExit(1)
    converted = {name: shardkit.open(shards / name) for name in direct}
    print("From shards,", train_and_score(converted, given))
    print("Straight from the input,", train_and_score(direct, given))


if __name__ == "__main__":
    main()
