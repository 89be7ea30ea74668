"""A dataset that changes under its reader gives the data that was opened, or an error."""

import errno
import os
import pickle
import shutil

import numpy as np
import pytest

import shardkit
from shardkit import Array, Scalar, StorageError
from shardkit.loaders import Loader
from shardkit.storage import open_files
from tests.support import needs
from tests.support.sources import Listed

CHANGED = r"shard-\d+\.\w+ .* since the dataset was opened; open it again"
ALL = np.arange(6)


def write(folder, version, format="tar", **options):
    """Three shards, whose sizes and indexes are the same in every version."""
    grid = np.full((2, 4, 4), version, "float32")
    samples = [{"label": version, "grid": grid}] * 6
    source = Listed({"label": Scalar(), "grid": Array("float32", grid.shape)}, samples)
    source.static = {"mask": np.full(3, version)}
    shardkit.convert(source, folder, format, shard_samples=2, workers=1, **options)
    return folder


def overwrite(old, new):
    write(old, 2, shardkit.open(new).manifests[0].format, overwrite=True)


def swap_folders(old, new):
    old.rename(old.with_name("aside"))
    new.rename(old)


def copy_over_in_place(old, new):
    """Even the times of modification stay, as after `cp -p` from a reproducible build."""
    for path in new.glob("shard-*"):
        status = (old / path.name).stat()
        shutil.copyfile(path, old / path.name)
        os.utime(old / path.name, ns=(status.st_atime_ns, status.st_mtime_ns))


def remove(old, new):
    shutil.rmtree(old)


def channels(data):
    out = np.zeros((6, 4, 4), "float32")
    data.read_channels("grid", ALL, np.array([1]), out, ALL[:, None])
    return out


READS = [
    lambda data: data.read_columns(ALL)["label"],
    lambda data: [sample["grid"] for sample in data],
    channels,
    lambda data: [a.crop(1, slice(0, 2), slice(0, 2)) for a in data.read_lazily("grid", ALL)],
    lambda data: [batch["grid"] for batch in Loader(data, 3)],
]


@pytest.mark.parametrize("change", [overwrite, swap_folders, copy_over_in_place, remove])
def test_every_way_of_reading_gives_the_old_data_or_an_error(tmp_path, format, change):
    old, new = write(tmp_path / "old", 1, format), write(tmp_path / "new", 2, format)
    unread = [shardkit.open(old, check=check) for check in (False, True)]
    in_use = [shardkit.open(old, check=check) for check in (False, True)]
    for data in in_use:
        data.read_columns(ALL)
    pickled = pickle.dumps(in_use[0])
    change(old, new)
    refusing = [*unread, pickle.loads(pickled)]
    for read in READS:
        if change is copy_over_in_place:
            refusing += in_use
        else:
            assert all((np.array(read(data)) == 1).all() for data in in_use)
        for data in refusing:
            with pytest.raises(StorageError, match=CHANGED):
                read(data)
    if change is not copy_over_in_place:
        with pytest.raises(shardkit.DataError, match=r"static\.npz .* was replaced"):
            dict(unread[0].static)


def test_files_that_were_closed_meanwhile_are_not_reopened_blindly(tmp_path, monkeypatch):
    monkeypatch.setattr(open_files, "_MOST", 1)
    data = shardkit.open(write(tmp_path, 1))
    lazy = data.read_lazily("grid", ALL)
    write(tmp_path, 2, overwrite=True)
    with pytest.raises(StorageError, match=CHANGED):
        lazy[0].crop(1, slice(0, 2), slice(0, 2))
    with pytest.raises(StorageError, match=CHANGED):
        data.read_columns(ALL)
    assert shardkit.open(tmp_path)[0]["label"] == 2


def test_an_overwrite_between_the_manifest_and_the_shards(tmp_path, monkeypatch):
    parse = shardkit.datasets.manifest.Manifest.parse

    def parse_and_overwrite(text, path):
        monkeypatch.undo()
        write(tmp_path, 2, overwrite=True)
        return parse(text, path)

    write(tmp_path, 1)
    monkeypatch.setattr(shardkit.datasets.manifest.Manifest, "parse", parse_and_overwrite)
    with pytest.raises(StorageError, match=CHANGED):
        shardkit.open(tmp_path)[0]


def test_worker_processes_refuse_it_and_no_sample_is_skipped(tmp_path):
    data = shardkit.open(write(tmp_path / "old", 1))
    assert data.static["mask"][0] == 1
    write(tmp_path / "old", 2, overwrite=True)
    with pytest.raises(StorageError, match=CHANGED):
        list(Loader(data, 3, processes=True, threads=1))
    with pytest.raises(StorageError, match=CHANGED):
        shardkit.convert(data, tmp_path / "out", on_error="skip", workers=1)


def touch(old, same):
    for path in old.iterdir():
        path.touch()
        path.chmod(0o600)


def write_the_same_again(old, same):
    shutil.rmtree(old)
    shutil.copytree(same, old)


@pytest.mark.parametrize("change", [touch, write_the_same_again, copy_over_in_place, swap_folders])
def test_the_same_bytes_are_no_error(tmp_path, format, change, caplog):
    old = write(tmp_path / "old", 1, format)
    unread, in_use = shardkit.open(old), shardkit.open(old)
    in_use.read_columns(ALL)
    change(old, shutil.copytree(old, tmp_path / "same"))
    for read in READS:
        assert (np.array([read(unread), read(in_use)]) == 1).all()
    assert not caplog.records


@pytest.mark.parametrize("version", [1, 2])
def test_a_stale_nfs_handle_is_opened_again(tmp_path, monkeypatch, version):
    def stale_once(*arguments):
        monkeypatch.undo()
        raise OSError(errno.ESTALE, "Stale file handle")

    data = shardkit.open(write(tmp_path, 1), check=True)
    data[0]
    write(tmp_path, version, overwrite=True)
    data[0]
    monkeypatch.setattr(os, "pread", stale_once)
    if version == 1:
        assert data[0]["label"] == 1
    else:
        with pytest.raises(StorageError, match=CHANGED):
            data[0]


def test_chunks_stay_mapped_as_they_were_opened(tmp_path):
    needs.extra("ffcv")
    from shardkit.loaders.ffcv import ChunkedLoader
    from shardkit.loaders.ffcv.chunks import JoinedChunks, find_chunks

    old, new = write(tmp_path / "old", 1, "beton"), write(tmp_path / "new", 2, "beton")
    data = shardkit.open(old)
    loader = ChunkedLoader(data, 6, pipelines={"grid": None})
    parsed, _, _ = find_chunks(data, skip_bad=False)
    overwrite(old, new)
    assert next(iter(loader))["label"].tolist() == [1] * 6
    with pytest.raises(StorageError, match=CHANGED):
        JoinedChunks(parsed)
    with pytest.raises(StorageError, match=CHANGED):
        ChunkedLoader(data, 6, on_error="skip")

    loader = ChunkedLoader(old, 6, pipelines={"grid": None})
    touch(old, old)
    assert next(iter(loader))["label"].tolist() == [2] * 6
    copy_over_in_place(old, write(tmp_path / "third", 3, "beton"))
    with pytest.raises(StorageError, match=CHANGED):
        next(iter(loader))
