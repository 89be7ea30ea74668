import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

import shardkit
from shardkit import DataError, SampleError
from shardkit.sources import ImageFolder
from tests.support.sources import encoded, picture, pillow_pixels

JPEG = encoded(picture(0, 64, 48))


def make_folder(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(JPEG)
    return root


def test_keys_labels_and_what_is_passed_over(tmp_path):
    names = [
        "b/x.JPG",
        "a/deep/y.1.jpeg",
        "a/z.jpg",
        "a/z.png",
        "a/._z.jpg",
        ".git/x.jpg",
        "a/n.txt",
    ]
    (make_folder(tmp_path, names) / "a/loop").symlink_to(tmp_path)
    source = ImageFolder(tmp_path)
    found = [(sample["__key__"], sample["label"]) for sample in source]
    assert found == [("a/deep/y.1", 0), ("a/z.jpg", 0), ("a/z.png", 0), ("b/x", 1)]
    assert source.attrs["classes"] == ["a", "b"]
    assert source.notes == ["Passed over 1 other file, such as a/n.txt"]
    assert [s["__key__"] for s in ImageFolder(f"{tmp_path}/{{a/z.jpg,b/*}}")] == ["a/z", "b/x"]


def test_a_flat_folder_has_no_labels(tmp_path):
    assert list(ImageFolder(make_folder(tmp_path, ["x.jpg"])).schema) == ["image"]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a/x.jpg", "loose.jpg"], "loose.jpg lies beside"),
        (["train/a/x.jpg", "val/a/x.jpg"], "splits"),
    ],
)
def test_a_layout_that_would_give_wrong_labels_is_refused(tmp_path, names, words):
    with pytest.raises(DataError, match=words):
        ImageFolder(make_folder(tmp_path, names))


def test_rotated_and_other_real_images_come_back_as_pillow_shows_them(format, real_data, tmp_path):
    shardkit.convert(ImageFolder(real_data / "odd-images"), tmp_path, format)
    data = shardkit.open(tmp_path)
    assert len(data) == 15
    for sample in data:
        (path,) = (real_data / "odd-images").glob(f"{sample['__key__']}.*")
        upright = PIL.ImageOps.exif_transpose(PIL.Image.open(path)).convert("RGB")
        assert np.array_equal(sample["image"], upright)


def test_grey_cmyk_progressive_padded_and_16_bit(format, tmp_path):
    image = PIL.Image.fromarray(picture(1, 30, 20))
    files = {
        "grey.jpg": encoded(image.convert("L")),
        "cmyk.jpg": encoded(image.convert("CMYK")),
        "progressive.jpg": encoded(image, progressive=True),
        "padded.jpg": JPEG + bytes(20),
    }
    expected = {name[:-4]: pillow_pixels(content) for name, content in files.items()}
    files["deep.png"] = encoded(np.array([[0, 32896, 65535]], "uint16"), "PNG")
    expected["deep"] = [[[0] * 3, [128] * 3, [255] * 3]]
    (tmp_path / "in").mkdir()
    for name, content in files.items():
        (tmp_path / "in" / name).write_bytes(content)
    shardkit.convert(ImageFolder(tmp_path / "in"), tmp_path / "out", format)
    found = {
        sample["__key__"]: sample["image"].tolist() for sample in shardkit.open(tmp_path / "out")
    }
    assert found == {key: np.asarray(pixels).tolist() for key, pixels in expected.items()}


@pytest.mark.parametrize(
    "content", [b"", b"<html>", JPEG[:100], JPEG[:-300], encoded(picture(0, 64, 48), "PNG")[:-300]]
)
def test_a_broken_file_is_named_or_skipped(tmp_path, content):
    (make_folder(tmp_path / "in", ["good.jpg"]) / "bad.jpg").write_bytes(content)
    with pytest.raises(SampleError, match=r"(?s)in/bad\.jpg: .*--on-error skip"):
        shardkit.convert(ImageFolder(tmp_path / "in"), tmp_path / "out")
    made = shardkit.convert(ImageFolder(tmp_path / "in"), tmp_path / "out", on_error="skip")
    assert (made.manifest.samples, len(made.manifest.skipped)) == (1, 1)


@pytest.mark.parametrize("pattern", ["", "/*/"])
def test_class_folders_given_one_by_one_and_empty_classes_keep_their_numbers(tmp_path, pattern):
    (make_folder(tmp_path, ["a/x.jpg", "c/x.jpg"]) / "b").mkdir()
    source = ImageFolder(f"{tmp_path}{pattern}")
    assert [(sample["__key__"], sample["label"]) for sample in source] == [("a/x", 0), ("c/x", 2)]
    assert source.notes == ["Class b has no images"]
