"""A small Lightning job, which the tests run in one process or, over gloo, in two."""

import argparse
import json
import os
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from shardkit.loaders.lightning import ShardDataModule, predictions_by_key


class Recorder(lightning.LightningModule):
    """Learns a line, and notes what it was given."""

    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)
        self.trained, self.metrics = [], []

    def forward(self, batch):
        return self.line(batch["number"][:, None] / 100)[:, 0]

    def training_step(self, batch, _):
        keys = list(predictions_by_key(batch, batch["number"]))
        self.trained.append({"epoch": self.current_epoch, "keys": keys})
        return (self(batch) - 1).square().mean()

    def on_validation_epoch_start(self):
        self.sums = torch.zeros(2, dtype=torch.float64)

    def validation_step(self, batch, _):
        valid = batch["__valid__"]
        self.sums += torch.stack([batch["number"][valid].square().sum(), valid.sum()])

    test_step = validation_step
    on_test_epoch_start = on_validation_epoch_start

    def on_validation_epoch_end(self):
        total, count = self.trainer.strategy.reduce(self.sums, reduce_op="sum")
        self.metrics.append(float(total / count))

    on_test_epoch_end = on_validation_epoch_end

    def predict_step(self, batch, _):
        return predictions_by_key(batch, batch["number"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def run(data_module, folder, devices=1, resume=None, epochs=2, saving=None, **options):
    """Train, test and predict, by default with a checkpoint after every step."""
    model = Recorder()
    saver = ModelCheckpoint(folder, "{step}", save_top_k=-1, **saving or {"every_n_train_steps": 1})
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=devices,
        strategy="ddp" if devices > 1 else "auto",
        max_epochs=epochs,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )
    trainer.fit(model, data_module, ckpt_path=resume)
    trainer.test(model, data_module, verbose=False)
    parts = trainer.predict(model, data_module)
    predicted = [(key, int(value)) for part in parts for key, value in part.items()]
    record = {"trained": model.trained, "metrics": model.metrics, "predicted": predicted}
    Path(folder).mkdir(exist_ok=True)
    Path(folder, f"rank{trainer.global_rank}.json").write_text(json.dumps(record))
    return record


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("data", "folder"):
        parser.add_argument(name)
    parser.add_argument("--resume")
    given = parser.parse_args()
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    run(ShardDataModule(*[given.data] * 4, batch_size=8), given.folder, 2, given.resume)
