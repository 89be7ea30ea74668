import itertools

import numpy as np
import pytest

import shardkit
from shardkit import UsageError
from shardkit.loaders import Loader
from shardkit.transforms import train_transforms
from tests.support import needs
from tests.support.sources import Mixed, Numbers, assert_same_sample, keys, rows

needs.extra("torch")

import torch
from torch.utils.data import DataLoader

from shardkit.loaders.torch import BatchSampler, TorchDataset, TorchLoader


def test_tensors_borrow_the_batchs_memory(mixed):
    batch = next(iter(TorchLoader(shardkit.open(mixed["tar"]), 4)))
    tensors = [batch["grid"], batch["label"], batch["__valid__"], batch["image"][0]]
    assert [t.dtype for t in tensors] == [torch.float32, torch.int64, torch.bool, torch.uint8]
    assert not any(tensor.untyped_storage().resizable() for tensor in tensors)


def test_ranks_come_from_torchruns_variables_unless_given(monkeypatch):
    made_before = TorchLoader(Numbers(12), 2, shuffle=False)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert keys(made_before) == ["n1", "n4", "n7", "n10"]
    assert len(TorchLoader(Numbers(12), 2, world_size=1)) == 6


def test_other_devices(mixed):
    batch = next(iter(TorchLoader(shardkit.open(mixed["tar"]), 4, device="meta")))
    assert batch["grid"].is_meta
    assert batch["boxes"][0].is_meta
    if not torch.cuda.is_available():
        with pytest.raises(UsageError, match="no GPU"):
            TorchLoader(Numbers(1), 1, device="cuda")


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_stock_dataloader_gives_the_same_batches(mixed, start):
    data, transforms = shardkit.open(mixed["beton"]), {"image": train_transforms(16)}
    data[0]  # Workers must cope with files that are already open.
    ours = Loader(data, 4, rank=1, world_size=2, transforms=transforms)
    samples = TorchDataset(data, transforms)
    stock = DataLoader(
        samples,
        batch_sampler=BatchSampler(data, 4, rank=1, world_size=2),
        collate_fn=samples.collate,
        num_workers=2,
        multiprocessing_context=start,
        persistent_workers=True,
    )
    assert len(stock) == len(ours)
    for _ in range(2):
        for found, expected in zip(stock, ours, strict=True):
            assert found["__key__"] == expected["__key__"]
            for name in ("image", "half", "__valid__"):
                assert np.array_equal(found[name], expected[name])


def test_a_plain_dataset_works_with_the_default_collate(mixed):
    data = shardkit.open(mixed["tar"]).select("label", "grid", "caption")
    sampler = BatchSampler(data, 5, last_batch="partial")
    batches = list(DataLoader(data, batch_sampler=sampler, num_workers=1))
    found = rows(batch | {"__valid__": batch["label"] >= 0} for batch in batches)
    assert sorted(int(row["label"]) for row in found) == list(range(23))
    assert_same_sample(data.schema, found[0], Mixed(23)[int(found[0]["label"])])


def test_the_sampler_resumes_from_what_was_consumed_though_workers_draw_ahead():
    samples = TorchDataset(Numbers(21))

    def stock(sampler, workers):
        return DataLoader(
            samples,
            batch_sampler=sampler,
            collate_fn=samples.collate,
            num_workers=workers,
        )

    first, second = BatchSampler(Numbers(21), 4), BatchSampler(Numbers(21), 3)
    seen = keys(itertools.islice(stock(first, 2), 3))
    second.load_state_dict(first.state_dict(consumed=3))
    assert seen + keys(stock(second, 0)) == keys(Loader(Numbers(21), 21))


def test_collate_keeps_varying_fields_as_lists_even_when_their_shapes_agree():
    samples = TorchDataset(Mixed(9))
    batch = samples.collate([samples[1], samples[4]])
    assert [tuple(boxes.shape) for boxes in batch["boxes"]] == [(1, 4), (1, 4)]
    assert isinstance(batch["boxes"], list)
    assert batch["grid"].shape == (2, 2, 6, 5)


def test_the_numpy_loader_warns_under_torchrun_unless_it_is_given_its_share(monkeypatch, recwarn):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    Loader(Numbers(4), 2, world_size=1)
    Loader(Numbers(4), 2, rank=1, world_size=3)
    TorchLoader(Numbers(4), 2)
    assert not recwarn
    assert len(Loader(Numbers(4), 2)) == 2
    (warning,) = recwarn
    assert "pass rank=1 and world_size=3" in str(warning.message)
    assert warning.filename == __file__
