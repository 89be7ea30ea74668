"""Stored numbers are finished on a CUDA GPU: `pytest -m gpu`."""

import functools

import pytest

from shardkit.transforms import train_transforms
from tests.support import needs

needs.extra("torch")

import torch

from shardkit.loaders.torch import TorchLoader
from tests.support import device_cases
from tests.support.device_cases import CASES, assert_equal_to_loaders

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not torch.cuda.is_available(), reason="needs a GPU and a CUDA build of torch"
    ),
]

torch_on_gpu = functools.partial(TorchLoader, device="cuda")


@pytest.fixture(params=["torch", "dali"])
def on_gpu(request):
    if request.param == "torch":
        return torch_on_gpu
    needs.extra("dali")
    from shardkit.loaders.dali import DaliLoader

    return functools.partial(DaliLoader, device="gpu")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return device_cases.write_datasets(tmp_path_factory.mktemp("stored"))


@pytest.mark.parametrize("name", CASES)
def test_results_on_the_gpu_equal_loaders(data, on_gpu, name):
    case = CASES[name]
    batch = assert_equal_to_loaders(on_gpu, case.source(data), transforms=case.transforms)
    assert all(batch[field][0].is_cuda for field in case.sent)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_uploads_pinned_pixels(data, dtype):
    photos, transforms = (
        data["scenes"].select("image"),
        {"image": train_transforms(16, dtype=dtype)},
    )
    assert_equal_to_loaders(torch_on_gpu, photos, transforms=transforms)
    loader = torch_on_gpu(photos, 5, transforms=transforms)
    step = next(loader.dealer.steps(loader._current_order(), 0))
    draft = loader._works.assembler.begin(step, loader._allocator(loader._works))
    pixels = torch.from_numpy(draft.columns["image"])
    assert (pixels.dtype, pixels.is_pinned()) == (torch.uint8, True)


def test_a_trainer_gets_batches_that_are_on_its_gpu_already(data):
    needs.extra("lightning")
    from lightning import LightningModule, Trainer

    from shardkit.loaders.lightning import ShardDataModule

    class Devices(LightningModule):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            return {"was_there": batch["inputs"].device == self.device}

        def predict_step(self, batch):
            return batch["was_there"]

    module = ShardDataModule(predict=device_cases.scaled(data), batch_size=5)
    trainer = Trainer(accelerator="gpu", devices=1, logger=False, enable_progress_bar=False)
    assert trainer.predict(Devices(), datamodule=module) == [True, True]
