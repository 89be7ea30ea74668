import gc
import os
import resource
from collections import Counter

import numpy as np
import pytest

import shardkit
from shardkit import Array, Image, Scalar, UsageError
from shardkit.loaders import Loader, balanced_weights, mixture_weights
from shardkit.loaders.grouping import group_size
from shardkit.transforms import RandomCrop, RandomResizedCrop
from tests.support.sources import Listed, Numbers, encoded, keys, picture, pillow_pixels, rows


@pytest.mark.parametrize(
    ("last_batch", "sizes"),
    [("pad", [[4, 4], [4, 4]]), ("drop", [[4], [4]]), ("partial", [[4, 1], [4]])],
)
def test_last_batch(last_batch, sizes):
    loaders = [
        Loader(Numbers(9), 4, rank=rank, world_size=2, last_batch=last_batch) for rank in (0, 1)
    ]
    assert [[len(batch["number"]) for batch in loader] for loader in loaders] == sizes
    assert [len(loader) for loader in loaders] == [len(each) for each in sizes]


def test_one_shard_on_eight_ranks(tmp_path):
    shardkit.convert(Numbers(20), tmp_path)
    data = shardkit.open(tmp_path)
    seen = [keys(Loader(data, 2, rank=rank, world_size=8, shuffle="block")) for rank in range(8)]
    assert Counter(key for own in seen for key in own) == Counter(f"n{n}" for n in range(20))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"last_batch": "drop"}, "do not fill one batch"),
        ({"last_batch": "keep"}, "'pad', 'drop' or 'partial'"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"world_size": 2}, "rank too"),
        ({"shuffle": "quasi"}, "shuffle is"),
        ({"num_workers": 2}, "use threads"),
        ({"threads": 0}, "threads"),
        ({"weights": [1, 1]}, "one for each of 3"),
        ({"weights": [1, -1, 1]}, "not negative"),
        ({"transforms": {"nmber": [abs]}}, "the fields are number"),
        ({"transforms": [abs]}, "maps field names"),
        ({"transforms": {"number": [RandomCrop(2)]}}, "needs an Image"),
    ],
)
def test_bad_arguments_fail_at_once(options, words):
    with pytest.raises(UsageError, match=words):
        Loader(Numbers(3), 4, **options)


def test_balanced_weights_even_out_the_classes():
    source = Numbers(120).map(
        lambda sample: {"label": (sample["number"] > 9) + (sample["number"] > 39)}
    )
    loader = Loader(source, 10, weights=balanced_weights(source))
    assert Counter(row["label"] for row in rows(loader)) == {0: 40, 1: 40, 2: 40}


def test_mixture_weights_give_each_source_its_share():
    parts = [Numbers(500), Numbers(5).map(lambda sample: {"number": -1})]
    loader = Loader(
        shardkit.concat(parts), 8, weights=mixture_weights(parts, [3, 1]), epoch_size=80
    )
    assert len(loader) == 10
    assert sum(row["number"] == -1 for row in rows(loader)) == 20


def test_the_repeats_of_a_weighted_sample_are_augmented_differently():
    source = Listed({"x": Array("int64", (99, 99))}, [{"x": np.arange(99 * 99).reshape(99, 99)}])
    (batch,) = Loader(source, 8, weights=[1], epoch_size=8, transforms={"x": [RandomCrop(1)]})
    assert len(np.unique(batch["x"])) > 6


def test_memory_is_reused_once_the_caller_lets_go():
    source = Listed({"x": Array("uint8", (10**6,))}, [{"x": np.zeros(10**6, "uint8")}] * 100)
    loader = Loader(source, 1, prefetch=2)
    assert len({batch["x"].ctypes.data for batch in loader}) <= 6


