import json
import os
import shutil

import pytest

import shardkit
from shardkit import DataError
from tests.support.cli import shardkit_cli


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
    assert all(words in line for words, line in zip(expected, lines, strict=True))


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
    ],
)
def test_a_bad_manifest_is_named(copy, change, words):
    edit_manifest(copy, change)
    assert words in shardkit.verify(copy).findings[0].message
    with pytest.raises(DataError, match=words):
        shardkit.open(copy)


def test_a_folder_with_no_manifest_does_not_pass(tmp_path):
    assert "no manifest.json" in shardkit_cli("verify", tmp_path, status=1).stderr
