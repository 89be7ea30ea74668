"""From a damaged dataset to a clean one: `verify --bad-keys`, then `convert shards --without`."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import shardkit
from shardkit import Array, DataError, Scalar
from shardkit.cli import main
from shardkit.core.key_lists import ListedKey, read_key_list, write_key_list
from shardkit.sources import Arrays
from tests.support.foreign import write_tar
from tests.support.sources import Listed, encoded, picture

KEY = "__key__"
ROWS = np.random.default_rng(0).integers(0, 255, (16, 300_000), np.uint8)


def run(*arguments, status=0):
    result = CliRunner().invoke(main, [*map(str, arguments), "--workers", "1"])
    assert result.exit_code == status, result.output
    return result.stdout


def cleaned(folder, listing, output, *options):
    run("convert", "shards", folder, "--without", listing, "-o", output, *options)
    assert shardkit.verify(output, deep=True, workers=1).ok
    return shardkit.open_splits(output)


def damage(shard, content, after=0):
    data = bytearray(shard.read_bytes())
    data[data.index(content) + after] ^= 1
    shard.write_bytes(data)


def labelled(labels):
    samples = [{"label": label} for label in labels]
    return Listed({"label": Scalar()}, samples, {"classes": ["a", "b"]})


def test_every_sample_that_a_changed_byte_may_be_in_is_left_out(tmp_path, format):
    np.save(tmp_path / "x.npy", ROWS)
    data, listing = tmp_path / "data", tmp_path / "bad.txt"
    shardkit.convert(Arrays(tmp_path / "x.npy"), data, format, shard_samples=14, workers=1)
    damage(data / f"shard-000000.{format}", ROWS[5, :32].tobytes())

    summary = run("verify", data, "--bad-keys", listing, status=1)
    listed = list(map(int, listing.read_text().split()))
    if format == "tfrecord":
        assert listed == [5]
    else:
        assert 5 in listed
        assert len(listed) <= 5
        assert f"{len(listed)} of them can be read" in summary
    clean = cleaned(data, listing, tmp_path / "clean")[""]
    assert np.array_equal([sample["data"] for sample in clean], np.delete(ROWS, listed, axis=0))
    assert shardkit.verify(tmp_path / "clean", against_source=True, workers=1).ok

    result = shardkit.verify(data, against_source=True, bad_keys=listing, workers=1)
    assert result.bad_keys.keys == listing.read_text().split() == ["000000005"]


def test_a_change_in_a_betons_table_puts_all_its_samples_in_doubt(tmp_path):
    samples = [{"x": row, "n": 0x1234567 + n} for n, row in enumerate(ROWS)]
    source = Listed({"x": Array("u1", (300_000,)), "n": Scalar()}, samples)
    shardkit.convert(source, tmp_path / "data", "beton", workers=1)
    damage(tmp_path / "data/shard-000000.beton", np.int64(0x1234567 + 9).tobytes())
    result = shardkit.verify(tmp_path / "data", bad_keys=tmp_path / "bad.txt", workers=1)
    assert "000000009" in result.bad_keys.keys


def test_a_damaged_tar_header_is_got_round_and_a_lost_shard_is_named(tmp_path):
    source = Listed({"x": Array("u1", (300_000,))}, [{"x": row} for row in ROWS])
    data, listing = tmp_path / "data", tmp_path / "bad.txt"
    shardkit.convert(source, data, shard_samples=12, workers=1)
    damage(data / "shard-000000.tar", b"000000005.", after=124)
    assert not shardkit.verify(data, bad_keys=listing, workers=1).bad_keys.unlisted_shards
    assert cleaned(data, listing, tmp_path / "clean")[""].keys()[2:4] == ["000000002", "000000007"]

    (data / "shard-000001.tar").unlink()
    found = json.loads(run("verify", data, "--bad-keys", listing, "--json", status=1))
    assert found["bad_keys"]["unlisted_shards"] == [str(data / "shard-000001.tar")]
    assert len(cleaned(data / "shard-000000.tar", listing, tmp_path / "rest")[""]) == 8


def test_other_tools_shards(tmp_path):
    jpeg, listing = encoded(picture(0, 64, 64)), tmp_path / "bad.txt"
    write_tar(tmp_path / "a.tar", {"good.jpg": jpeg, "cut.jpg": jpeg[:900], "fine.jpg": jpeg})
    run("verify", tmp_path / "a.tar", "--bad-keys", listing, status=1)
    assert cleaned(tmp_path / "a.tar", listing, tmp_path / "a")[""].keys() == ["good", "fine"]

    shardkit.convert(labelled([0, 1, 0, 1]), tmp_path / "ours", "tfrecord", workers=1)
    records = (tmp_path / "ours/shard-000000.tfrecord").rename(tmp_path / "b.tfrecord")
    damage(records, b"000000001")
    assert "add --on-error skip" in run("verify", records, "--bad-keys", listing, status=1)
    listing.write_text("000000002")
    clean = cleaned(records, listing, tmp_path / "b", "--on-error", "skip")[""]
    assert clean.keys() == ["000000000", "000000003"]


def test_a_key_that_is_good_in_another_split_stays_there(tmp_path):
    data, listing = tmp_path / "data", tmp_path / "bad.txt"
    shardkit.convert({"train": labelled([0, 7, 1, 7]), "val": labelled([0, 1])}, data, workers=1)
    run("verify", data, "--bad-keys", listing, status=1)
    assert listing.read_text() == "train\t000000001\n000000003\n"
    splits = cleaned(data, listing, tmp_path / "clean")
    assert [[sample["label"] for sample in split] for split in splits.values()] == [[0, 1], [0, 1]]
    listing.unlink()
    assert shardkit.verify(tmp_path / "clean", against_source=True, bad_keys=listing, workers=1).ok
    assert listing.read_text() == ""


def test_more_bad_samples_than_are_reported_are_all_listed(tmp_path):
    data, listing = tmp_path / "data", tmp_path / "bad.txt"
    shardkit.convert(labelled([0, *[7] * 1100]), data, "beton", workers=1)
    assert len(shardkit.verify(data, bad_keys=listing, workers=1).findings) == 1001
    assert len(cleaned(data, listing, tmp_path / "clean")[""]) == 1
    assert shardkit.verify(tmp_path / "clean", against_source=True, workers=1).ok


def test_keys_that_are_not_there_are_reported(tmp_path):
    data, listing = tmp_path / "data", tmp_path / "keys.txt"
    shardkit.convert(labelled([0, 1]), data, workers=1)
    listing.write_text(" 000000001 \r\n\r\ncat.jpg\r\n", "utf-16")
    summary = run("convert", "shards", data, "--without", listing, "-o", tmp_path / "out")
    assert "Left out 1 sample by key" in summary
    assert "Did not find 1 key to leave out, namely 'cat.jpg'" in summary
    listing.write_text("000000000\n000000001\n")
    run("convert", "shards", data, "--without", listing, "-o", tmp_path / "none", status=1)


def test_any_key_survives_a_list(tmp_path):
    keys = ["", " a", "a\nb", "a\tb", '"a"', "#a", "é\u2028", "\udcff", "\ufeffa", "a b"]
    listed = [ListedKey(split, key) for key in keys for split in ("", "val")]
    write_key_list(tmp_path / "keys.txt", listed)
    assert read_key_list(tmp_path / "keys.txt") == listed
    (tmp_path / "keys.txt").write_text('a\n"b","c"\n')
    with pytest.raises(DataError, match="line 2"):
        read_key_list(tmp_path / "keys.txt")
