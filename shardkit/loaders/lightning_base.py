"""One base class for the data modules of `lightning` and of `pytorch_lightning`.

They are two copies of one library, often installed together, and each trainer takes only its own.
"""

import importlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from shardkit.base.extras import needs

# A trainer prefers these to the model's, or waits for all ranks, if they differ from its defaults.
_COMPARED_HOOKS = (
    "prepare_data",
    "on_before_batch_transfer",
    "transfer_batch_to_device",
    "on_after_batch_transfer",
)


def _installed_bases() -> dict[type, type]:
    """Each installed package's `Trainer` to its `LightningDataModule`."""
    packages = []
    for name in ("lightning.pytorch", "pytorch_lightning"):
        with suppress(ModuleNotFoundError):
            packages.append(importlib.import_module(name))
    if not packages:
        with needs("lightning"):  # Fails again, and this time says what to install.
            importlib.import_module("lightning.pytorch")
    return {package.Trainer: package.LightningDataModule for package in packages}


_BASES = _installed_bases()


class _DefaultHook:
    """A hook as the package of the module's trainer defines it, so that it is not overridden."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, owner: type) -> Any:
        trainer = getattr(module, "trainer", None)
        matching = [base for kind, base in _BASES.items() if isinstance(trainer, kind)]
        base = next(iter(matching or _BASES.values()))
        return getattr(base, self._name).__get__(module, owner)


if TYPE_CHECKING:
    from lightning.pytorch import LightningDataModule

    DataModule = LightningDataModule
else:
    _HOOKS = {name: _DefaultHook(name) for name in _COMPARED_HOOKS}
    DataModule = type("DataModule", tuple(_BASES.values()), _HOOKS)
