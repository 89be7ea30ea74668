"""A dependency that has dropped a private name gives an error with its version and the way out."""

import re

import pytest
import rasterio

from shardkit.base.errors import UnsupportedVersionError
from shardkit.sources.geotiff.grid import Grid
from tests.support import needs
from tests.support.sources import Numbers


def refused(package, name):
    named = re.escape(f"{package.__name__} {package.__version__} has no ")
    return pytest.raises(UnsupportedVersionError, match=rf"{named}\S*{name}, .*install version \d")


def test_rasterio(monkeypatch):
    far_side = Grid(4, 4, rasterio.Affine(1, 0, 170, 0, -1, 2), "EPSG:4326")
    near_side = Grid(4, 4, rasterio.Affine.scale(10, -10), "+proj=ortho +lat_0=0 +lon_0=0")
    with monkeypatch.context() as patch, refused(rasterio, "CPLE_BaseError"):
        patch.delattr(rasterio._err, "CPLE_BaseError")
        patch.setattr(rasterio.warp, "transform", lambda *arguments: 1 / 0)
        far_side.footprint_in(near_side)
    assert far_side.footprint_in(near_side) is None


def test_dali(monkeypatch):
    needs.extra("dali")
    import nvidia.dali

    from shardkit.loaders.dali import DaliLoader

    with monkeypatch.context() as patch:
        patch.delattr(nvidia.dali.Pipeline, "_shutdown")
        with refused(nvidia.dali, "_shutdown"):
            DaliLoader(Numbers(4), 2, device="cpu")


@pytest.mark.parametrize("name", ["epoch_progress", "reload_dataloaders_every_n_epochs"])
def test_lightning(name):
    needs.extra("lightning")
    import lightning

    from shardkit.loaders.lightning import ShardDataModule

    data = ShardDataModule(Numbers(4), batch_size=2)
    data.trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
    assert len(data.train_dataloader()) == 2
    delattr(data.trainer if hasattr(data.trainer, name) else data.trainer.fit_loop, name)
    with refused(lightning, rf"{name}\S*"):
        data.train_dataloader()
