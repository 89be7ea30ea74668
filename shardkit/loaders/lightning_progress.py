"""Lightning's counts of epochs and batches. They are private, and only this module uses them.

Lightning has no public way to resume in the middle of an epoch whose length has changed, or one
that `max_steps` stopped.
"""

from typing import TYPE_CHECKING

from shardkit.base.callers import frames, module_of
from shardkit.base.private_api import PrivateApi

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_STAGES = ("ready", "started", "processed", "completed")
_COUNTERS = (
    "fit_loop.epoch_progress.current",
    "fit_loop.epoch_progress.total",
    "fit_loop.epoch_loop.batch_progress.current",
)
_SWITCHES = ("fit_loop.restarting", "reload_dataloaders_every_n_epochs")


def lightning_overfits() -> bool:
    """Whether the caller is Lightning setting a loader's epoch, in a fit with `overfit_batches`."""
    is_setting_epoch = False
    for frame in frames():
        is_setting_epoch |= frame.f_code.co_name == "_set_sampler_epoch"
        if is_setting_epoch and module_of(frame).endswith(".loops.fit_loop"):
            return bool(frame.f_locals["self"].trainer.overfit_batches)
    return False


class FitProgress:
    """How far a trainer's fit has come. Making one checks that Lightning has all that it uses."""

    def __init__(self, trainer: "Trainer") -> None:
        package = type(trainer.state).__module__.partition(".")[0]
        api = PrivateApi(package, "2.6", "resume in the middle of an epoch")
        # All are read first, since setting a name that Lightning has dropped would pass unnoticed.
        for counter in _COUNTERS:
            for stage in _STAGES:
                api.get(trainer, f"{counter}.{stage}")
        for switch in _SWITCHES:
            api.get(trainer, switch)
        self._trainer = trainer
        self._epochs, self._total_epochs, self._batches = (
            api.get(trainer, counter) for counter in _COUNTERS
        )

    @property
    def is_restarting(self) -> bool:
        """Whether Lightning is resuming from a checkpoint."""
        return bool(self._trainer.fit_loop.restarting)

    @property
    def epochs_done(self) -> int:
        """The epochs that Lightning counts as done."""
        return int(self._epochs.processed)

    @property
    def is_inside_epoch(self) -> bool:
        """Whether some of the epoch's batches have begun, but not all that Lightning will take."""
        return bool(0 < self._batches.ready < self._trainer.num_training_batches)

    def set_batches_done(self, done: int) -> None:
        """Correct the count by which Lightning ends an epoch, after the epoch's length changed."""
        if self._batches.ready:
            shift = done - self._batches.ready
            for stage in _STAGES:
                setattr(self._batches, stage, getattr(self._batches, stage) + shift)

    def reopen_epoch(self) -> None:
        """Count the latest epoch as unfinished.

        Lightning counts an epoch as done when `max_steps` or `max_time` stops it halfway. Under
        `max_steps` it also goes through the end of a finished one again, counting it twice.
        """
        for counter in (self._epochs, self._total_epochs):
            counter.processed = counter.completed = counter.started - 1
        self._trainer.fit_loop.restarting = True

    def reload_every_epoch(self) -> None:
        """Make Lightning ask for the training loader, and so for its length, before each epoch."""
        self._trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
