"""The guarantees that Loader, TorchLoader and DaliLoader share."""

import functools
import itertools
import json
import os
import shutil
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from shardkit import Array, SampleError, UsageError
from shardkit.loaders import Loader
from shardkit.transforms import (
    CenterCrop,
    RandomHorizontalFlip,
    RandomQuarterTurn,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    eval_transforms,
    train_transforms,
)
from tests.support import needs, strategies
from tests.support.sources import Listed, Mixed, Numbers, assert_same_sample, keys, rows


@pytest.fixture(scope="module", params=["numpy", "torch", "dali"])
def make(request):
    if request.param == "numpy":
        return Loader
    needs.extra(request.param)
    if request.param == "torch":
        from shardkit.loaders.torch import TorchLoader

        return TorchLoader
    from shardkit.loaders.dali import DaliLoader

    return functools.partial(DaliLoader, device="cpu")


def test_all_give_the_same_samples_in_the_same_order_from_every_format(make, format, mixed):
    batches = list(make(shardkit.open(mixed[format]), 5, seed=3))
    assert keys(batches) == keys(Loader(Mixed(23), 23, seed=3)) != [s["__key__"] for s in Mixed(23)]
    for row in rows(batches):
        assert_same_sample(Mixed.schema, row, Mixed(23)[int(row["label"])])
    assert [batch["__valid__"].tolist() for batch in batches[3:]] == [
        [True] * 5,
        [True] * 3 + [False] * 2,
    ]
    lists = {name for name, column in batches[0].items() if isinstance(column, list)}
    assert lists == {"__key__", "image", "boxes", "volume", "caption", "blob"}
    assert tuple(batches[0]["label"].shape) == (5,)


@settings(max_examples=30)
@given(source=strategies.sources())
def test_any_source_loads(make, source):
    found = rows(make(source, 4, shuffle=False, last_batch="partial"))
    for row, sample in zip(found, source.samples, strict=True):
        assert_same_sample(source.schema, row, sample)


@pytest.mark.parametrize(
    "transforms",
    [
        [RandomResizedCrop(224), RandomHorizontalFlip()],
        [Resize(64), CenterCrop(56), RandomVerticalFlip()],
        [RandomResizedCrop(32), RandomQuarterTurn()],
        [Resize(40)],
    ],
)
def test_pixels_agree_with_loader(make, photos, transforms):
    data, options = shardkit.open(photos["tfrecord"]), {"transforms": {"image": transforms}}
    for found, ours in zip(
        rows(make(data, 16, **options)), rows(Loader(data, 16, **options)), strict=True
    ):
        difference = np.abs(np.asarray(found["image"]).astype(int) - ours["image"])
        assert difference.mean() < 0.6
        assert difference[1:-1, 1:-1].max() <= 2  # At the border, DALI repeats the edge pixels.


@pytest.mark.parametrize(("layout", "dtype"), [("CHW", "float32"), ("HWC", "float16")])
@pytest.mark.parametrize("preset", [train_transforms, eval_transforms])
def test_ready_pipelines(make, mixed, preset, layout, dtype):
    data, mean, std = (
        shardkit.open(mixed["beton"]),
        np.array([0.5, 0.4, 0.3]),
        np.array([0.2, 0.3, 0.4]),
    )
    transforms = preset(24, mean=mean, std=std, layout=layout, dtype=dtype)
    found = np.asarray(next(iter(make(data, 8, transforms={"image": transforms})))["image"])
    pixels = next(iter(Loader(data, 8, transforms={"image": transforms[:-1]})))["image"]
    assert (found.dtype, found.shape) == (
        dtype,
        (8, 3, 24, 24) if layout == "CHW" else (8, 24, 24, 3),
    )
    found = found.transpose(0, 2, 3, 1) if layout == "CHW" else found
    assert np.abs((found * std + mean) * 255 - pixels)[:, 1:-1, 1:-1].max() < 2.5


def test_downscaling_is_antialiased(make):
    stripes = np.zeros((300, 300, 3), "uint8")
    stripes[::2] = 255
    source = Listed({"image": shardkit.Image()}, [{"image": stripes}])
    (batch,) = make(source, 1, transforms={"image": [Resize((23, 23))]})
    assert np.abs(np.asarray(batch["image"]).astype(int) - 128)[0, 1:-1].max() < 3


sizes = st.integers(1, 4)


