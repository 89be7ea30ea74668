"""`ShardDataModule` under both of Lightning's import names."""

import importlib

import pytest

from tests.support import needs
from tests.support.cli import python
from tests.support.sources import Numbers

needs.extra("lightning")

from shardkit.loaders.lightning import ShardDataModule
from tests.support.lightning_models import fit, recorder

ONLY_THE_OLD_NAME = """
import sys
sys.modules["lightning"] = None
import pytorch_lightning
from shardkit.loaders.lightning import ShardDataModule
from tests.support.lightning_models import fit
from tests.support.sources import Numbers
print(fit(pytorch_lightning, ShardDataModule(Numbers(3), batch_size=2, shuffle=False)))
"""


def test_where_only_pytorch_lightning_is_installed():
    assert python("-c", ONLY_THE_OLD_NAME).stdout.strip() == str([[[0, 1], [2]]] * 2)


@pytest.mark.parametrize("name", ["lightning", "pytorch_lightning"])
def test_the_models_batch_hooks_run_unless_a_data_module_has_its_own(name, monkeypatch):
    package = importlib.import_module(name)
    # As if the two packages were of different versions.
    monkeypatch.setattr(
        package.LightningDataModule, "on_after_batch_transfer", lambda self, batch, _: batch
    )

    def adding(amount):
        return lambda self, batch, _: batch | {"number": batch["number"] + amount}

    class Model(recorder(package)):
        on_after_batch_transfer = adding(10)

    class OwnHook(ShardDataModule):
        on_after_batch_transfer = adding(20)

    for kind, first in [(ShardDataModule, 10), (OwnHook, 20)]:
        data = kind(Numbers(2), batch_size=2, shuffle=False)
        assert fit(package, data, Model())[0] == [[first, first + 1]]


@pytest.mark.parametrize("name", ["lightning", "pytorch_lightning"])
def test_overfitting_leaves_out_the_weights(name):
    data = ShardDataModule(Numbers(9), batch_size=2, weights=range(9), epoch_size=6)
    assert fit(importlib.import_module(name), data, overfit_batches=1) == [[[0, 1]]] * 2
