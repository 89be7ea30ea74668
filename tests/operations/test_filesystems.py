"""Conversions on filesystems that lock and sync as Lustre and NFS may, and on read-only ones."""

import errno
import fcntl
import itertools
import os
import stat
import time

import pytest

import shardkit
from shardkit import UsageError
from shardkit.storage import locking
from shardkit.storage.urls import Url
from tests.support.cli import python
from tests.support.sources import Numbers


def no_flock(file, operation):
    raise OSError(errno.ENOSYS, "Function not implemented")


def flock_of_one_node(file, operation):
    """Each run is on a node of its own, and so always gets the lock."""


@pytest.fixture
def quick_leases(monkeypatch):
    for name, seconds in {"_BEAT": 0.02, "_SETTLE": 0.05, "_SILENT": 0.6}.items():
        monkeypatch.setattr(locking, f"{name}_SECONDS", seconds)


@pytest.mark.parametrize("flock", [no_flock, flock_of_one_node])
def test_a_run_on_another_node_blocks_until_it_dies(tmp_path, monkeypatch, quick_leases, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    lock = tmp_path / ".shardkit-staging/lock"
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(locking, "_this_machine", lambda: "another")
        held = locking.locked(lock, "busy")
        confirm = held.__enter__()
    with pytest.raises(UsageError, match="another conversion"):
        shardkit.convert(Numbers(1), tmp_path)
    confirm()
    lease = lock.with_name("lock.lease")
    last_words = lease.read_bytes()
    held.__exit__(None, None, None)
    lease.write_bytes(last_words)
    shardkit.convert(Numbers(1), tmp_path)
    assert len(os.listdir(tmp_path)) == 3


def test_a_run_that_lost_its_lease_removes_nothing(tmp_path, monkeypatch):
    staging = tmp_path / ".shardkit-staging"

    class TakenOver(Numbers):
        def __getitem__(self, index):
            (staging / "lock.lease").write_bytes(b"of the next run")
            (staging / "000007.receipt").touch()
            return super().__getitem__(index)

    with pytest.raises(UsageError, match="another conversion"):
        shardkit.convert(TakenOver(1), tmp_path)
    assert sorted(os.listdir(staging)) == ["000007.receipt", "lock.lease"]


def test_a_lease_on_gcs_is_written_at_most_once_a_second(monkeypatch):
    content, times = [b""], []

    def change(url, data=b"", missing_ok=True):
        content[0] = data
        times.append(time.monotonic())

    monkeypatch.setattr(Url, "read_bytes", lambda url: content[0])
    monkeypatch.setattr(Url, "write_bytes", change)
    monkeypatch.setattr(Url, "unlink", change)
    with locking.locked(Url.parse("gs://bucket/lock"), "busy"):
        while len(times) < 2:
            time.sleep(0.01)
    assert [b - a >= 1 for a, b in itertools.pairwise(times)] == [True, True]


def test_a_folder_that_cannot_be_synced(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    for count in (2, 3):
        shardkit.convert(Numbers(count), tmp_path, overwrite=True)
    assert len(shardkit.open(tmp_path)) == 3


READ_ONLY = """
import ctypes, os, sys, pytest, shardkit
from pathlib import Path
from tests.support.sources import Numbers

class Forked(Numbers):
    def __getitem__(self, index):
        assert "loky" not in sys.modules
        return super().__getitem__(index)

root = Path(sys.argv[1])
sources = {"whole": Forked(4), "split": {"a": Forked(4), "b": Forked(2)}, "cut": Forked(4)}
def convert(name, source=None, **options):
    return shardkit.convert(source or sources[name], root / name, shard_samples=2, **options)
for name in sources:
    convert(name, workers=2)
(root / "cut/shard-000001.tar").unlink()
for path in root.rglob("*"):
    path.chmod(path.stat().st_mode & ~0o222)
if os.geteuid() == 0:  # Without its capabilities, root is bound by the modes too.
    version_3 = (ctypes.c_uint32 * 2)(0x20080522, 0)
    assert ctypes.CDLL(None).capset(version_3, (ctypes.c_uint32 * 6)()) == 0
with pytest.raises(PermissionError):
    (root / "whole/x").touch()

for name, fresh in [("whole", False), ("split", False), ("whole", True)]:
    assert "Nothing to do" in str(convert(name, fresh=fresh))
with pytest.raises(shardkit.UsageError, match="other inputs"):
    convert("whole", Forked(6))
for name, overwrite in [("cut", False), ("whole", True), ("split", True)]:
    with pytest.raises(shardkit.StorageError, match="is read-only.*make it writable"):
        convert(name, overwrite=overwrite)
for path in root.rglob("*"):
    path.chmod(path.stat().st_mode | 0o200)
assert "1 missing shard" in str(convert("cut"))
"""


def test_a_finished_read_only_dataset_has_nothing_to_do(tmp_path):
    python("-c", READ_ONLY, tmp_path)