@settings(max_examples=25)
@given(
    st.integers(1, 40),
    st.sampled_from([False, True, "block"]),
    st.tuples(*[sizes] * 4),
    st.integers(0, 9),
)
def test_resuming_gives_exactly_the_rest(make, count, shuffle, topologies, stop):
    def ranks(batch_size, world_size, **options):
        options |= {"shuffle": shuffle, "world_size": world_size}
        return [
            make(Numbers(count), batch_size, rank=rank, **options) for rank in range(world_size)
        ]

    seen, states = [], []
    for loader in ranks(*topologies[:2], seed=5):
        loader.set_epoch(3)
        seen += keys(itertools.islice(loader, stop))
        states.append(json.loads(json.dumps(loader.state_dict())))
    if stop > len(loader):
        assert (states[0]["epoch"], states[0]["position"]) == (4, 0)
    else:
        for loader in ranks(*topologies[2:], threads=3):
            loader.load_state_dict(states[-1])
            loader.set_epoch(3)
            expected_steps, rest = loader.remaining, list(loader)
            assert len(rest) == expected_steps
            seen += keys(rest)
    assert all(state == states[0] for state in states)
    assert sorted(seen) == sorted(f"n{number}" for number in range(count))


def test_random_transforms_do_not_depend_on_threads_batches_ranks_or_resuming(make, mixed):
    def crops(batches):
        return {row["__key__"]: np.asarray(row["image"]).tobytes() for row in rows(batches)}

    loader = functools.partial(
        make, shardkit.open(mixed["tar"]), transforms={"image": train_transforms(8)}
    )
    reference, stopped, resumed = loader(23, threads=1), loader(3, threads=5), loader(4)
    first_epoch, second_epoch = crops(reference), crops(reference)
    start = crops(itertools.islice(stopped, 2))
    resumed.load_state_dict(stopped.state_dict())
    assert start | crops(resumed) == first_epoch
    assert crops(resumed) == second_epoch
    assert (
        crops(itertools.chain(*(loader(2, rank=rank, world_size=2) for rank in (0, 1))))
        == first_epoch
    )
    assert all(first_epoch[key] != second_epoch[key] for key in first_epoch)


def test_each_loop_is_the_next_epoch_unless_one_is_set(make):
    loader = make(Numbers(30), 4)
    iter(loader)
    epochs = [keys(loader), keys(itertools.islice(loader, 1)), keys(loader)]
    assert len({tuple(epoch[:4]) for epoch in epochs}) == 3
    for epoch in (2, 2, 0, 1):
        loader.set_epoch(epoch)
        assert keys(loader)[: len(epochs[epoch])] == epochs[epoch]


def test_a_foreign_state_is_refused(make, mixed, photos):
    data = shardkit.open(mixed["tar"])
    state = make(data, 2).state_dict()
    make(shardkit.open(mixed["tar"]).select("label"), 2).load_state_dict(state)
    for other in (shardkit.open(photos["tar"]), data.subset(slice(None, None, -1)), Numbers(23)):
        with pytest.raises(UsageError, match="another dataset"):
            make(other, 2).load_state_dict(state)
    with pytest.raises(UsageError, match="another shuffle"):
        make(data, 2, shuffle=False).load_state_dict(state)
    with pytest.raises(UsageError, match="not a loader state"):
        make(data, 2).load_state_dict({})


def test_held_batches_and_views_of_them_are_never_overwritten(make):
    schema = {"x": Array("int32", (50_000,))}
    source = Numbers(60).map(lambda sample: {"x": np.full(50_000, sample["number"])}, schema)
    loader = make(source, 2, shuffle=False)
    held = [batch["x"][1, ::1000] for number, batch in enumerate(loader) if number % 3 == 0]
    list(loader)
    assert [set(view.tolist()) for view in held] == [{number} for number in range(1, 60, 6)]


def test_a_failing_sample_raises_after_the_batches_before_it(make):
    loader, seen = make(Numbers(40, failing={25}), 4, shuffle=False), []
    with pytest.raises(
        SampleError, match="sample 25 of Numbers: ZeroDivisionError: no luck"
    ) as caught:
        seen.extend(loader)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert (len(seen), loader.state_dict()["position"]) == (6, 24)


@pytest.mark.parametrize("transforms", [[], [CenterCrop(8)]])
def test_a_damaged_image_is_named_with_shard_and_key(make, format, mixed, tmp_path, transforms):
    shard = shutil.copytree(mixed[format], tmp_path / "copy") / f"shard-000001.{format}"
    jpeg = Mixed(23)[10]["image"]
    shard.write_bytes(shard.read_bytes().replace(jpeg, jpeg[:4] + bytes(len(jpeg) - 4)))
    with pytest.raises(SampleError, match=r"shard-000001.* key 'dir 0/sample.10': .*damaged"):
        list(make(shardkit.open(shard.parent), 4, transforms={"image": transforms}))


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_leaving_a_loop_leaves_no_threads(make, mixed, shuffle):
    def threads():
        time.sleep(0.05)  # A joined thread stays in /proc for a moment.
        return set(os.listdir("/proc/self/task"))

    def interrupted():
        for _ in loader:
            assert threads() - before
            raise KeyboardInterrupt

    loader = make(shardkit.open(mixed["tar"]), 2, threads=3, shuffle=shuffle)
    list(loader)
    before = threads()
    for _ in loader:
        break
    assert not threads() - before
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not threads() - before
