"""All the datasets of a process share one budget of open files, which follows its limit."""

import os
import resource

import numpy as np
import pytest

import shardkit
from shardkit import StorageError
from shardkit.loaders import Loader
from shardkit.storage import open_files
from tests.support.sources import Numbers


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    shardkit.convert(Numbers(200), path := tmp_path_factory.mktemp("n"), shard_samples=2, workers=1)
    return path


@pytest.fixture
def set_limit():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield lambda limit: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_joined_datasets_share_the_budget(folder, set_limit):
    before = descriptors()
    set_limit(limit := 2 * before + 100)
    joined = shardkit.concat([shardkit.open(folder) for _ in range(8)])
    numbers = np.concatenate([batch["number"] for batch in Loader(joined, 100, threads=4)])
    assert sorted(numbers) == sorted([*range(200)] * 8)
    assert descriptors() <= before + limit // 2


def test_shards_stay_open_while_there_is_room_and_close_with_their_dataset(folder, set_limit):
    open_files._let_go_down_to(0)
    before = descriptors()
    set_limit(2 * before + 400)
    data = shardkit.open(folder)
    data.read_columns(np.arange(200))
    assert descriptors() == before + 100
    del data
    assert descriptors() == before


def test_kept_files_give_way_to_the_programs_own(folder, set_limit):
    open_files._let_go_down_to(0)
    data, own = shardkit.open(folder), []
    set_limit(descriptors() + 200)
    try:
        with pytest.raises(OSError, match="Too many open files"):  # noqa: PT012
            while True:
                own.append(os.open(os.devnull, os.O_RDONLY))
        with pytest.raises(StorageError, match="ulimit -n"):
            data[0]
        for _ in range(10):
            os.close(own.pop())
        assert [sample["number"] for sample in data] == list(range(200))
        assert data.read_columns(np.arange(200))["number"].tolist() == list(range(200))
    finally:
        for descriptor in own:
            os.close(descriptor)
