import json
import os
import re
import shutil

import numpy as np
import pytest

import shardkit
from recipes.demo import run as demo
from shardkit import Array, Bytes, DataError, Image, Scalar, UsageError
from tests.support import needs
from tests.support.cli import python, shardkit_cli
from tests.support.foreign import write_examples, write_tar
from tests.support.sources import Listed, Mixed, Numbers, encoded, picture


@pytest.fixture
def copy(mixed, format, tmp_path):
    return shutil.copytree(mixed[format], tmp_path / "copy")


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_a_good_dataset_passes(copy):
    result = json.loads(shardkit_cli("verify", copy, "--json").stdout)
    assert (result["ok"], result["samples"], result["shards"]) == (True, 23, 3)


def test_every_fault_is_listed(copy, format):
    missing, cut, flipped = sorted(copy.glob(f"*.{format}"))
    missing.unlink()
    os.truncate(cut, 1000)
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    lines = shardkit_cli("verify", copy, status=1).stderr.splitlines()
    expected = [f"{missing} is missing", f"{cut} has 1,000 bytes", f"{flipped} has checksum"]
    assert all(words in line for words, line in zip(expected, lines[:3], strict=True))


def test_a_wrong_count_is_found(copy):
    def move_a_sample(manifest):
        manifest["shards"][0]["samples"] += 1
        manifest["shards"][1]["samples"] -= 1

    edit_manifest(copy, move_a_sample)
    findings = shardkit.verify(copy, workers=1).findings
    assert ["holds 9 samples" in finding.message for finding in findings] == [True, True]


@pytest.mark.parametrize("format", ["tar", "tfrecord"])
def test_bad_indexes_are_found_never_used_and_mended_by_index(copy, format, caplog):
    missing, swapped, other = sorted(copy.glob("*.idx"))
    missing.unlink()
    shutil.copy(other, swapped)
    assert [f.path for f in shardkit.verify(copy, workers=1).findings] == [
        str(missing),
        str(swapped),
    ]
    assert [sample["label"] for sample in shardkit.open(copy)] == list(range(23))
    assert swapped.name in caplog.text
    shardkit.index(copy, workers=1)
    assert shardkit.verify(copy, workers=1).ok


@pytest.mark.parametrize("format", ["tar"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda manifest: manifest.update(version=2), "upgrade shardkit"),
        (lambda manifest: manifest.update(format="parquet"), "unknown format"),
        (lambda manifest: manifest.pop("schema"), "damaged"),
        (lambda manifest: manifest["shards"].pop(), "damaged"),
        (lambda manifest: manifest["shards"][0].update(name="../other.tar"), "plain file name"),
        (lambda manifest: manifest["schema"]["grid"].update(dtype="object"), "damaged"),
        (lambda manifest: manifest["schema"]["grid"].update(shape=[2, 10**6, 9]), "does not fit"),
        (lambda manifest: manifest["attrs"].update(x=json.loads("[" * 99 + "]" * 99)), "nesting"),
    ],
)
def test_a_bad_manifest_is_named(copy, change, words):
    edit_manifest(copy, change)
    assert words in shardkit.verify(copy).findings[0].message
    with pytest.raises(DataError, match=words):
        shardkit.open(copy)


def test_an_empty_folder_does_not_pass(tmp_path):
    assert "no manifest.json" in shardkit_cli("verify", tmp_path, status=1).stderr


def damaged_copies(content, boundaries):
    """Cuts at many offsets, and a flipped bit in the header, the payloads and the end."""
    rng = np.random.default_rng(0)
    for size in {0, 1, len(content) - 1, *boundaries, *rng.integers(0, len(content), 20).tolist()}:
        yield content[:size]
    for place in {
        0,
        9,
        130 % len(content),
        len(content) - 1,
        *rng.integers(0, len(content), 30).tolist(),
    }:
        yield content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :]


