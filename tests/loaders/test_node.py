"""Each rank's share of its node. Slurm's variables are as its manual for `srun` gives them."""

import os
import subprocess
import sys

import pytest

from shardkit.loaders import Loader, node
from tests.support import needs
from tests.support.sources import Numbers

TORCHRUN = {"LOCAL_RANK": 2, "LOCAL_WORLD_SIZE": 4}
OPEN_MPI = {"OMPI_COMM_WORLD_LOCAL_RANK": 2, "OMPI_COMM_WORLD_LOCAL_SIZE": 4}
LIGHTNING = {"LOCAL_RANK": 2, "NODE_RANK": 0, "WORLD_SIZE": 4}
BATCH_SCRIPT = {"SLURM_LOCALID": 0, "SLURM_TASKS_PER_NODE": "4(x2)", "SLURM_CPUS_ON_NODE": 12}
SRUN = BATCH_SCRIPT | {"SLURM_LOCALID": 2, "SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}
ONE_TASK = BATCH_SCRIPT | {"SLURM_STEP_TASKS_PER_NODE": "1(x2)"}


@pytest.fixture
def launched(monkeypatch):
    """Give this process a launcher's variables, and as many cores and GPUs as asked for."""

    def launch(variables, cores=12, gpus=None, current_gpu=0):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(cores)))
        if gpus is not None:
            needs.extra("torch")
            monkeypatch.setattr("torch.cuda.is_available", lambda: True)
            monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
            monkeypatch.setattr("torch.cuda.current_device", lambda: current_gpu)

    return launch


@pytest.mark.parametrize(
    ("variables", "cores", "threads"),
    [
        ({}, 12, 12),
        ({}, 64, 16),
        (TORCHRUN, 12, 3),
        (TORCHRUN, 2, 1),
        (TORCHRUN, 128, 16),
        (OPEN_MPI, 12, 3),
        (BATCH_SCRIPT, 12, 12),
        (SRUN, 12, 3),
        (SRUN, 3, 3),  # Bound to its own cores.
        (SRUN, 6, 3),  # Bound to a socket, with one other rank.
        (SRUN, 64, 3),  # Not confined to the job's cores.
        (SRUN | {"SLURM_NODEID": 2}, 12, 4),
        (SRUN | {"LOCAL_RANK": 2, "WORLD_SIZE": 11}, 3, 3),
        (ONE_TASK | TORCHRUN, 12, 3),
        (ONE_TASK | OPEN_MPI, 12, 3),
        ({"LOCAL_RANK": -1, "LOCAL_WORLD_SIZE": ""}, 12, 12),
    ],
)
def test_the_default_threads_are_a_share_of_the_node(launched, variables, cores, threads):
    launched(variables, cores)
    assert Loader(Numbers(8), 2, world_size=1).threads == threads
    assert Loader(Numbers(8), 2, world_size=1, threads=20).threads == 20


@pytest.mark.parametrize(
    ("in_job", "gpus", "threads"), [(4, 0, 3), (4, 8, 3), (16, 4, 3), (3, 8, 4)]
)
def test_lightning_has_at_most_a_rank_for_each_gpu(launched, in_job, gpus, threads):
    launched(LIGHTNING | {"WORLD_SIZE": in_job}, gpus=gpus)
    assert node.default_threads() == threads


def test_the_launcher_is_found_behind_a_script_that_binds_the_rank(tmp_path):
    """The launcher is this process, to which the rank is told to attribute eight cores."""
    rank = f"""
import os
os.sched_getaffinity = lambda pid: set(range(8 if pid == {os.getpid()} else 4))
from shardkit.loaders.node import default_threads
print(default_threads())
"""
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, rank]
    variables = {"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}
    printed = subprocess.check_output(command, env=os.environ | variables, cwd=needs.ROOT)
    assert int(printed) == 4


@pytest.mark.parametrize("extra", ["torch", "dali"])
@pytest.mark.parametrize(
    ("variables", "gpus", "current", "expected"),
    [
        (SRUN, 4, 0, 2),
        (SRUN, 1, 0, 0),  # --gpus-per-task=1 shows it only its own.
        (SRUN | {"SLURM_LOCALID": 3}, 2, 0, 1),
        (SRUN, 4, 3, 3),
        (ONE_TASK | TORCHRUN, 4, 0, 2),
        (OPEN_MPI, 4, 0, 2),
        (LIGHTNING, 4, 0, 2),
    ],
)
def test_each_rank_takes_its_own_gpu(launched, extra, variables, gpus, current, expected):
    needs.extra(extra)
    launched(variables, gpus=gpus, current_gpu=current)
    if extra == "torch":
        from shardkit.loaders.torch import TorchLoader

        assert TorchLoader(Numbers(8), 2, device="cuda").device.index == expected
        assert TorchLoader(Numbers(8), 2, device="cuda:0").device.index == 0
    else:
        from shardkit.loaders.dali import DaliLoader

        assert DaliLoader(Numbers(8), 2).device_id == expected
        assert DaliLoader(Numbers(8), 2, device_id=0).device_id == 0


def test_a_single_process_follows_the_current_gpu(launched):
    launched(BATCH_SCRIPT, gpus=4, current_gpu=1)
    from shardkit.loaders.torch import TorchLoader

    assert str(TorchLoader(Numbers(8), 2, device="cuda").device) == "cuda"
    assert node.own_gpu() == 1


def test_ffcv_gets_its_share_too(launched, mixed):
    needs.extra("ffcv")
    from shardkit.loaders.ffcv import ChunkedLoader

    launched(SRUN)
    assert ChunkedLoader(mixed["beton"], 2).threads == 3
