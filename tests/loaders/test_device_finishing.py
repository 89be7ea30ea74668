"""Stored numbers are finished on the device, by the code that a GPU runs, here on the CPU."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

from shardkit import SampleError
from shardkit.transforms import CenterCrop, Normalize, RandomCrop, train_transforms
from tests.support import needs
from tests.support.sources import Listed, Numbers, bytes_read, keys

needs.extra("dali")

import torch
from nvidia.dali import Pipeline

from shardkit.loaders import Loader
from shardkit.loaders.dali import DaliLoader
from shardkit.loaders.torch import TorchLoader
from shardkit.transforms.finishing import Unfinished
from tests.support import device_cases
from tests.support.device_cases import CASES, MIRRORS, assert_equal_to_loaders, pairs


class AsOnGpu(TorchLoader):
    _normalizes_on_device = True


LOADERS = {"torch": AsOnGpu, "dali": functools.partial(DaliLoader, device="cpu")}


@pytest.fixture(params=LOADERS)
def make(request):
    return LOADERS[request.param]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return device_cases.write_datasets(tmp_path_factory.mktemp("stored"))


def leaving_the_host(loader):
    """A loader's first batch before the device has had it."""
    step = next(loader.dealer.steps(loader._current_order(), 0))
    return loader._works.assembler.one(step).batch


def sent_type(column):
    values = column.values if isinstance(column, Unfinished) else column
    return values[0].dtype.name


@pytest.mark.parametrize("name", CASES)
def test_stored_types_leave_the_host_and_results_equal_loaders(data, make, name):
    case = CASES[name]
    source = case.source(data)
    assert_equal_to_loaders(make, source, transforms=case.transforms)
    sent = leaving_the_host(make(source, 5, transforms=case.transforms))
    assert {field: sent_type(sent[field]) for field in case.sent} == case.sent


def test_windows_have_the_values_worked_out_by_hand(data, make):
    (batch,) = make(pairs(data["half"], ["height", "v"]), 10, shuffle=False)
    stored = np.array([sample["data"][2] for sample in data["half"]], "f8")
    history = np.stack([stored[:-2], stored[1:-1]], 1)
    height = (data["half"].static["height"] - 4e4) / 3e4
    assert np.allclose(batch["inputs"][:, :, 0], height, atol=1e-6)
    assert np.allclose(batch["inputs"][:, :, 1], (history - 1.7) / 77, atol=1e-6)


def test_dali_gets_tiles_and_masks_unflipped_and_unturned(data):
    tiles = data["tiles"].select("image", "mask")
    loader = LOADERS["dali"](tiles, 12, transforms={("image", "mask"): MIRRORS}, shuffle=False)
    sent = leaving_the_host(loader)
    for name in ("image", "mask"):
        assert np.array_equal(sent[name].values, [sample[name] for sample in tiles])
        assert [len(set(choices)) for choices in sent[name].mirrors.T] == [2, 2, 2]


def test_crops_of_windows_reach_the_read(data, make):
    loader = make(pairs(data["scaled"]).select("inputs"), 10, transforms={"inputs": CenterCrop(4)})
    leaving_the_host(loader)  # So that no index is counted.
    before = bytes_read()
    sent = leaving_the_host(loader)["inputs"]
    assert bytes_read() - before < 0.06 * 10 * 2 * data["scaled"].schema["data"].nbytes
    assert (sent.values.shape, sent.static.shape) == ((10, 2, 3, 4, 4), (10, 1, 2, 4, 4))


class Damaged(Listed):
    def read_into(self, indices, columns, slots):
        if "data" in columns and 4 in indices:
            raise ValueError("a damaged frame")
        super().read_into(indices, columns, slots)


@pytest.mark.parametrize("shuffle", [False, True])
def test_skipped_windows_become_the_same_filler(data, make, shuffle):
    half = data["half"]
    frames = Damaged(half.schema, list(half))
    frames.static = half.static
    source = pairs(frames) + pairs(data["scaled"]).subset([0, 1])
    options = {"transforms": {"inputs": [RandomCrop(8), *MIRRORS]}, "shuffle": shuffle}
    assert_equal_to_loaders(make, source, on_error="skip", **options)
    assert len(keys(make(source, 1, on_error="skip", **options))) == len(source) - 3
    with pytest.raises(SampleError, match="a damaged frame"):
        list(make(source, 5, **options))


