"""Groups, views, sample transforms and skipped samples are alike in every exact loader."""

import errno
import logging
import os
import shutil

import numpy as np
import pytest

import shardkit
from shardkit import DataError, SampleError, StorageError
from shardkit.loaders import Loader
from shardkit.transforms import CropOf, From, Normalize, RandomCrop, Resize, train_transforms
from tests.support import needs
from tests.support.sources import Listed, Numbers, encoded, keys
from tests.transforms.test_together import FLIPS, OBJECTS, TOGETHER, annotated

needs.extra("dali")

import torch
from torch.utils.data import DataLoader

from shardkit.loaders.dali import DaliLoader
from shardkit.loaders.torch import BatchSampler, TorchDataset, TorchLoader

COUNT, BAD = 14, (4, 5, 6, 7, 9)
ORDER = ("shuffle", "rank", "world_size")


class Stock:
    """A stock DataLoader with the arguments of ours."""

    def __init__(self, source, batch_size, **options):
        sampler = BatchSampler(
            source, batch_size, **{n: options.pop(n) for n in ORDER if n in options}
        )
        self.samples = TorchDataset(source, **options)
        self.loader = DataLoader(
            self.samples, batch_sampler=sampler, collate_fn=self.samples.collate
        )
        self.set_transforms = self.samples.set_transforms

    def __iter__(self):
        return iter(self.loader)

    @property
    def skipped(self):
        return self.samples.skipped


LOADERS = {
    "threads": lambda *given, **options: Loader(*given, threads=3, **options),
    "processes": lambda *given, **options: Loader(*given, threads=1, processes=True, **options),
    "torch": TorchLoader,
    "dali": lambda *given, **options: DaliLoader(*given, device="cpu", **options),
    "stock": Stock,
}


@pytest.fixture(params=LOADERS)
def make(request):
    return LOADERS[request.param]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    samples = [annotated(number) for number in range(COUNT)]
    samples = [each | {"image": encoded(each["image"], subsampling=0)} for each in samples]
    shardkit.convert(
        Listed(OBJECTS, samples), folder := tmp_path_factory.mktemp("objects"), workers=1
    )
    return folder


@pytest.fixture(scope="module")
def damaged(folder, tmp_path_factory):
    """Some JPEGs have lost their header, and one the middle of its data."""
    shutil.copytree(folder, copy := tmp_path_factory.mktemp("damaged"), dirs_exist_ok=True)
    shard = copy / "shard-000000.tar"
    content = shard.read_bytes()
    for number in BAD:
        jpeg = encoded(annotated(number)["image"], subsampling=0)
        start = len(jpeg) - 400 if number == 9 else 0
        content = content.replace(jpeg, jpeg[:start] + b"\xff\xd9" * 100 + jpeg[start + 200 :])
    shard.write_bytes(content)
    return shardkit.open(copy).select("image", "labels")


def assert_alike(found, expected):
    assert list(found) == list(expected)
    for name, column in expected.items():
        assert isinstance(found[name], list) == isinstance(column, list), name
        for ours, theirs in zip(found[name], column, strict=True):
            if name == "__key__":
                assert ours == theirs
            else:
                tolerance = 0.06 if name in ("image", "view") else 0
                np.testing.assert_allclose(np.asarray(ours), theirs, atol=tolerance, err_msg=name)


def add_noise(sample, rng):
    return sample | {"image": 255 - sample["image"], "noise": rng.random(2)}


@pytest.mark.parametrize("sample_transform", [None, add_noise])
def test_groups_and_views_are_alike(folder, make, sample_transform):
    transforms = {
        TOGETHER: [RandomCrop(24), *FLIPS, Normalize()],
        "view": From("image", train_transforms(16, interpolation="bicubic")),
        "at": CropOf("image"),
    }
    options = {"transforms": transforms, "sample_transform": sample_transform}
    options |= {"rank": 1, "world_size": 2}
    data = shardkit.open(folder)
    for found, expected in zip(
        make(data, 4, **options), Loader(data, 4, threads=1, **options), strict=True
    ):
        assert (expected["mask"].shape, expected["view"].shape) == ((4, 24, 24), (4, 3, 16, 16))
        assert_alike(found, expected)


def test_transforms_can_change_between_epochs(folder, make):
    loader = make(shardkit.open(folder).select("image"), 7, transforms={"image": Resize((8, 8))})
    assert [tuple(batch["image"].shape) for batch in loader] == [(7, 8, 8, 3)] * 2
    loader.set_transforms({"image": train_transforms(12, dtype="bfloat16")})
    batch = next(iter(loader))
    assert (tuple(batch["image"].shape), str(batch["image"].dtype)[-8:]) == (
        (7, 3, 12, 12),
        "bfloat16",
    )


