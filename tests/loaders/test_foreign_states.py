"""Loader states on other tools' shards, which have no checksums of their own."""

import tarfile

import pytest

import shardkit
from shardkit import UsageError
from shardkit.loaders import Loader
from tests.support.foreign import write_tar

OF_FIRST_RELEASE = {
    "version": 1,
    "dataset": "3447d18e71e819cf",
    "shuffle": True,
    "shuffle_window": None,
    "weights": None,
    "epoch_size": 3,
    "seed": 0,
    "epoch": 0,
    "position": 1,
    "lanes": 1,
}


def loader(folder, text):
    folder.mkdir()
    write_tar(folder / "x.tar", {f"{n}.txt": text for n in range(4)}, tarfile.USTAR_FORMAT)
    return Loader(shardkit.open(folder / "x.tar").subset([3, 2, 1]), 1)


def test_a_state_resumes_on_a_copy_and_not_on_other_data(tmp_path):
    first, copy = loader(tmp_path / "first", b"cats"), loader(tmp_path / "copy", b"cats")
    next(iter(first))
    for state in (first.state_dict(), OF_FIRST_RELEASE):
        copy.load_state_dict(state)
        assert copy.remaining == 2
    with pytest.raises(UsageError, match="saved with another content"):
        loader(tmp_path / "other", b"dogs").load_state_dict(first.state_dict())