def test_worker_processes_make_the_same_parts(data):
    case = CASES["cropped windows"]
    options = {"transforms": case.transforms, "processes": True}
    assert_equal_to_loaders(LOADERS["dali"], case.source(data), **options)


def test_a_sample_transform_gets_finished_windows(data, make):
    def doubled(sample, rng):
        return sample | {"inputs": 2 * sample["inputs"]}

    assert_equal_to_loaders(make, pairs(data["scaled"]), sample_transform=doubled)


@pytest.mark.parametrize(
    ("steps", "sent"),
    [
        (train_transforms(16), "uint8"),
        (train_transforms(16, dtype="float16", interpolation="bicubic"), "uint8"),
        ([RandomCrop(9), np.invert, Normalize()], "uint8"),
        ([RandomCrop(9), lambda pixels: pixels / np.float32(2), Normalize()], "float32"),
    ],
)
def test_torch_uploads_photos_as_pixels(data, steps, sent):
    photos, transforms = data["scenes"].select("image"), {"image": steps}
    assert_equal_to_loaders(AsOnGpu, photos, transforms=transforms)
    assert sent_type(leaving_the_host(AsOnGpu(photos, 5, transforms=transforms))["image"]) == sent


def test_a_function_that_loses_channels_is_an_error(data):
    transforms = {"image": [lambda pixels: pixels[..., :2], Normalize()]}
    with pytest.raises(SampleError, match="Normalize is for 3 channels"):
        list(AsOnGpu(data["scenes"], 5, transforms=transforms))


def test_torch_leaves_no_operand_on_the_host(data):
    """The meta device refuses to mix with the CPU, as a GPU does."""
    case = CASES["cropped windows"]
    batch = next(iter(AsOnGpu(case.source(data), 5, device="meta", transforms=case.transforms)))
    inputs = batch["inputs"]
    assert (inputs.is_meta, inputs.shape, inputs.dtype) == (True, (5, 2, 5, 8, 8), torch.float16)


def test_on_the_cpu_torch_keeps_to_the_kernel(data):
    inputs = leaving_the_host(TorchLoader(pairs(data["scaled"]), 5))["inputs"]
    assert (type(inputs), inputs.dtype) == (np.ndarray, np.float32)


def operators_before(node):
    """The name and device of every operator whose results are data for a node."""
    operator = node.source
    found = {(getattr(operator._op, "schema_name", "ExternalSource"), operator._op.device)}
    data_inputs = operator.inputs[: operator.spec.NumRegularInput()]
    return found.union(*map(operators_before, data_inputs))


def test_in_the_gpu_form_only_the_feed_is_on_the_host(data):
    case = CASES["cropped windows"]
    loader = LOADERS["dali"](case.source(data), 5, transforms=case.transforms)
    with Pipeline(5, 1, None) as pipeline:
        nodes = loader.define_graph(lambda: pytest.fail("no data runs"), True)
        pipeline.set_outputs(*nodes.values())
    assert pipeline.serialize()
    operators = operators_before(nodes["inputs"])
    assert {name for name, device in operators if device == "cpu"} == {"ExternalSource"}
    assert {name for name, _ in operators} >= {"Cast", "Transpose", "Cat"}


@pytest.mark.parametrize(
    ("loader", "options", "expected"),
    [
        (TorchLoader, {}, torch.device("cuda:2")),
        (TorchLoader, {"device": "cpu"}, torch.device("cpu")),
        (functools.partial(TorchLoader, device="meta"), {}, torch.device("meta")),
        (Loader, {}, None),
    ],
)
def test_the_data_module_gives_the_trainers_gpu(monkeypatch, loader, options, expected):
    needs.extra("lightning")
    from shardkit.loaders.lightning import ShardDataModule

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    module = ShardDataModule(val=Numbers(4), batch_size=2, loader=loader, **options)
    module.trainer = SimpleNamespace(
        strategy=SimpleNamespace(root_device=torch.device("cuda:2")),
        global_rank=0,
        world_size=1,
        distributed_sampler_kwargs=None,
    )
    assert getattr(module.val_dataloader(), "device", None) == expected