def test_assigned_transforms_wait_for_the_next_loop(folder):
    loader = TorchLoader(
        shardkit.open(folder).select("image"), 2, transforms={"image": Resize((8, 8))}, prefetch=1
    )
    for batch in loader:
        loader.transforms = {"image": [Resize((4, 4)), Normalize(dtype=torch.bfloat16)]}
        assert batch["image"].shape == (2, 8, 8, 3)
    wide = TorchLoader(loader.source, 2, transforms={"image": [Resize((4, 4)), Normalize()]})
    wide.set_epoch(1)
    assert torch.equal(next(iter(loader))["image"], next(iter(wide))["image"].bfloat16())


def test_bad_samples_become_filler(damaged, make, caplog):
    loader = make(damaged, 4, transforms={"image": RandomCrop(8)}, on_error="skip", shuffle=False)
    with caplog.at_level(logging.WARNING, "shardkit"):
        epochs = [list(loader), list(loader)]
    for batches in epochs:
        assert keys(batches) == [str(n) for n in range(COUNT) if n not in BAD]
        assert [tuple(batch["image"].shape) for batch in batches] == [(4, 8, 8, 3)] * 4
        for batch in batches:  # Filler is a real sample, whole.
            counts = [len(labels) for labels in batch["labels"]]
            assert counts == [int(key) % 6 for key in batch["__key__"]]
    shard = str(damaged.parent.shards[0].path)
    found = [(error.key, error.index, error.shard) for error in loader.skipped]
    assert found == [(str(n), n, shard) for n in BAD]
    assert len(caplog.records) == len(BAD)


def test_past_max_errors_the_loader_raises(damaged, make):
    assert len(list(make(damaged, 4, on_error="skip", max_errors=5))) == 4
    with pytest.raises(SampleError, match="past max_errors, after 4 other") as error:
        list(make(damaged, 4, on_error="skip", max_errors=4, shuffle=False))
    assert (error.value.key, error.value.index) == ("9", 9)


def test_a_checkpoint_gets_past_a_bad_sample(damaged):
    failing = Loader(damaged, 4, shuffle=False)
    with pytest.raises(SampleError) as error:
        list(failing)
    assert (error.value.key, error.value.index) == ("4", 4)
    resumed = Loader(damaged, 4, shuffle=False, on_error="skip")
    resumed.load_state_dict(failing.state_dict())
    assert keys(resumed) == ["8", "10", "11", "12", "13"]


def test_a_loop_goes_on_after_an_error_that_is_caught():
    batches, seen = iter(Loader(Numbers(9, failing={3, 8}), 2, shuffle=False)), []
    for _ in range(5):
        try:
            seen += keys([next(batches)])
        except SampleError as error:
            seen.append(error.index)
    assert (seen, next(batches, None)) == (["n0", "n1", 3, "n4", "n5", "n6", "n7", 8], None)


@pytest.mark.parametrize(
    "failure", [StorageError("the store is down"), OSError(errno.EIO, "I/O error"), MemoryError()]
)
def test_failures_of_the_system_are_never_skipped(failure):
    class Failing(Numbers):
        def __getitem__(self, index):
            if index == 2:
                raise failure
            return super().__getitem__(index)

    with pytest.raises(DataError):
        list(Loader(Failing(4), 2, on_error="skip"))


@pytest.mark.parametrize("size", [None, 1024])
def test_a_missing_or_cut_shard_is_never_skipped(tmp_path, size):
    shardkit.convert(Numbers(4), tmp_path, shard_samples=2, workers=1)
    shard = tmp_path / "shard-000001.tar"
    shard.unlink() if size is None else os.truncate(shard, size)
    with pytest.raises(DataError, match=r"is missing|cut short"):
        list(Loader(shardkit.open(tmp_path), 2, on_error="skip"))


def test_a_lack_of_memory_names_the_options_that_lower_it():
    vast = Listed({"x": shardkit.Array("u1", (2**50,))}, [{}])
    with pytest.raises(StorageError, match=r"batches of 4 \(Unable to allocate.*lower batch_size"):
        list(Loader(vast, 4))


def test_a_source_with_no_good_sample_is_an_error():
    with pytest.raises(SampleError, match="no luck"):
        list(Loader(Numbers(3, failing={0, 1, 2}), 2, on_error="skip"))