def test_every_cut_and_flipped_bit_is_found_and_never_loaded(copy, format):
    shard = copy / f"shard-000001.{format}"
    index = copy / f"{shard.name}.idx"
    numbers = re.findall(r"(?:^| )(\d+) \d+", index.read_text(), re.M) if index.exists() else []
    for content in damaged_copies(shard.read_bytes(), map(int, numbers[:9])):
        shard.write_bytes(content)
        findings = shardkit.verify(copy, deep=True, workers=1).findings
        assert {finding.path for finding in findings} == {str(shard)}
        assert "convert" in findings[0].remedy
        with pytest.raises(DataError, match=shard.name):
            list(shardkit.open(copy, check=True))


@pytest.mark.parametrize("format", ["tar", "tfrecord"])
def test_every_damage_to_an_index_is_found(copy, format):
    index = copy / f"shard-000001.{format}.idx"
    for content in damaged_copies(index.read_bytes(), []):
        index.write_bytes(content)
        assert [finding.path for finding in shardkit.verify(copy, workers=1).findings] == [
            str(index)
        ]


def test_swapped_stale_and_stray_files(copy, format, tmp_path):
    first, second, third = sorted(copy.glob(f"*.{format}"))
    shutil.copy(first, stray := copy / f"shard-000007.{format}")
    second.replace(first)
    shutil.copy(stray, second)
    shardkit.convert(Mixed(22), tmp_path / "older", format, shard_samples=9, workers=1)
    shutil.copy(tmp_path / "older" / third.name, third)
    found = {finding.path for finding in shardkit.verify(copy, workers=1).findings}
    assert found == set(map(str, (first, second, third, stray)))


def test_a_finding_says_where_in_a_large_shard(tmp_path):
    shardkit.convert(Listed({"x": Bytes()}, [{"x": bytes(400_000)}] * 10), tmp_path, "tfrecord")
    with (tmp_path / "shard-000000.tfrecord").open("r+b") as file:
        file.seek(2_500_000)
        file.write(b"!")
    by_checksum, by_crc = shardkit.verify(tmp_path).findings
    assert (by_checksum.offset, "samples 5 to 7" in by_checksum.cause) == (2 << 20, True)
    assert "record 6 fails its CRC" in by_crc.cause
    assert shardkit.open(tmp_path, check=True)[0]["x"] == bytes(400_000)


def test_other_tools_files_cut_or_flipped(format, tmp_path):
    shardkit.convert(Mixed(4), tmp_path / "ours", format)
    content = (tmp_path / f"ours/shard-000000.{format}").read_bytes()
    (shard := tmp_path / f"theirs.{format}").write_bytes(content)
    assert shardkit.verify(shard, deep=True).findings == []
    places = {
        "tar": [3, 130],
        "tfrecord": [2, 10, 500, len(content) - 1],
        "beton": [0, 23, len(content) - 12],
    }
    cuts = [content[:size] for size in range(5, len(content) - 24, 997)]
    for bad in cuts + [
        content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :] for at in places[format]
    ]:
        shard.write_bytes(bad)
        assert {finding.path for finding in shardkit.verify(shard, workers=1).findings} == {
            str(shard)
        }


def test_repeated_keys(format, tmp_path):
    samples = [{"__key__": key, "n": 0} for key in "abcb"]
    shardkit.convert(Listed({"n": Scalar()}, samples), tmp_path, format, shard_samples=2, workers=1)
    (finding,) = shardkit.verify(tmp_path, workers=1).findings
    assert (finding.key, finding.path) == ("b", str(tmp_path / f"shard-000001.{format}"))


def test_a_beton_that_breaks_the_page_rules(tmp_path):
    shardkit.convert(Listed({"x": Bytes()}, [{"x": bytes(3000)}] * 5), tmp_path / "ours", "beton")
    content = bytearray((tmp_path / "ours/shard-000000.beton").read_bytes())
    content[4:8] = (4096).to_bytes(4, "little")
    (tmp_path / "x.beton").write_bytes(content)
    assert "crosses a page" in shardkit.verify(tmp_path / "x.beton").findings[0].cause


