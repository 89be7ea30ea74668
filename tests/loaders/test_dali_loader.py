"""What is particular to DaliLoader; test_exact_loaders.py has the rest."""

import numpy as np
import pytest

import shardkit
from shardkit import Image, UsageError
from shardkit.loaders import Loader
from shardkit.transforms import Resize, train_transforms
from tests.support import needs
from tests.support.sources import Listed, Numbers, encoded, picture, pillow_pixels, rows

needs.extra("dali")

import torch
from nvidia.dali import Pipeline

from shardkit.loaders.dali import DaliLoader
from shardkit.loaders.dali.fallbacks import refusing_fallback

JPEG = encoded(picture(0, 24, 32), subsampling="4:2:0")
FANCY = "jpeg_fancy_upsampling"


def jpegs_up_to(height, width):
    source = Listed({"image": Image()}, [{"image": JPEG}])
    source.stats = {"image": {"images": 1, "jpegs": 1, "max_size": [height, width]}}
    return source


def graph_of(source, on_gpu=True, **options):
    """The output nodes of a loader's graph, once it has been serialised."""
    loader = DaliLoader(source, 4, device="cpu", **options)
    pipeline = Pipeline(4, 1, None)
    with pipeline:
        nodes = loader.define_graph(lambda: pytest.fail("no data runs"), on_gpu)
        pipeline.set_outputs(*nodes.values())
    assert (b"mixed" in pipeline.serialize()) == on_gpu
    return nodes


def operators(node, branch=0):
    """The operators on the way to a node, after the source. A merge is entered by `branch`."""
    chain = []
    while node.source.inputs:
        chain.insert(0, node.source)
        node = node.source.inputs[branch if "Merge" in node.source._op.schema_name else 0]
    assert node.source._op._no_copy
    return chain


def placement(node, branch=0):
    names = [(each._op.schema_name, each._op.device) for each in operators(node, branch)]
    return [(name.rpartition("__")[2], device) for name, device in names]


def decoder_arguments(source, **options):
    decoder = operators(graph_of(source, **options)["image"])[0]
    return decoder._op._init_args


@pytest.mark.parametrize("on_gpu", [False, True])
def test_each_operator_is_in_its_place(on_gpu):
    nodes = graph_of(jpegs_up_to(24, 32), on_gpu, transforms={"image": train_transforms(16)})
    device = "gpu" if on_gpu else "cpu"
    assert placement(nodes["image"]) == [
        ("ImageSlice", "mixed" if on_gpu else "cpu"),
        ("Resize", device),
        ("CropMirrorNormalize", device),
    ]


def test_on_a_gpu_raw_pixels_are_uploaded_beside_the_decoder(mixed):
    data = shardkit.open(mixed["beton"]).select("image", "label", "grid", "caption")
    nodes = graph_of(data, transforms={"image": Resize(16)})
    ending = [("Merge", "gpu"), ("Resize", "gpu")]
    assert placement(nodes["image"], 1) == [("Split", "cpu"), ("ImageSlice", "mixed"), *ending]
    assert placement(nodes["image"], 0)[-3:] == [("Reshape", "gpu"), *ending]
    assert {name: node.device for name, node in nodes.items()} == dict.fromkeys(
        ("image", "label", "grid"), "gpu"
    )


@pytest.mark.parametrize(
    ("options", "decoding", "is_fancy"),
    [
        ({"transforms": {"image": Resize(8)}}, ["ImageSlice", "Resize"], False),
        ({}, ["Image"], True),
        ({"fast": True}, ["Image"], False),
        (
            {"transforms": {"image": Resize(8)}, "decoder_options": {FANCY: True}},
            ["Image", "Slice", "Resize"],
            True,
        ),
    ],
)
def test_a_gpu_is_never_asked_for_a_region_with_fancy_upsampling(options, decoding, is_fancy):
    source = jpegs_up_to(24, 32)
    assert [name for name, _ in placement(graph_of(source, **options)["image"])] == decoding
    assert decoder_arguments(source, **options)[FANCY] is is_fancy