def test_many_shards_need_few_descriptors(format, tmp_path):
    shardkit.convert(Numbers(300), tmp_path, format, shard_samples=1, workers=1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert len(set(keys(Loader(shardkit.open(tmp_path), 50)))) == 300
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_the_block_shuffle_asks_for_each_window_in_long_runs(format, tmp_path, monkeypatch):
    source = Numbers(2560).map(lambda sample: {"x": np.zeros(500, "int64")})
    made = shardkit.convert(source, tmp_path, format, shard_samples=640, workers=1)
    asked = []
    monkeypatch.setattr(
        "os.posix_fadvise", lambda descriptor, offset, size, advice: asked.append(size)
    )
    list(Loader(shardkit.open(tmp_path), 64, shuffle="block"))
    assert sum(asked) == pytest.approx(made.manifest.size, rel=0.05)
    assert min(asked) >= 20 * 4000


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("size", [(32, 32), (48, 20), (20, 20)])
def test_images_of_one_size_are_stacked_and_fast_mode_is_close_and_repeatable(
    tmp_path, size, subsampling
):
    files = [
        encoded(picture(n, *size), quality=90 + n % 2, subsampling=subsampling, optimize=n == 7)
        for n in range(40)
    ]
    shardkit.convert(Listed({"image": Image()}, [{"image": file} for file in files]), tmp_path)

    def load(batch_size, **options):
        loader = Loader(shardkit.open(tmp_path), batch_size, shuffle=False, **options)
        return np.concatenate([batch["image"] for batch in loader])

    expected = np.stack(list(map(pillow_pixels, files)))
    assert np.array_equal(load(8), expected)
    fast = load(40, fast=True, threads=1)
    assert np.abs(fast.astype(int) - expected).max() <= (0 if shardkit.accelerated() else 9)
    assert np.array_equal(fast, load(1, fast=True))


@pytest.mark.parametrize("fast", [False, True])
def test_a_jpeg_that_lost_data_is_never_filled_with_grey(tmp_path, fast):
    files = [encoded(picture(n, 32, 32), quality=95) for n in range(4)]
    files[2] = files[2][:-200] + b"\xff\xd9"
    shardkit.convert(Listed({"image": Image()}, [{"image": file} for file in files]), tmp_path)
    with pytest.raises(shardkit.SampleError, match=r"sample 2 .*cut short"):
        list(Loader(shardkit.open(tmp_path), 4, fast=fast))


def test_a_state_from_a_source_with_other_values_is_refused():
    first, second = (Listed({"x": Array("int64", (1,))}, [{"x": [n]}]) for n in (1, 2))
    with pytest.raises(UsageError, match="another dataset"):
        Loader(second, 1).load_state_dict(Loader(first, 1).state_dict())


def test_processes_give_the_same_batches_and_keep_held_ones(photos):
    data, options = shardkit.open(photos["tar"]), {"threads": 2, "prefetch": 1}
    options["transforms"] = {"image": [RandomResizedCrop(128)], "label": lambda label: label + 1}
    threaded, spread = (Loader(data, 3, processes=each, **options) for each in (False, True))
    for _ in range(2):
        for ours, theirs in zip(list(spread), list(threaded), strict=True):
            assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)
    (fill,) = spread._works.fill.args
    workers = [process for process, _ in fill.__self__._started]
    del spread, fill
    gc.collect()
    assert [process.is_alive() for process in workers] == [False, False]


@pytest.mark.parametrize(
    ("failure", "words"),
    [(lambda n: 1 // (n - 3), "sample 3.*ZeroDivision"), (os._exit, "process died")],
)
def test_a_failing_process_raises_in_the_caller(failure, words):
    loader = Loader(Numbers(8), 2, transforms={"number": failure}, threads=1, processes=True)
    with pytest.raises(shardkit.DataError, match=words):
        list(loader)


def thumbnails(folder, count, damaged=None):
    files = [encoded(picture(n, 16, 16), quality=95) for n in range(count)]
    if damaged is not None:
        files[damaged] = files[damaged][:-60] + b"\xff\xd9"
    samples = [{"image": file, "label": n} for n, file in enumerate(files)]
    shardkit.convert(Listed({"image": Image(), "label": Scalar()}, samples), folder, workers=1)
    return shardkit.open(folder)


@pytest.mark.parametrize("last_batch", ["pad", "partial"])
def test_thumbnails_made_many_batches_at_once_come_as_single_batches_do(tmp_path, last_batch):
    data = thumbnails(tmp_path, 103)
    options = {"transforms": {"image": [RandomResizedCrop(8)]}, "last_batch": last_batch}
    grouped, single = (Loader(each, 10, **options) for each in (data, data.map(dict)))
    assert [group_size(each._works.assembler, 10) > 1 for each in (grouped, single)] == [
        True,
        False,
    ]
    for ours, theirs in zip(grouped, single, strict=True):
        assert list(ours) == list(theirs)
        assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)
        assert grouped.remaining == single.remaining


def test_batches_before_a_damaged_thumbnail_are_delivered(tmp_path):
    loader, labels = Loader(thumbnails(tmp_path, 60, damaged=47), 10, shuffle=False), []
    with pytest.raises(shardkit.SampleError, match="sample 47 "):
        labels.extend(label for batch in loader for label in batch["label"])
    assert labels == list(range(40))
    assert loader.state_dict()["position"] == 40
