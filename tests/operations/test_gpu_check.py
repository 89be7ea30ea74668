"""`make gpu-check` and its benchmarks, on the CPU."""

import json
import os
import subprocess
import sys

import numpy as np
import PIL.Image
import PIL.JpegImagePlugin
import pytest

from shardkit import DataError
from shardkit.operations.bench import feeding, measuring
from shardkit.operations.bench.feeding import feeders
from shardkit.operations.bench.feeding.inputs import QUICK, make_inputs
from shardkit.operations.bench.feeding.task import MEANS, STDS, Task
from tests.support import needs

EXTRA_OF = {
    "Loader": None,
    "TorchLoader": "torch",
    "DataLoader": "torch",
    "DaliLoader": "dali",
    "DALI by hand": "dali",
}

# As `sitecustomize`, it reaches every process that the check starts.
BARE_MACHINE = """
import socket, sys

absent = "nvidia.dali rasterio xarray zarr netCDF4 ffcv tensorflow lightning torchvision hypothesis"
sys.modules.update(dict.fromkeys(absent.split()))
sys.modules["nvidia"] = None

def refuse(event, arguments):
    connects = event == "socket.connect" and arguments[0].family != socket.AF_UNIX
    reads_samples = event in ("open", "os.scandir") and "shared/data" in str(arguments[0])
    if connects or reads_samples or event == "socket.getaddrinfo":
        raise RuntimeError(f"{event} on a machine with no network and no sample files")

sys.addaudithook(refuse)
"""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return make_inputs(tmp_path_factory.mktemp("feeding"), QUICK, None, False)


def task_for(inputs, kind, device="cpu"):
    files, shards, batch_size = inputs[kind]
    return Task(kind, str(files), str(shards), batch_size, 1, device, 0.05)


def samples_of_two_epochs(name, task):
    if EXTRA_OF[name]:
        needs.extra(EXTRA_OF[name])
    epoch = feeders.FEEDERS[name](task)
    batches = [(np.asarray(x).copy(), np.asarray(y).copy()) for _ in range(2) for x, y in epoch()]
    return [np.concatenate(arrays) for arrays in zip(*batches, strict=True)]


def test_the_quick_check_needs_neither_dali_nor_rasterio_nor_a_network(tmp_path):
    needs.extra("torch")
    needs.program("make", "make")
    (tmp_path / "sitecustomize.py").write_text(BARE_MACHINE)
    variables = {
        "PYTHONPATH": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "",
        "PIP_NO_INDEX": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    options = f"GPU_CHECK_ARGS=--quick --output {tmp_path}/report.json"
    command = ["make", "gpu-check", f"PYTHON={sys.executable}", f"OVERLAY={tmp_path}/env", options]
    subprocess.run(command, cwd=needs.ROOT, env=os.environ | variables, check=True, timeout=170)
    assert not (tmp_path / "env").exists()

    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["device"], report["errors"], report["hardware"]["gpus"]) == ("cpu", [], [])
    assert report["versions"]["numpy"] == np.__version__
    assert report["tests"]["status"] == "skipped"
    assert "tests.loaders.test_node_on_gpus.test_torch_loader" in report["tests"]["skipped"]
    rows = report["benchmarks"]["rows"]
    assert {(row["ours"]["loader"], row["ours"]["status"]) for row in rows} == {
        ("DaliLoader", "absent"),
        ("TorchLoader", "ok"),
        ("Loader", "ok"),
    }
    assert all(row["ratio"] > 0 for row in rows if row["ours"]["status"] == "ok")


def test_the_photos_are_subsampled(inputs):
    files = inputs["photos"].files.rglob("*.jpg")
    assert {PIL.JpegImagePlugin.get_sampling(PIL.Image.open(file)) for file in files} == {2}


@pytest.mark.parametrize("name", feeders.FEEDERS)
def test_every_feeder_gives_normalised_crops(inputs, name):
    images, labels = samples_of_two_epochs(name, task_for(inputs, "photos"))
    assert (images.shape, images.dtype) == ((32, 3, 224, 224), np.float32)
    assert sorted(labels.ravel()) == sorted(2 * list(range(16)))
    levels = 255 * (images[:, 0] * 0.229 + 0.485)  # The red of each photo is about 128 ± 49.
    assert (levels.mean(), levels.std()) == pytest.approx((128, 49), abs=12)


@pytest.mark.parametrize("name", feeders.FEEDERS)
def test_every_feeder_gives_the_same_pairs(inputs, name):
    task = task_for(inputs, "frames")
    stored = np.stack([np.load(file) for file in task.frame_files()]).astype(np.float64)
    mean, std = (np.array(list(each.values()))[:, None, None] for each in (MEANS, STDS))
    expected = (stored - mean) / std
    earlier, later = samples_of_two_epochs(name, task)
    steps = [np.abs(expected - frame).sum((1, 2, 3)).argmin() for frame in earlier]
    assert sorted(steps) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert np.allclose(earlier, expected[steps], atol=1e-4)
    assert np.allclose(later, expected[np.add(steps, 1)], atol=1e-4)


def test_a_batch_that_is_not_on_the_device_does_not_count(inputs):
    epoch = feeders.start_feeding("Loader", task_for(inputs, "frames", "cuda"))
    with pytest.raises(DataError, match="float32 on cpu, and the task is float32 on cuda"):
        next(iter(epoch()))


@pytest.mark.parametrize(
    ("kind", "devices"),
    [("photos", ["cpu", "mixed", "gpu", "gpu"]), ("frames", ["cpu", "gpu", "gpu"])],
)
def test_the_pipelines_by_hand_leave_only_reading_to_the_cpu(inputs, kind, devices):
    needs.extra("dali")
    from nvidia.dali import Pipeline

    from shardkit.operations.bench.feeding.by_hand_dali import define_graph

    with Pipeline(4, 1, None) as pipeline:
        node, targets = define_graph(task_for(inputs, kind, "cuda"))
        pipeline.set_outputs(node, targets)
    pipeline.serialize()  # DALI checks each operator's arguments.
    assert targets.device == "gpu"
    found = []
    while node is not None:
        found.insert(0, node.source._op.device)
        node = node.source.inputs[0] if node.source.inputs else None
    assert found == devices


@pytest.mark.parametrize(
    ("device", "guarded"), [("cpu", set()), ("cuda", {"DaliLoader", "DALI by hand"})]
)
def test_dali_on_a_gpu_runs_with_fallbacks_refused(inputs, device, guarded):
    rows = feeding.planned_rows(inputs, feeding.PARTS, device, 1)
    entries = [entry for row in rows for entry in (row.ours, *row.peers)]
    refusing = [each for each in entries if measuring.REFUSE_FALLBACK in each.child_arguments]
    assert {entry.name for entry in refusing} == guarded


def test_scaling_reaches_all_cores():
    counts = [feeding.thread_counts(cores) for cores in (1, 2, 8, 12)]
    assert counts == [[1], [2], [2, 4, 8], [2, 4, 8, 12]]
