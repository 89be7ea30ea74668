"""A fit that notes its batches, under either of Lightning's import names."""

import torch

from tests.support.epochs import real


def recorder(package):
    class Recorder(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.line, self.epochs = torch.nn.Linear(1, 1), []

        def on_train_epoch_start(self):
            self.epochs.append([])

        def training_step(self, batch, _):
            self.epochs[-1].append(real(batch))
            return self.line(batch["number"][:, None] / 100).square().mean()

        def predict_step(self, batch, _):
            return real(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Recorder


def fit(package, data, model=None, **options):
    """The real rows of each step of two epochs."""
    model = model or recorder(package)()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = package.Trainer(
        accelerator="cpu", max_epochs=2, enable_checkpointing=False, **quiet, **options
    )
    trainer.fit(model, data)
    return model.epochs
