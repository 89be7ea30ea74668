"""The second rank of a plain `srun`, on a machine with real GPUs."""

import pytest

from tests.support import needs
from tests.support.sources import Numbers

needs.extra("torch")

import torch

from shardkit.loaders.torch import TorchLoader

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


@pytest.fixture
def own_gpu(monkeypatch):
    """The GPU that the rank should get: the second, or the only one."""
    variables = {"SLURM_LOCALID": "1", "SLURM_STEP_TASKS_PER_NODE": "2", "SLURM_NODEID": "0"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return torch.device("cuda", min(1, torch.cuda.device_count() - 1))


def assert_counts_on(gpu, columns, count):
    assert {column.device for column in columns} == {gpu}
    assert torch.cat(columns).flatten().tolist() == list(range(count))
    assert torch.cuda.current_device() == 0


def test_torch_loader(own_gpu):
    loader = TorchLoader(Numbers(8), 2, device="cuda", shuffle=False)
    assert_counts_on(own_gpu, [batch["number"] for batch in loader], 8)


def test_dali_loader(own_gpu):
    needs.extra("dali")
    from shardkit.loaders.dali import DaliLoader

    loader = DaliLoader(Numbers(8), 2, device="gpu", shuffle=False)
    assert_counts_on(own_gpu, [batch["number"] for batch in loader], 8)


def test_chunked_loader(own_gpu, mixed):
    needs.extra("ffcv")
    from ffcv.fields.decoders import IntDecoder
    from ffcv.transforms import ToDevice, ToTensor

    from shardkit.loaders.ffcv import ChunkedLoader

    pipelines = {"label": [IntDecoder(), ToTensor(), ToDevice(torch.device("cuda"))]}
    options = {"pipelines": pipelines, "shuffle": False, "last_batch": "partial"}
    loader = ChunkedLoader(mixed["beton"], 4, **options)
    assert_counts_on(own_gpu, [batch["label"] for batch in loader], 23)
