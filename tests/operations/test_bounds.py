"""Running out of memory, images that claim too much, and keys too long to print."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
from click.testing import CliRunner

import shardkit
from shardkit import DataError, Image, SampleError, ShardkitError
from shardkit.cli import main
from shardkit.datasets.dataset import Dataset
from shardkit.operations.verify import files
from shardkit.pixels import codec
from shardkit.sources import ImageFolder
from tests.support.foreign import write_tar
from tests.support.sources import Numbers, encoded, picture

ASKED = r"\(Unable to allocate 1\.00 EiB .*\); .*--workers"


def exhaust(*arguments):
    np.empty(1 << 60, np.uint8)


class Greedy(Numbers):
    def __getitem__(self, index):
        return exhaust() if index in self.failing else super().__getitem__(index)


@pytest.mark.parametrize(
    ("failing", "workers", "doing"),
    [(0, 1, "converting"), (501, 2, "writing 500 samples to shard-000001.tar")],
)
def test_a_conversion_explains_a_lack_of_memory_and_skips_nothing(
    tmp_path, failing, workers, doing
):
    source = Greedy(1000, {failing})
    with pytest.raises(MemoryError, match=f"memory ran out while {doing} {ASKED}") as caught:
        shardkit.convert(source, tmp_path, shard_samples=500, workers=workers, on_error="skip")
    assert isinstance(caught.value, ShardkitError)


@pytest.mark.parametrize(("owner", "step"), [(files, "_keys"), (Dataset, "read_into")])
def test_verify_does_not_take_a_lack_of_memory_for_damage(tmp_path, monkeypatch, owner, step):
    shardkit.convert(Numbers(2), tmp_path)
    monkeypatch.setattr(owner, step, exhaust)
    with pytest.raises(MemoryError, match=ASKED):
        shardkit.verify(tmp_path, deep=True)


def test_any_command_explains_a_lack_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(shardkit.storage.paths, "expand", exhaust)
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    result = CliRunner().invoke(main, ["info", str(tmp_path)])
    assert (result.exit_code, "memory ran out" in result.output) == (1, True)


def jpeg_claiming(side, **options):
    data = encoded(picture(0, 16, 16), **options)
    at = data.index(b"\x08\x00\x10\x00\x10") + 1
    return data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]


def png_claiming(side):
    data = encoded(picture(0, 16, 16), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    "image",
    [jpeg_claiming(16000), jpeg_claiming(16000, progressive=True), png_claiming(16000)],
    ids=["baseline", "progressive", "png"],
)
def test_an_image_too_short_for_its_pixels_is_refused(tmp_path, image):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jpg").write_bytes(image)
    for options in ({}, {"max_side": 100}):
        with pytest.raises(SampleError, match=r"a\.jpg.*claims 16000x16000 pixels"):
            shardkit.convert(ImageFolder(tmp_path / "in", **options), tmp_path / "out")
    with pytest.raises(SampleError, match="claims 16000x16000 pixels"):
        shardkit.open(write_tar(tmp_path / "x.tar", {"a.jpg": image}), schema={"jpg": Image()})[0]
    if codec.is_jpeg(image):
        with pytest.raises(DataError, match="claims 16000x16000 pixels"):
            codec.decode(image)


@pytest.mark.parametrize("options", [{"format": "JPEG", "progressive": True}, {"format": "PNG"}])
def test_the_smallest_files_of_blank_pictures_pass(options):
    PIL.Image.new("L", (3000, 3000)).save(file := io.BytesIO(), optimize=True, **options)
    assert codec.is_plain(file.getvalue())


def test_long_keys_are_cut_in_messages(tmp_path):
    key = "start " + "a b " * 5000 + "end"
    damaged = write_tar(tmp_path / "x.tar", {f"{key}.jpg": b"no image"})
    with pytest.raises(SampleError, match=r"'start a b.*more characters.*a b end'") as caught:
        shardkit.open(damaged)[0]
    twice = write_tar(tmp_path / "y.tar", [(f"{key}.txt", b"")] * 2)
    found = shardkit.verify([damaged, twice], deep=True, strict=True, workers=1).findings
    assert key in [finding.key for finding in found]
    messages = [caught.value, DataError("x" * 10**5), *(finding.message for finding in found)]
    assert max(len(str(message)) for message in messages) < 700
