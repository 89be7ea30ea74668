"""Earth Engine supertiles into patches, a land-cover model in Lightning, and predicted GeoTIFFs.

    python recipes/landcover/run.py [--data FOLDER --val COUNTRY... --test COUNTRY...]

FOLDER holds tars named like kenya-000.tar, of 10-band GeoTIFFs with -inf where data is missing.
Without it, three countries are generated. Needs the lightning extra.
"""

import argparse
import tarfile
from pathlib import Path

import lightning
import numpy as np
import rasterio
import torch
from torch import nn

import shardkit
from shardkit.loaders.lightning import ShardDataModule
from shardkit.loaders.torch import TorchLoader
from shardkit.sources.geotiff import ByBand, GeoTiffs, write_predictions
from shardkit.transforms import RandomHorizontalFlip, RandomQuarterTurn

IGNORE = -1
CLASSES = ["water", "trees", "flooded", "crops", "bare", "rangeland", "rural", "urban"]
SETTLEMENT = ByBand(8, {(10, 11, 12, 13, "missing"): 6, (21, 22, 23, 30): 7})  # GHS-SMOD
ESRI = {1: 0, 2: 1, 4: 2, 5: 3, 8: 4, 11: 5, 7: SETTLEMENT, (9, 10, 12): "ignore"}
NIGHT_LIGHT = (-1.5, 193565)
COUNTRY = r"^(.+?)[-_.]?\d*/"  # The tar's name without its number.


def convert(data, output, val, test):
    patches = GeoTiffs(
        data,
        tile=250,
        edge="pad",
        bands=range(1, 8),
        clip={7: NIGHT_LIGHT},
        scale={range(1, 7): (1, 65455), 7: NIGHT_LIGHT},
        fill=0,
        label_band=10,
        class_map=ESRI,
        classes=CLASSES,
        ignore=IGNORE,
    )
    splits = patches.split({"train": "*", "val": val, "test": test}, by=COUNTRY)
    print(shardkit.convert(splits, output, overwrite=True))


class Segmenter(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.BatchNorm2d(7, momentum=0.5),
            nn.Conv2d(7, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, len(CLASSES), 1),
        )

    def forward(self, batch):
        return self.net(batch["image"].to(self.device))

    def training_step(self, batch, _):
        scores, label = self(batch), batch["label"].long()
        total = nn.functional.cross_entropy(scores, label, ignore_index=IGNORE, reduction="sum")
        return total / (label != IGNORE).sum().clamp(min=1)  # A batch may be all cloud.

    def on_validation_epoch_start(self):
        self.counts = torch.zeros(3, dtype=torch.int64, device=self.device)

    def validation_step(self, batch, _):
        valid = batch["__valid__"]  # Filler rows must not count.
        found, label = self(batch).argmax(1)[valid], batch["label"][valid]
        self.counts += torch.stack([valid.sum(), (found == label).sum(), (label != IGNORE).sum()])

    def on_validation_epoch_end(self):
        patches, right, labelled = self.trainer.strategy.reduce(self.counts, reduce_op="sum")
        split = "test" if self.trainer.testing else "validation"
        self.print(f"{split}: accuracy {right / labelled:.3f} on {patches} patches")

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step
    on_test_epoch_end = on_validation_epoch_end

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


class Patches(ShardDataModule):
    """Converts in `prepare_data`, which Lightning runs in one process only."""

    def __init__(self, given):
        self.given, self.folder, self.is_converted = given, given.output / "patches", False
        moves = [RandomHorizontalFlip(), RandomQuarterTurn()]
        super().__init__(
            *(self.folder / split for split in ("train", "val", "test")),
            batch_size=3,
            train_options={"transforms": {("image", "label"): moves}},
        )

    def prepare_data(self):
        if not self.is_converted:
            data = self.given.data or generate(self.given.output / "supertiles")
            convert(data, self.folder, self.given.val, self.given.test)
            self.is_converted = True


def generate(folder, side=500):
    """Fields of land cover, each kind with its own colour, and a missing corner."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    colours = rng.uniform(5000, 40000, (13, 6))
    for number, name in enumerate(["kenya-000", "kenya-001", "ghana-000", "malawi-000"]):
        cover, settlement = (
            np.kron(rng.choice(codes, (side // 25, side // 25)), np.ones((25, 25), int))
            for codes in ([1, 2, 4, 5, 7, 8, 10, 11], [11, 13, 22, 30])
        )
        reflectance = colours[cover].transpose(2, 0, 1) + rng.normal(0, 900, (6, side, side))
        light = rng.exponential(1, cover.shape) + 60 * (settlement > 20)
        bands = np.stack([*reflectance.round(), light, settlement, light, cover]).astype("float32")
        bands[:, :40, :60] = -np.inf
        grid = rasterio.Affine(30, 0, 300_000 + 30 * side * number, 0, -30, 9_000_000)
        scene = folder / "supertile.tif"
        with rasterio.open(scene, "w", "GTiff", side, side, 10, "EPSG:32736", grid, "float32") as f:
            f.write(bands)
        with tarfile.open(folder / f"{name}.tar", "w") as tar:
            tar.add(scene, "000.tif")
        scene.unlink()
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--val", nargs="+", default=["ghana"])
    parser.add_argument("--test", nargs="+", default=["malawi"])
    parser.add_argument("--output", type=Path, default=Path("demo/landcover"))
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--steps", type=int, default=30)
    given = parser.parse_args()

    lightning.seed_everything(0, verbose=False)
    model, data = Segmenter(), Patches(given)
    trainer = lightning.Trainer(
        devices=given.devices,
        max_steps=given.steps,
        val_check_interval=given.steps,
        check_val_every_n_epoch=None,
        barebones=True,
    )
    trainer.fit(model, data)
    trainer.test(model, data, verbose=False)
    if trainer.is_global_zero:
        test = shardkit.open(data.folder / "test")
        batches = TorchLoader(test, 8, shuffle=False, rank=0, world_size=1)
        model.eval().requires_grad_(False)
        predicted = ((batch, model(batch).argmax(1).byte()) for batch in batches)
        print("Wrote", *write_predictions(predicted, given.output / "predicted"))


if __name__ == "__main__":
    main()