@pytest.mark.parametrize(
    ("size", "threads", "expected"),
    [
        ((6430, 5980), 4, [211025920, 140544512, 6430, 5980]),  # NVIDIA's own, for ImageNet
        ((3215, 5980), 4, [105512960, 70272256, 3215, 5980]),
        ((60000, 60000), 8, [105512960, 70272256, 6430, 5980]),
        ((24, 32), 4, [16 << 20, 8 << 20, 24, 32]),
    ],
)
def test_the_decoder_reserves_memory_for_the_largest_image(size, threads, expected):
    found = decoder_arguments(jpegs_up_to(*size), threads=threads)
    names = ["device_memory_padding", "host_memory_padding"]
    names += ["preallocate_height_hint", "preallocate_width_hint"]
    assert [found[name] for name in names] == expected


def test_a_manifest_gives_the_sizes_and_the_users_options_outrank_them(mixed):
    options = {"host_memory_padding": 0, "hw_decoder_load": 0.75}
    data = shardkit.open(mixed["tar"]).select("image")
    _, decoder, _ = operators(graph_of(data, decoder_options=options)["image"], 1)
    expected = options | {"preallocate_height_hint": 52, "preallocate_width_hint": 56}
    assert decoder._op._init_args.items() >= expected.items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decoder_options": {"hw_load": 1}}, "'hw_load', which DALI does not.*hw_decoder_load"),
        ({"decoder_options": {"output_type": 1}}, "'output_type', which DaliLoader depends on"),
        ({"pipeline_options": {"batch_size": 1}}, "'batch_size', which DaliLoader depends on"),
        ({"pipeline_options": ["seed"]}, "is a dict"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        DaliLoader(Numbers(1), 1, device="cpu", **options)


@pytest.mark.parametrize("transforms", [[], train_transforms(8)[:-1]])
def test_batches_of_files_of_raw_pixels_and_of_both_are_right(transforms):
    pixels = [picture(number, 20 + number, 30) for number in range(4)]
    images = [JPEG, JPEG, pixels[0], pixels[1], JPEG, pixels[2], pixels[3][::-1]]
    source = Listed({"image": Image()}, [{"image": image} for image in images])
    options = {"transforms": {"image": transforms}, "shuffle": False, "last_batch": "partial"}
    found = rows(DaliLoader(source, 2, device="cpu", **options))
    for ours, theirs in zip(found, rows(Loader(source, 2, **options)), strict=True):
        difference = np.abs(ours["image"].numpy().astype(int) - theirs["image"])
        assert difference[1:-1, 1:-1].max() <= (2 if transforms else 0)


def test_raw_pixels_meet_no_decoder(capfd, monkeypatch):
    monkeypatch.setenv("DALI_NVIMGCODEC_LOG_LEVEL", "3")
    source = Listed({"image": Image()}, [{"image": JPEG}, {"image": pillow_pixels(JPEG)}])
    (batch,) = DaliLoader(source, 2, device="cpu")
    assert torch.equal(*batch["image"])
    assert capfd.readouterr().err.count("_decoder process #") == 1


def test_raw_pixels_are_right_where_the_statistics_promised_jpegs():
    source = jpegs_up_to(24, 32)
    source.samples = [{"image": picture(1, 9, 9)}]
    with refusing_fallback():
        (batch,) = DaliLoader(source, 1, device="cpu")
    assert np.array_equal(batch["image"][0], picture(1, 9, 9))


def test_the_choice_of_device_is_explained(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UsageError, match="device='gpu', but"):
        DaliLoader(Numbers(1), 1, device="gpu")
    with pytest.warns(UserWarning, match="chose the CPU"):
        assert "on the CPU" in repr(DaliLoader(Numbers(1), 1))
