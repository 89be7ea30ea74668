"""A source of your own into chunked betons, and a stereo model trained on them through FFCV.

    python recipes/chunked_betons/run.py [--data FOLDER] [--devices N]

FOLDER holds one .npz file for each sample, with the fields of `StereoPairs.schema`. Without it,
scenes are generated. Needs the ffcv and lightning extras.
"""

import argparse
from pathlib import Path

import lightning
import numpy as np
import torch
from torch import nn

import shardkit
from shardkit import Array, Image, Scalar
from shardkit.loaders.ffcv import ChunkedLoader
from shardkit.loaders.lightning import ShardDataModule

SIDE = 32


class StereoPairs(shardkit.Source):
    """Two views of a scene, the mask of the nearest object, the cameras, and two numbers."""

    def __init__(self, files):
        self.files = files
        with np.load(files[0]) as first:
            size = first["mask"].shape
        self.schema = shardkit.Schema(
            left=Image(),
            right=Image(),
            mask=Array("uint8", size),
            camera_projection_matrices=Array("float64", (2, 3, 4)),
            depth=Scalar("float32"),
            scene=Scalar("int64"),
        )

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        with np.load(self.files[index]) as arrays:
            return {"__key__": self.files[index].stem, **arrays}


def generate(folder, count=250):
    """A textured square before a textured wall. The nearer it is, the more it shifts."""
    folder.mkdir(parents=True, exist_ok=True)
    for scene in range(count):
        rng = np.random.default_rng(scene)
        focal, baseline, shift = 40.0, 0.2, int(rng.integers(2, 6))
        cameras = np.tile(
            [[focal, 0, SIDE / 2, 0], [0, focal, SIDE / 2, 0], [0, 0, 1, 0]], (2, 1, 1)
        )
        cameras[1, 0, 3] = -focal * baseline
        wall, square = rng.integers(0, 256, (2, SIDE, SIDE, 3), "uint8")
        mask = np.zeros((SIDE, SIDE, 1), "uint8")
        top, left = rng.integers(6, SIDE - 14, 2)
        mask[top : top + 14, left : left + 14] = 1
        np.savez(
            folder / f"scene{scene:04}.npz",
            left=np.where(mask, square, wall),
            right=np.where(np.roll(mask, -shift, 1), np.roll(square, -shift, 1), wall),
            mask=mask[..., 0],
            camera_projection_matrices=cameras,
            depth=np.float32(focal * baseline / shift),
            scene=scene,
        )
    return folder


class Segmenter(lightning.LightningModule):
    """Finds the near object, from the difference between the views and the cameras' baseline."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(4, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, 1, 7, padding=3)
        )

    def forward(self, batch):
        difference = (batch["left"].float() - batch["right"]).abs().permute(0, 3, 1, 2) / 255
        camera = batch["camera_projection_matrices"][:, 1].float()
        baseline = (-camera[:, 0, 3] / camera[:, 0, 0]).view(-1, 1, 1, 1)
        return self.net(torch.cat([difference, baseline.expand_as(difference[:, :1])], 1))[:, 0]

    def training_step(self, batch, _):
        return nn.functional.binary_cross_entropy_with_logits(self(batch), batch["mask"].float())

    def on_validation_epoch_start(self):
        self.overlap = torch.zeros(2, device=self.device)

    def validation_step(self, batch, _):
        valid = batch["__valid__"]  # Filler rows must not count.
        found, true = self(batch)[valid] > 0, batch["mask"][valid] > 0
        self.overlap += torch.stack([(found & true).sum(), (found | true).sum()])

    def on_validation_epoch_end(self):
        intersection, union = self.trainer.strategy.reduce(self.overlap, reduce_op="sum")
        self.print(f"epoch {self.current_epoch}: validation IoU {intersection / union:.3f}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


class StereoData(ShardDataModule):
    """Converts in `prepare_data`, which Lightning runs in one process only."""

    def __init__(self, data, output):
        super().__init__(output / "train", output / "val", batch_size=16, loader=ChunkedLoader)
        self.data, self.output = data, output

    def prepare_data(self):
        pairs = StereoPairs(sorted((self.data or generate(self.output / "scenes")).glob("*.npz")))
        held_out = np.arange(len(pairs)) % 5 == 0
        for split, chosen in (("train", ~held_out), ("val", held_out)):
            target = self.output / split
            print(
                shardkit.convert(
                    pairs.subset(chosen), target, "beton", shard_samples=64, overwrite=True
                )
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--output", type=Path, default=Path("demo/chunked_betons"))
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=4)
    given = parser.parse_args()
    lightning.seed_everything(0, verbose=False)
    trainer = lightning.Trainer(
        devices=given.devices, max_epochs=given.epochs, num_sanity_val_steps=0, barebones=True
    )
    trainer.fit(Segmenter(), StereoData(given.data, given.output))


if __name__ == "__main__":
    main()
