"""ERA5 into shards, a two-step rollout trained on them, and its forecasts scored in xarray.

    python recipes/era5_forecast/run.py [--data PATH...] [--target t2m] [--lead 6h]

PATH is Zarr stores or CDS downloads. Without it, a store is generated. The model is trained twice:
from the shards, and straight from the input. Needs the dali extra.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import nn

import shardkit
from shardkit.loaders.dali import DaliLoader
from shardkit.series import area_weights, write_forecasts
from shardkit.sources import ERA5

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DALI_DEVICE = "gpu" if DEVICE.type == "cuda" else "cpu"
VALIDATION_SHARE = 0.2
ROLLOUT_STEPS = 2
FORCINGS = ["tisr", "local_day_sin", "local_day_cos"]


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
    """Predicts each step's change from the state and the forcings. Untrained, it is persistence."""

    def __init__(self, pairs):
        super().__init__()
        channels = pairs.channels("targets")
        width = len(channels) + 2 * len(FORCINGS)  # The forcings before and after the step.
        self.net = nn.Sequential(
            nn.Conv2d(width, 16, 5, padding=2, padding_mode="replicate"),
            nn.GELU(),
            nn.Conv2d(16, len(channels), 5, padding=2, padding_mode="replicate"),
        )
        for parameter in self.net[-1].parameters():
            nn.init.zeros_(parameter)
        # Inputs are scaled by the channels' deviations, and residuals by those of the differences.
        _, std = pairs.normalization.figures(channels)
        _, diff_std = pairs.residual_scaling.figures(channels)
        self.register_buffer("to_inputs", torch.tensor(diff_std / std).float()[:, None, None])

    def forward(self, batch):
        """The change since the start at each lead, as the targets have it."""
        start, change, changes = batch["inputs"].nan_to_num(), 0, []
        for step in range(ROLLOUT_STEPS):
            state = start + change * self.to_inputs
            forcings = batch["forcings"][:, step : step + 2].flatten(1, 2)
            change = change + self.net(torch.cat([state, forcings], dim=1))
            changes.append(change)
        return torch.stack(changes, dim=1)


def trained(pairs, given):
    torch.manual_seed(0)
    model = Forecaster(pairs).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    weights = torch.from_numpy(area_weights(pairs)).to(DEVICE)
    loader = DaliLoader(pairs, given.batch_size, device=DALI_DEVICE)
    for _ in range(given.epochs):
        for batch in loader:
            error = (model(batch) - batch["targets"]).nan_to_num()  # NaN over land.
            optimizer.zero_grad()
            (weights * error**2).mean().backward()
            optimizer.step()
    return model.requires_grad_(False)


def channel(dataset, name):
    """A variable, or one of its levels for a name such as z_500."""
    if name in dataset:
        return dataset[name]
    variable, _, level = name.rpartition("_")
    return dataset[variable].sel(level=float(level))


def print_scores(path, val, target):
    """The area-weighted RMSE of the forecasts and of persistence, in the target's own units."""
    forecasts = channel(xr.open_zarr(path, chunks=None), target)
    series = channel(val.to_xarray(names="short"), target)
    truth = series.rename(time="valid_time").sel(valid_time=forecasts.valid_time)
    persistence = series.sel(time=forecasts.time)
    weights = np.cos(np.radians(truth.latitude))

    for lead in forecasts.prediction_timedelta.values:
        errors = (
            (each - truth).sel(prediction_timedelta=lead) for each in (forecasts, persistence)
        )
        model, baseline = (float((error**2).weighted(weights).mean()) ** 0.5 for error in errors)
        hours = lead / np.timedelta64(1, "h")
        print(f"  {target} at +{hours:g}h: validation RMSE {model:.4g}, persistence {baseline:.4g}")


def train_and_score(splits, path, given):
    leads = pd.Timedelta(given.lead) * np.arange(1, ROLLOUT_STEPS + 1)
    train, val = (
        split.windows(lead=leads, forcings=FORCINGS, residual=True, normalize=splits["train"])
        for split in splits.values()
    )
    model = trained(train, given)
    predictions = ((b, model(b)) for b in DaliLoader(val, given.batch_size, device=DALI_DEVICE))
    count = write_forecasts(val, predictions, path, names="short", overwrite=True)
    print(f"  {count} forecasts are in {path}")
    channels = val.channels("targets")
    target = given.target or ("t2m" if "t2m" in channels else channels[0])
    print_scores(path, splits["val"], target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+")
    parser.add_argument("--target", help="the channel to score; by default t2m, or else the first")
    parser.add_argument("--lead", default="6h", help="one step of the rollout")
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
    print("From shards:")
    train_and_score(converted, given.output / "forecasts.zarr", given)
    print("Straight from the input:")
    train_and_score(direct, given.output / "direct_forecasts.zarr", given)


if __name__ == "__main__":
    main()
