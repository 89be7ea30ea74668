"""The checks of DaliLoader that need a CUDA GPU: `pytest -m gpu`."""

import numpy as np
import pytest

import shardkit
from shardkit import Image
from shardkit.loaders import Loader
from shardkit.transforms import eval_transforms, train_transforms
from tests.support import needs
from tests.support.sources import Listed, Numbers, encoded, picture, rows

needs.extra("dali")

import torch

from shardkit.loaders.dali import DaliLoader
from shardkit.loaders.dali.fallbacks import FallbackError, refusing_fallback
from shardkit.loaders.dali.staging import PinnedStaging

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not torch.cuda.is_available(), reason="needs a GPU and a CUDA build of torch"
    ),
]

FANCY = {"jpeg_fancy_upsampling": True}


@pytest.fixture(scope="module")
def subsampled(tmp_path_factory):
    """4:2:0 files, as cameras write them. The GPU declines some requests for these alone."""
    pictures = (picture(number, 300 + number, 400) for number in range(16))
    samples = [{"image": encoded(each, quality=90, subsampling="4:2:0")} for each in pictures]
    folder = tmp_path_factory.mktemp("subsampled")
    shardkit.convert(Listed({"image": Image()}, samples), folder, workers=1)
    return shardkit.open(folder)


@pytest.fixture
def on_gpu():
    return lambda *given, **options: DaliLoader(*given, device="gpu", **options)


@pytest.mark.parametrize("preset", [train_transforms, eval_transforms])
def test_batches_arrive_on_the_gpu_equal_to_the_hosts(on_gpu, format, mixed, preset):
    data, options = (
        shardkit.open(mixed[format]),
        {"transforms": {"image": preset(24, mean=0, std=1)}},
    )
    with refusing_fallback():
        batches = list(on_gpu(data, 5, **options, decoder_options=FANCY))
    for found, expected in zip(batches, Loader(data, 5, **options), strict=True):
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


@pytest.mark.parametrize("decoder_options", [None, FANCY])
@pytest.mark.parametrize("steps", [[], train_transforms(64)[:-1], eval_transforms(64)[:-1]])
def test_subsampled_jpegs_are_decoded_on_the_gpu(on_gpu, subsampled, steps, decoder_options):
    loader = on_gpu(subsampled, 4, transforms={"image": steps}, decoder_options=decoder_options)
    on_host = Loader(subsampled, 4, transforms={"image": steps})
    with refusing_fallback():
        found = rows(loader) + rows(loader)
    for ours, theirs in zip(found, rows(on_host) + rows(on_host), strict=True):
        assert np.abs(ours["image"].cpu().numpy().astype(int) - theirs["image"]).mean() < 3


def test_a_decoder_on_the_cpu_would_be_noticed_on_this_machine(subsampled):
    with pytest.raises(FallbackError), refusing_fallback():
        list(DaliLoader(subsampled, 4, device="cpu"))


def test_batches_with_no_file_or_no_raw_pixels_pass(on_gpu):
    pixels = [picture(number, 20, 30) for number in range(6)]
    images = [*pixels[:3], *(encoded(each, "PNG") for each in pixels[3:])]
    source = Listed({"image": Image()}, [{"image": image} for image in images])
    for row, expected in zip(rows(on_gpu(source, 2, shuffle=False)), pixels, strict=True):
        assert np.array_equal(row["image"].cpu(), expected)


def test_pinned_arrays_are_fed_in_place():
    staging = PinnedStaging(0)
    array = staging.allocate((4, 1000), np.dtype("uint16"))
    assert staging.staged(array).data_ptr() == array.ctypes.data


def test_a_users_graph_runs_there_also_after_a_loop_was_left(on_gpu):
    def graph(nodes):
        return {"twice": nodes["number"] * 2, "draw": nodes.uniform()}

    loader = on_gpu(Numbers(20), 2, graph=graph)
    next(iter(loader))
    for batch in loader:
        assert batch["draw"].is_cuda
        assert batch["twice"].tolist() == [2 * int(key[1:]) for key in batch["__key__"]]