def test_what_would_trip_other_readers_is_a_warning(tmp_path):
    names = ["README", "a b.x", "c.X", "d" * 120 + ".x"]
    tar = write_tar(tmp_path / "x.tar", dict.fromkeys(names, b"1"))
    records = write_examples(
        tmp_path / "x.tfrecord", [{"a": [1], "s": [b"x", b"y"]}, {"s": [b"z"]}]
    )
    result = shardkit.verify([tar, records], workers=1)
    expected = [
        "no part of",
        "whitespace",
        "over 100",
        "upper-case",
        "lacks a",
        "several strings",
        "uninitialised",
    ]
    assert all(words in each.cause for words, each in zip(expected, result.warnings, strict=True))
    assert result.ok
    assert "README" in shardkit_cli("verify", tar, "--strict", status=1).stderr


def test_deep_finds_bad_images_and_labels_and_counts_nans(format, tmp_path):
    jpeg = encoded(picture(0, 64, 64))
    samples = [
        {"__key__": key, "image": image, "label": label, "x": np.array(x, "float32")}
        for key, image, label, x in [
            ("good", jpeg, 1, [np.nan, -np.inf, 2.5]),
            ("hollow", jpeg[:-500] + jpeg[-2:], 0, [0, 0, 0]),
            ("stray", jpeg, 2, [0, 0, 0]),
            ("fine", jpeg, 0, [np.nan, -1, 0]),
        ]
    ]
    schema = {"image": Image(), "label": Scalar(), "x": Array("float32", (3,))}
    shardkit.convert(Listed(schema, samples, {"classes": ["a", "b"]}), tmp_path, format)
    assert shardkit.verify(tmp_path).ok
    result = json.loads(shardkit_cli("verify", tmp_path, "--deep", "--json", status=1).stdout)
    assert [finding["key"] for finding in result["findings"]] == ["hollow", "stray"]
    assert result["fields"][str(tmp_path)] == {
        "label": {"min": 0, "max": 1, "nan": 0, "inf": 0},
        "x": {"min": -1, "max": 2.5, "nan": 2, "inf": 1},
    }


def test_against_images_that_change(format, tmp_path):
    demo.make_photos(photos := tmp_path / "photos")
    shardkit_cli(
        "convert",
        "images",
        photos,
        "--split",
        "train=0.8,val=0.2",
        "--max-side",
        150,
        "--format",
        format,
        "-o",
        tmp_path / "out",
    )
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).findings == []
    shutil.copy(photos / "red/00.jpg", photos / "red/03.jpg")
    (finding,) = shardkit.verify(tmp_path / "out", against_source=True, workers=1).findings
    assert (finding.key, "photos/red/03.jpg" in finding.cause) == ("red/03", True)
    shutil.rmtree(photos)
    assert (
        "source cannot be read"
        in shardkit_cli("verify", tmp_path / "out", "--against-source", status=1).stderr
    )


@pytest.mark.parametrize(
    "command",
    [
        "geotiff scene.tif --tile 128 --label-band 4 --min-valid 0.5 "
        "--split train=0.5,val=0.5 --split-by block --block-size 256",
        "era5 era5.nc --split train=..2020-01-06 --split val=2020-01-07.. "
        "--normalize --dtype float16 --lead 6h",
    ],
)
def test_against_scenes_and_weather(tmp_path, command):
    demo.make_scene(tmp_path / "scene.tif")
    demo.make_weather(tmp_path / "era5.nc")
    python("-m", "shardkit", "convert", *command.split(), "-o", "out", cwd=tmp_path)
    assert (
        shardkit.verify(tmp_path / "out", against_source=True, deep=True, workers=1).findings == []
    )
    (tmp_path / "era5.nc").unlink()
    demo.make_scene(tmp_path / "scene.tif", seed=1)
    demo.make_weather(tmp_path / "era5.nc", seed=1)
    assert (
        "differs from"
        in shardkit.verify(tmp_path / "out", against_source=True, workers=1).findings[0].cause
    )


