"""A Lightning data module over any of the exact loaders."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.extras import needs
from shardkit.core.schema import KEY, VALID
from shardkit.core.source import Source
from shardkit.datasets import opening
from shardkit.loaders.lightning_base import DataModule
from shardkit.loaders.lightning_progress import FitProgress
from shardkit.loaders.schedule import Schedule
from shardkit.loaders.torch import TorchLoader
from shardkit.storage.paths import Inputs

with needs("lightning"):
    import torch

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

__all__ = ["ShardDataModule", "predictions_by_key"]

Data = Source | Inputs

_CHOOSE_SAMPLES = ("shuffle", "shuffle_window", "weights", "epoch_size", "rotate")
# What shapes the training order and must not reach evaluation, which takes each sample once.
_TRAINING_ONLY = (*_CHOOSE_SAMPLES, "last_batch")


class ShardDataModule(DataModule):
    """A Lightning data module over datasets or any other sources.

    Training is reshuffled each epoch and resumes from mid-epoch checkpoints.
    Evaluation keeps the order and pads, so that all ranks take equal steps: weight metrics by
    `batch["__valid__"]`, and they equal those of one process. It serves the trainers of both
    `lightning` and `pytorch_lightning`. The loader is given the trainer's GPU, unless the options
    name a `device`.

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
        data = self._data[split]
        if data is None:
            raise UsageError(f"this ShardDataModule has no {split} data; pass {split}=")
        is_path = isinstance(data, str | os.PathLike | list | tuple)
        if is_path and not getattr(self._loader, "takes_paths", False):
            data = opening.open(data)  # type: ignore[arg-type]
        given = {"batch_size": self.batch_size, **self._placement(options), **options}
        return self._loader(data, **given)

    def _placement(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The loader arguments that the trainer decides: the rank, and the GPU."""
        if not self.trainer:
            return {}
        has_group = options.get("process_group") is not None
        has_ranks = has_group or options.keys() >= {"rank", "world_size"}
        placement = {} if has_ranks else _data_parallel_ranks(self.trainer)
        return placement | _gpu_arguments(self._loader, self.trainer.strategy.root_device)

    def _options_for_fit(self) -> dict[str, Any]:
        """The training options. `overfit_batches` asks for the same first batches each epoch."""
        if not self.trainer or not self.trainer.overfit_batches:  # type: ignore[attr-defined]
            return self._train_options
        options = self._train_options
        kept = {name: value for name, value in options.items() if name not in _CHOOSE_SAMPLES}
        return kept | {"shuffle": False}

    @override
    def train_dataloader(self) -> Schedule:
        earlier, saved = self._train_loader, self._restored
        loader = self._make("train", self._options_for_fit())
        self._train_loader, self._restored = loader, None
        if saved:
            loader.load_state_dict(saved["train"])
        if self.trainer:
            self._align(self.trainer, loader, earlier, saved)
        return loader

    def _align(
        self,
        trainer: "Trainer",
        loader: Schedule,
        earlier: Schedule | None,
        saved: Mapping[str, Any] | None,
    ) -> None:
        """Make the trainer's counts agree with a new loader, which follows the `earlier` one."""
        progress = FitProgress(trainer)
        counted_as_done = progress.epochs_done > loader.epoch
        if saved and counted_as_done and (saved["unfinished"] or progress.is_restarting):
            progress.reopen_epoch()
        if self._options_for_fit().get("rotate"):  # The loader's length changes with the epoch.
            progress.reload_every_epoch()
            loader.set_epoch(trainer.current_epoch)
        if saved and saved["train"]["position"]:
            progress.set_batches_done(len(loader) - loader.remaining)
        elif progress.is_restarting and earlier is not None and not earlier.remaining:
            # Resumed at an epoch's last batch: Lightning must still see that epoch as complete.
            progress.set_batches_done(len(loader))

    @override
    def val_dataloader(self) -> Schedule | list[Schedule]:
        return [] if self._data["val"] is None else self._make("val", self._eval_options)

    @override
    def test_dataloader(self) -> Schedule:
        return self._make("test", self._eval_options)

    @override
    def predict_dataloader(self) -> Schedule:
        return self._make("predict", self._eval_options)

    @override
    def state_dict(self) -> dict[str, Any]:
        if self._train_loader is None:
            return {}
        # An epoch that `limit_train_batches` ended is finished, though the loader has more.
        unfinished = self.trainer is not None and FitProgress(self.trainer).is_inside_epoch
        return {"train": self._train_loader.state_dict(), "unfinished": unfinished}

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer is None or self.trainer.state.fn == "fit":
            self._restored = state_dict


def _gpu_arguments(loader: Callable[..., Schedule], device: torch.device) -> dict[str, Any]:
    """The argument that tells a loader the trainer's GPU, if there is one and it takes one."""
    if device.type != "cuda":
        return {}
    parameters = inspect.signature(loader).parameters
    if "device_id" in parameters:
        return {"device_id": device.index}  # With devices=[2, 3], it is not LOCAL_RANK.
    # A default, as `functools.partial` sets one, is the user's choice.
    is_open = "device" in parameters and parameters["device"].default is None
    return {"device": device} if is_open else {}


def _data_parallel_ranks(trainer: "Trainer") -> dict[str, Any]:
    """The loader arguments for this process's share. Ranks that split one model read alike."""
    mesh = getattr(trainer.strategy, "device_mesh", None)
    if mesh is not None and "data_parallel" in (mesh.mesh_dim_names or ()):
        return {"process_group": mesh["data_parallel"]}
    whole_job = {"rank": trainer.global_rank, "num_replicas": trainer.world_size}
    share = trainer.distributed_sampler_kwargs or whole_job
    return {"rank": share["rank"], "world_size": share["num_replicas"]}


def predictions_by_key(batch: Mapping[str, Any], outputs: Any) -> dict[str, Any]:
    """Each real row of `outputs` under its sample's key. Return this from `predict_step`."""
    rows = outputs.detach().cpu() if isinstance(outputs, torch.Tensor) else outputs
    return {
        key: row
        for key, row, valid in zip(batch[KEY], rows, batch[VALID].tolist(), strict=True)
        if valid
    }
