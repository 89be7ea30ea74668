"""A Lightning data module over any of the exact loaders."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from shardkit.base.errors import UsageError
from shardkit.base.extras import needs
from shardkit.core.schema import KEY, VALID
from shardkit.core.source import Source
from shardkit.datasets import opening
from shardkit.loaders.schedule import Schedule
from shardkit.loaders.torch import TorchLoader
from shardkit.storage.paths import Inputs

with needs("lightning"):
    import torch
    from lightning.pytorch import LightningDataModule, Trainer

__all__ = ["ShardDataModule", "predictions_by_key"]

Data = Source | Inputs

# What shapes the training order and must not reach evaluation, which takes each sample once.
_TRAINING_ONLY = ("shuffle", "shuffle_window", "weights", "epoch_size", "last_batch", "rotate")


class ShardDataModule(LightningDataModule):
    """Training is reshuffled each epoch and resumes from mid-epoch checkpoints.

    Evaluation keeps the order and pads, so that all ranks take equal steps: weight metrics by
    `batch["__valid__"]`, and they equal those of one process.

    Args:
        train, val, test, predict: Each a source, or a path for `shardkit.open`.
        batch_size: For each rank.
        loader: `TorchLoader`, `DaliLoader`, `ChunkedLoader` or `Loader`.
        train_options, eval_options: Loader arguments for one side, such as `transforms`.
        options: Loader arguments for both. Those that shape the order go to training alone.
    """

    def __init__(
        self,
        train: Data | None = None,
        val: Data | None = None,
        test: Data | None = None,
        predict: Data | None = None,
        *,
        batch_size: int,
        loader: Callable[..., Schedule] = TorchLoader,
        train_options: Mapping[str, Any] | None = None,
        eval_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.batch_size = batch_size
        self._data = {"train": train, "val": val, "test": test, "predict": predict}
        self._loader = loader
        self._train_options = {**options, **(train_options or {})}
        shared = {name: value for name, value in options.items() if name not in _TRAINING_ONLY}
        self._eval_options = {"shuffle": False, **shared, **(eval_options or {})}
        self._train_loader: Schedule | None = None
        self._restored: dict[str, Any] | None = None

    def _make(self, split: str, options: Mapping[str, Any]) -> Schedule:
        if (data := self._data[split]) is None:
            raise UsageError(f"this ShardDataModule has no {split} data; pass {split}=")
        is_path = isinstance(data, str | os.PathLike | list | tuple)
        if is_path and not getattr(self._loader, "takes_paths", False):
            data = opening.open(data)  # type: ignore[arg-type]
        given = {"batch_size": self.batch_size, **options}
        if trainer := self.trainer:
            given = {"rank": trainer.global_rank, "world_size": trainer.world_size, **given}
            device = trainer.strategy.root_device
            if device.type == "cuda" and "device_id" in inspect.signature(self._loader).parameters:
                given.setdefault("device_id", device.index)  # With devices=[2, 3], not LOCAL_RANK.
        return self._loader(data, **given)

    def train_dataloader(self) -> Schedule:
        earlier, loader = self._train_loader, self._make("train", self._train_options)
        self._train_loader, saved, self._restored = loader, self._restored, None
        if saved:
            loader.load_state_dict(saved["train"])
        if not (trainer := self.trainer):
            return loader
        epochs: Any = trainer.fit_loop.epoch_progress.current
        counted_as_done = epochs.processed > loader.epoch
        if saved and counted_as_done and (saved["unfinished"] or trainer.fit_loop.restarting):
            _reopen_epoch(trainer)
        if self._train_options.get("rotate"):
            # Its length changes with the epoch, and Lightning asks for it only on a reload.
            trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
            loader.set_epoch(trainer.current_epoch)
        if saved and saved["train"]["position"]:
            _set_batches_done(trainer, len(loader) - loader.remaining)
        elif trainer.fit_loop.restarting and earlier is not None and not earlier.remaining:
            # Resumed at an epoch's last batch: Lightning must still see that epoch as complete.
            _set_batches_done(trainer, len(loader))
        return loader

    def val_dataloader(self) -> Schedule | list[Schedule]:
        return [] if self._data["val"] is None else self._make("val", self._eval_options)

    def test_dataloader(self) -> Schedule:
        return self._make("test", self._eval_options)

    def predict_dataloader(self) -> Schedule:
        return self._make("predict", self._eval_options)

    def state_dict(self) -> dict[str, Any]:
        if self._train_loader is None:
            return {}
        # An epoch that `limit_train_batches` ended is finished, though the loader has more.
        unfinished = self.trainer is not None and (
            0
            < self.trainer.fit_loop.epoch_loop.batch_progress.current.ready
            < self.trainer.num_training_batches
        )
        return {"train": self._train_loader.state_dict(), "unfinished": unfinished}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer is None or self.trainer.state.fn == "fit":
            self._restored = state_dict


def _set_batches_done(trainer: Trainer, done: int) -> None:
    """Lightning ends an epoch by its batch count, which another epoch length makes stale."""
    counter = trainer.fit_loop.epoch_loop.batch_progress.current
    if counter.ready:
        shift = done - counter.ready
        for stage in ("ready", "started", "processed", "completed"):
            setattr(counter, stage, getattr(counter, stage) + shift)


def _reopen_epoch(trainer: Trainer) -> None:
    """Lightning counts an epoch as done when `max_steps` or `max_time` stops it halfway.

    Under `max_steps` it also goes through the end of a finished one again, counting it twice.
    """
    for counter in (trainer.fit_loop.epoch_progress.current, trainer.fit_loop.epoch_progress.total):
        counter.processed = counter.completed = counter.started - 1  # type: ignore[attr-defined]
    trainer.fit_loop.restarting = True


def predictions_by_key(batch: Mapping[str, Any], outputs: Any) -> dict[str, Any]:
    """Each real row of `outputs` under its sample's key. Return this from `predict_step`."""
    rows = outputs.detach().cpu() if isinstance(outputs, torch.Tensor) else outputs
    return {
        key: row
        for key, row, valid in zip(batch[KEY], rows, batch[VALID].tolist(), strict=True)
        if valid
    }