def test_against_a_source_of_ones_own(mixed):
    with pytest.raises(UsageError, match="against_source=source"):
        shardkit.verify(mixed["tar"], against_source=True, workers=1)
    assert shardkit.verify(mixed["tar"], against_source=Mixed(23), workers=1).ok
    (finding,) = shardkit.verify(mixed["tar"], against_source=Mixed(24), workers=1).findings
    assert (finding.key, finding.cause) == ("dir 1/sample.23", "it lacks 1 of the source's samples")


@pytest.mark.parametrize(
    ("format", "reader"),
    [
        ("tar", "webdataset"),
        ("tar", "dali"),
        ("tfrecord", "tensorflow"),
        ("tfrecord", "dali"),
        ("beton", "ffcv"),
    ],
)
def test_the_real_readers_agree(mixed, format, reader):
    needs.extra(reader)
    assert shardkit.verify(mixed[format], with_readers=[reader], workers=1).findings == []


def test_a_reader_that_misreads_or_hangs_is_a_finding(tmp_path):
    needs.extra("dali")
    shard = write_tar(tmp_path / "x.tar", {"a.x": b"first", "b.x": b"other"})
    (tmp_path / "x.idx").write_text("v1.2 2\nx 1536 5 a.x\nx 512 5 b.x\n")
    findings = shardkit.verify(shard, with_readers=["dali"]).findings
    assert [finding.key for finding in findings[1:]] == ["a", "b"]
    (tmp_path / "x.idx").write_text("v1.2 2\nx 512 5 a.x\nx 9216 99999999 b.x\n")
    assert re.match(
        "dali (crashed|fails)", shardkit.verify(shard, with_readers=["dali"]).findings[-1].cause
    )
    assert (
        "within 0.01 s"
        in shardkit.verify(shard, with_readers=["dali"], timeout=0.01).findings[-1].cause
    )


def test_names_print_as_text(tmp_path):
    (tmp_path / "evil\x1b[2J\n.tar").write_bytes(b"junk")
    shown = shardkit_cli("verify", tmp_path, status=1).stderr
    assert ("\x1b" in shown, "evil\\x1b[2J\\n.tar" in shown) == (False, True)


def test_limits_say_how_to_raise_them(tmp_path, monkeypatch):
    huge = bytearray(encoded(picture(0, 16, 16)))
    huge[(at := huge.index(b"\xff\xc0") + 5) : at + 4] = b"\xf0\x00\xf0\x00"
    with pytest.raises(DataError, match="SHARDKIT_LIMITS=pixels="):
        shardkit.open(write_tar(tmp_path / "x.tar", {"a.jpg": bytes(huge)}))[0]
    packed = write_tar(tmp_path / "y.tgz", {"a.x": bytes(10**7)}, mode="w:gz")
    monkeypatch.setenv("SHARDKIT_LIMITS", "unpacked_bytes=1e6")
    with pytest.raises(DataError, match="past the limit unpacked_bytes=1,000,000"):
        shardkit.open(packed, streaming=True)
    monkeypatch.setenv("SHARDKIT_LIMITS", "unpacked_bytes=1e8")
    assert len(shardkit.open(packed, streaming=True)) == 1


def test_a_split_that_is_lost_is_found(tmp_path):
    shardkit.convert({"train": Numbers(2), "val": Numbers(1)}, tmp_path)
    for lose in (
        (tmp_path / "train/manifest.json").unlink,
        lambda: shutil.rmtree(tmp_path / "train"),
    ):
        lose()
        assert "train has no manifest" in shardkit.verify(tmp_path).findings[0].cause
