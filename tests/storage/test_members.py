"""Paths that lead into an archive."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shardkit
from shardkit.base.errors import UsageError
from shardkit.sources import Arrays
from shardkit.storage import paths, trees
from shardkit.storage.reading import open_file, read_files
from shardkit.storage.text import read_text
from tests.support.archives import write, write_zip


def test_a_member_is_a_path_like_any_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"a/b.txt": "é\r\n".encode("utf-16"), "a/{c}.bin": bytes(range(256)) * 3000, "d/": b""}
    write_zip(Path("a.zip"), files)
    write(Path("plain"), b"plain")
    assert read_text(Path("a.zip/a/b.txt")) == "é\n"
    assert trees.tree(Path("a.zip")) == (["a/b.txt", "a/{c}.bin"], [], ["d"])
    assert paths.expand("a.zip") == [Path("a.zip")]
    (member,) = paths.expand("a.zip/a/{c}.bin")
    assert member.parent.parent.parent == tmp_path
    assert not paths.is_remote(member)
    file = open_file(member)
    assert (file.head(3), file.read(257, 2)) == (b"\0\1\2", b"\1\2")
    assert b"".join(file.chunks()) == member.read_bytes() == files["a/{c}.bin"]
    mixed = ["plain", "a.zip/a/b.txt", "a.zip/a/absent", "a.zip/a"]
    assert [state and state.size for state in paths.states_of(mixed)] == [5, 8, None, None]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(read_files, [mixed[:2], mixed[1::-1]] * 20))
    assert found == [[b"plain", files["a/b.txt"]], [files["a/b.txt"], b"plain"]] * 20
    with pytest.raises(UsageError, match="no such file"):
        paths.expand("a.zip/e")
    np.save("x.npy", np.arange(3))
    with pytest.raises(UsageError, match="can only be read"):
        shardkit.convert(Arrays("x.npy"), "a.zip/out", workers=1)
