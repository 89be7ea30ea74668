"""The checks of DaliLoader that need a CUDA GPU: `pytest -m gpu`."""

import numpy as np
import pytest

import shardkit
from shardkit.loaders import Loader
from shardkit.transforms import eval_transforms, train_transforms
from tests.support import needs
from tests.support.sources import Numbers

needs.extra("dali")

import torch

from shardkit.loaders.dali import DaliLoader

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not torch.cuda.is_available(), reason="needs a GPU and a CUDA build of torch"
    ),
]


@pytest.fixture
def on_gpu():
    return lambda *given, **options: DaliLoader(*given, device="gpu", **options)


@pytest.mark.parametrize("preset", [train_transforms, eval_transforms])
def test_batches_arrive_on_the_gpu_equal_to_the_hosts(on_gpu, format, mixed, preset):
    data, options = (
        shardkit.open(mixed[format]),
        {"transforms": {"image": preset(24, mean=0, std=1)}},
    )
    for found, expected in zip(on_gpu(data, 5, **options), Loader(data, 5, **options), strict=True):
        assert found["__key__"] == expected["__key__"]
        assert found["__valid__"].tolist() == expected["__valid__"].tolist()
        assert all(found[name].is_cuda for name in ("image", "label", "grid", "half"))
        assert np.abs(found["image"].cpu().numpy() - expected["image"]).mean() < 2 / 255
        for name in ("label", "grid", "half", "boxes"):
            for row, value in zip(found[name], expected[name], strict=True):
                assert np.array_equal(row.cpu().numpy(), value)


def test_a_batch_is_not_reused_while_kernels_still_read_it(on_gpu):
    source = Numbers(64).map(lambda sample: {"x": np.full(1 << 20, sample["number"], "float32")})
    extremes = []
    for batch in on_gpu(source, 2, shuffle=False):
        torch.cuda._sleep(10**7)  # The GPU falls behind the loader.
        extremes.append(torch.stack(batch["x"].aminmax()))
    assert torch.stack(extremes).tolist() == [[n, n + 1] for n in range(0, 64, 2)]
