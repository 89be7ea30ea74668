"""A crop of a stored array reads only its rows, and no batch holds the whole frames."""

import tracemalloc

import numpy as np
import pytest

import shardkit
from shardkit import Array, Image, Scalar
from shardkit.loaders import Loader
from shardkit.series import Normalization
from shardkit.transforms import (
    CenterCrop,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomQuarterTurn,
    RandomResizedCrop,
)
from tests.support.sources import Listed, bytes_read

FRAME = Array("float32", (6, 400, 300), channels=list("abcdef"))
MIDDLE = np.s_[..., 190:210, 140:160]


def frames(count=8):
    values = np.random.default_rng(0).random((count, *FRAME.shape), "float32")
    samples = [{"data": frame, "time": 3600 * n} for n, frame in enumerate(values)]
    source = Listed({"data": FRAME, "time": Scalar()}, samples)
    source.static = {"land": values[0, 0] + 1}
    return source, values


def one_batch(source, transforms, **options):
    (batch,) = Loader(source, len(source), transforms=transforms, **{"shuffle": False} | options)
    return batch


VIEWS = {
    "whole": lambda data: (data, "data", np.arange(8)),
    "subset": lambda data: (data.subset([5, 1, 1]), "data", [5, 1, 1]),
    "renamed": lambda data: (data.rename({"data": "x"}), "x", np.arange(8)),
    "joined": lambda data: (data.subset([7]) + data, "data", [7, *range(8)]),
}


@pytest.mark.parametrize("view", VIEWS)
def test_only_the_rows_of_a_crop_are_read(tmp_path, format, view):
    source, values = frames()
    shardkit.convert(source, tmp_path, format, shard_samples=3, workers=1)
    data, name, chosen = VIEWS[view](shardkit.open(tmp_path))
    one_batch(data, {name: [CenterCrop(20)]})  # So that no import or index is counted.
    before = bytes_read()
    batch = one_batch(data, {name: [CenterCrop(20)]})
    assert bytes_read() - before < 0.06 * values[chosen].nbytes
    assert np.array_equal(batch[name], values[chosen][MIDDLE])
    assert np.array_equal(batch["time"], 3600 * np.array(chosen))


def test_windows_read_only_the_rows_of_their_channels(tmp_path, format):
    source, values = frames()
    shardkit.convert(source, tmp_path, format, workers=1)
    normalize = Normalization({"e": 2, "b": 0, "land": 1}, {"e": 4, "b": 1, "land": 0.5})
    pairs = shardkit.open(tmp_path).windows(
        ["e", "land"], "b", ["1h", "0h"], "1h", normalize=normalize
    )
    crops = {"inputs": [CenterCrop(20)], "targets": [CenterCrop(20)]}
    one_batch(pairs, crops)
    before = bytes_read()
    batch = one_batch(pairs, crops)
    assert bytes_read() - before < 0.08 * 6 * 3 * values[0, 0].nbytes
    history = np.stack([values[:6, 4], values[1:7, 4]], 1)
    assert np.array_equal(batch["inputs"][:, :, 0], (history[MIDDLE] - 2) / 4)
    assert np.allclose(batch["inputs"][:, :, 1], values[0, 0][MIDDLE] * 2, atol=1e-6)
    assert np.array_equal(batch["targets"], values[2:, 1:2][MIDDLE])


@pytest.mark.parametrize(
    "field",
    [
        Array("float32", (2, 2, 90, 110), ("time", "channel", "y", "x")),
        Array("uint16", (90, 110, 2), ("y", "x", "channel")),
        Array("int16", (2, None, None)),
    ],
    ids=["time", "channels last", "varying"],
)
@pytest.mark.parametrize(
    "steps",
    [
        [RandomCrop((30, 41)), RandomQuarterTurn()],
        [RandomResizedCrop(32), RandomHorizontalFlip(), Normalize([1, 2], [3, 4])],
        [RandomHorizontalFlip(), lambda array: array + 1, RandomCrop(9)],
    ],
)
def test_any_steps_give_what_they_give_on_whole_arrays(tmp_path, format, field, steps):
    rng = np.random.default_rng(0)
    shapes = [[size or 80 + 3 * n for size in field.shape] for n in range(5)]
    source = Listed(
        {"x": field}, [{"x": rng.integers(0, 999, s).astype(field.dtype)} for s in shapes]
    )
    shardkit.convert(source, tmp_path, format, workers=1)
    data = shardkit.open(tmp_path)
    assert data.read_lazily("x", np.arange(5))
    found, expected = (one_batch(each, {"x": steps})["x"] for each in (data, source))
    assert all(np.array_equal(*pair) for pair in zip(found, expected, strict=True))


def test_a_block_shuffle_does_not_fetch_the_frames_of_small_crops(tmp_path, monkeypatch):
    shardkit.convert(frames()[0], tmp_path, workers=1)
    data, announced = shardkit.open(tmp_path), []
    monkeypatch.setattr(data, "will_read", announced.extend)
    one_batch(data, {"data": [RandomCrop(20)]}, shuffle="block")
    assert announced == []
    one_batch(data, {"data": [RandomCrop((390, 20))]}, shuffle="block")
    assert sorted(announced) == list(range(8))


def test_a_small_crop_of_a_mask_does_not_stop_its_image_being_fetched(tmp_path, monkeypatch):
    sample = {"image": np.zeros((200, 200, 3), "uint8"), "mask": np.zeros((200, 200), "uint8")}
    shardkit.convert(
        Listed({"image": Image(), "mask": Array("u1", (200, 200))}, [sample]), tmp_path
    )
    data, announced = shardkit.open(tmp_path), []
    monkeypatch.setattr(data, "will_read", announced.extend)
    one_batch(data, dict.fromkeys(sample, RandomCrop(9)), shuffle="block")
    assert announced == [0]


@pytest.mark.parametrize("kind", ["stored", "compressed", "mapped", "function"])
def test_memory_does_not_grow_with_the_batch(tmp_path, kind):
    source, values = frames(1)
    shardkit.convert(
        source, tmp_path, workers=1, compression="blosc" if kind == "compressed" else None
    )
    data, steps = shardkit.open(tmp_path).subset([0] * 64), [CenterCrop(20)]
    if kind == "mapped":
        data = data.map(lambda sample: sample)
    if kind == "function":
        steps = [lambda frame: frame[:1, :1]]
    tracemalloc.start()
    try:
        batch = one_batch(data, {"data": steps}, threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * values.nbytes
    expected = values[:, :1, :1] if kind == "function" else values[MIDDLE]
    assert np.array_equal(batch["data"], expected.repeat(64, 0))
