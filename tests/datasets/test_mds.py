"""MDS shards from MosaicML's writer, against its reader and the values that were written."""

import gzip
import json
import pickle
import shutil

import numpy as np
import pytest

import shardkit
from shardkit import Array, Bytes, DataError, Image, Scalar, Text, UsageError
from shardkit.loaders import Loader
from tests.remote import servers, web
from tests.support import mosaicml, needs
from tests.support.cli import python
from tests.support.mosaicml import noise

CODECS = ["br", "bz2", "gz", "snappy", "zstd"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    needs.extra("torchvision")
    needs.extra("parquet")
    needs.package("transformers")
    if not (mosaicml.HOME / "streaming").is_dir():
        pytest.skip("needs MosaicML's writer: run `make mosaicml`")
    folder = tmp_path_factory.mktemp("mds")
    python("-m", mosaicml.__name__, folder)
    return folder


@pytest.fixture
def copy(written, tmp_path):
    return lambda name: shutil.copytree(written / name, tmp_path / name)


def numbers(data):
    """Each sample's `n`, once its `x` has been found to be the one written with that."""
    samples = [data[index] for index in range(len(data))]
    assert all(np.array_equal(each["x"], noise(each["n"], 200)) for each in samples)
    return [each["n"] for each in samples]


def assert_as_theirs(data, written):
    for n, theirs in enumerate(pickle.loads((written / "every.pickle").read_bytes())):
        ours = data[n]
        assert json.loads(ours.pop("json")) == theirs.pop("json")
        theirs |= {name: str(theirs[name]) for name in ("long", "str_decimal")}
        assert ours.keys() - {"__key__"} == theirs.keys()
        for name, value in theirs.items():
            assert np.array_equal(ours[name], value), name


def test_every_encoding(written):
    data = shardkit.open(written / "every")
    assert_as_theirs(data, written)
    assert all(data.schema[dtype] == Scalar(dtype) for dtype in mosaicml.SCALARS)
    expected = {
        "bytes": Bytes(),
        "long": Text(),
        "str_int": Scalar("int64"),
        "any_array": Array("float16", (None, 300)),
        "typed_array": Array("int32", (1,)),
        "pil": Image(),
        "pil_16": Array("uint16", (5, 7), ("y", "x")),
    }
    assert {name: data.schema[name] for name in expected} == expected
    assert next(iter(Loader(data, 3)))["pil"].shape == (3, 5, 7, 3)
    assert shardkit.verify(written / "every", deep=True, strict=True, workers=1).ok


def test_converting_keeps_the_values_and_the_bytes_of_jpegs(written, tmp_path, format):
    shardkit.convert(shardkit.open(written / "every"), tmp_path / "out", format, workers=1)
    assert_as_theirs(shardkit.open(tmp_path / "out"), written)
    stored = (tmp_path / f"out/shard-000000.{format}").read_bytes()
    assert stored.count((written / "1.jpg").read_bytes()) == 1
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


def test_raw_and_a_schema_choose_the_form(written):
    raw = shardkit.open(written / "every", raw=["pil", "int"])[1]
    assert raw["pil"].endswith(noise(1, 5, 7, 3).tobytes())
    assert raw["int"] == (1 - 2**62).to_bytes(8, "little", signed=True)
    schema = {"bytes": Array("uint16", (None,)), "pil": Array("uint8", (5, 7, 3))}
    given = shardkit.open(written / "every", schema=schema)[1]
    assert given["bytes"].tobytes() == b"text"
    assert np.array_equal(given["pil"], noise(1, 5, 7, 3))
    with pytest.raises(DataError, match="dropped the image's palette"):
        shardkit.open(written / "every", schema={"pil_palette": Image()})[0]


def test_nothing_is_unpickled_and_losses_are_noted(written, tmp_path):
    data = shardkit.open(written / "odd")
    summary = str(shardkit.convert(data, tmp_path / "out", workers=1))
    assert shardkit.verify(written / "odd", deep=True, workers=1).ok
    assert data[0]["__key__"] == "a/1"
    assert data[0]["object"] == pickle.dumps(mosaicml.Trap(written / "unpickled"))
    assert not (written / "unpickled").exists()
    assert data[0]["sizes"].count(b"\x89PNG") == 2
    assert "'object' is pickled" in summary
    assert "'alpha' has 1 image with alpha" in summary


@pytest.mark.parametrize("name", ["plain", *CODECS])
def test_each_compression_and_hash(copy, name):
    folder = copy(name)
    data = shardkit.open(folder)
    assert len(data.shards) > 2
    assert numbers(data) == numbers(pickle.loads(pickle.dumps(data))) == list(range(12))
    assert shardkit.verify(folder, deep=True, strict=True, workers=1).samples == 12

    # A sound shard in another's place shows only in its hash.
    first, second = (shard.path for shard in data.shards[:2])
    shutil.copy(first, second)
    with pytest.raises(DataError, match=rf"{second}: .* hash is not the one in .*index\.json"):
        shardkit.open(folder)
    assert [each.path for each in shardkit.verify(folder, workers=1).findings] == [str(second)]


@pytest.mark.parametrize("name", ["plain", *CODECS])
@pytest.mark.parametrize("damage", ["cut", "emptied", "flipped", "removed"])
def test_a_damaged_shard_is_refused_by_name_or_skipped(copy, name, damage):
    folder = copy(name)
    path = sorted(folder.glob("shard*"))[-1]
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= damage == "flipped"
    path.write_bytes(content[: {"cut": -9, "emptied": 0}.get(damage)])
    if damage == "removed":
        path.unlink()
    with pytest.raises(DataError, match=path.name):
        shardkit.open(folder)
    assert [each.path for each in shardkit.verify(folder, workers=1).findings] == [str(path)]
    rest = shardkit.open(folder, on_error="skip")
    assert (len(rest.faults), len(rest)) == (1, 8)


@pytest.mark.parametrize(
    "change", [lambda text: text[:-9], lambda text: text.replace("shard.00001", "../shard.00001")]
)
def test_a_damaged_index_is_refused_and_none_is_needed(copy, change):
    index = copy("zstd") / "index.json"
    index.write_text(change(index.read_text()))
    with pytest.raises(DataError, match=r"index\.json is damaged.*delete it"):
        shardkit.open(index.parent)
    index.unlink()
    assert numbers(shardkit.open(index.parent)) == list(range(12))


def test_a_merged_index_gives_the_order(copy):
    folder = copy("merged")
    assert numbers(shardkit.open(folder)) == list(range(12))
    assert numbers(shardkit.open(folder / "index.json")) == list(range(12))
    shutil.copytree(folder / "a", folder / "later")
    data = shardkit.open(folder)
    assert numbers(data) == list(range(12))
    assert "index.json does not list them: 2 shards" in data.notes[0]
    shutil.rmtree(folder / "later")
    (folder / "index.json").unlink()
    for inputs in (folder, folder / "*/index.json", folder / "*/*"):
        assert numbers(shardkit.open(inputs)) == [*range(6, 12), *range(6)]


def test_split_folders(written):
    with pytest.raises(UsageError, match="holds the splits train, val"):
        shardkit.open(written / "splits")
    splits = shardkit.open_splits(written / "splits")
    assert {name: numbers(data) for name, data in splits.items()} == {
        "train": list(range(12)),
        "val": [20, 21, 22],
    }


def test_a_shard_that_lies_there_in_both_forms_counts_once(copy):
    folder = copy("gz")
    packed = folder / "shard.00001.mds.gz"
    packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    for inputs in (folder, folder / "*", folder / "shard*"):
        assert numbers(shardkit.open(inputs)) == list(range(12))


def test_a_renamed_shard_is_known_by_its_content(written, tmp_path):
    shutil.copy(written / "many/shard.00000.mds", tmp_path / "a")
    data = shardkit.open(tmp_path)
    assert (len(data), data[2999]["n"]) == (3000, 2999)


@pytest.mark.parametrize("cache_size", ["1GB", "1kB"])
def test_compressed_shards_are_read_at_random(written, tmp_path, caplog, cache_size):
    data = shardkit.open(written / "large", cache_dir=tmp_path, cache_size=cache_size)
    for n in [0, 5, 1, 4, 2, 5, 3, 4]:
        assert np.array_equal(data[n]["x"], noise(n, 700_000))
    assert ("is unpacked again and again" in caplog.text) == (cache_size == "1kB")


def test_from_a_web_server(written, monkeypatch):
    needs.extra("http")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, servers.HOST)
    with web.Site(written) as site:
        index = f"{site.url}/merged/index.json"
        data = shardkit.open(index)
        assert numbers(data) == list(range(12))
        assert sorted(np.concatenate([batch["n"] for batch in Loader(data, 4)])) == list(range(12))
        assert shardkit.verify(index, workers=1).samples == 12
