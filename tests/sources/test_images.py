import json
from collections import Counter

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

import shardkit
from shardkit import DataError, SampleError
from shardkit.loaders import Loader
from shardkit.sources import ImageFolder
from shardkit.transforms import CenterCrop
from tests.support import needs, peers
from tests.support.cli import shardkit_cli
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
        "a/Thumbs.db",
        "a/no suffix",
    ]
    (tmp_path / "a").mkdir()
    (tmp_path / "a/n.txt").write_text("notes")
    (make_folder(tmp_path, names) / "a/loop").symlink_to(tmp_path)
    source = ImageFolder(tmp_path)
    found = [(sample["__key__"], sample["label"]) for sample in source]
    assert found == [
        ("a/deep/y.1", 0),
        ("a/no suffix", 0),
        ("a/z.jpg", 0),
        ("a/z.png", 0),
        ("b/x", 1),
    ]
    assert source.attrs["classes"] == ["a", "b"]
    assert source.notes[:2] == [
        "Passed over 1 other file, such as a/n.txt",
        "Passed over 3 hidden items, such as .git",
    ]
    assert [s["__key__"] for s in ImageFolder(f"{tmp_path}/{{a/z.jpg,b/*}}")] == ["a/z", "b/x"]


def test_a_flat_folder_has_no_labels(tmp_path):
    assert list(ImageFolder(make_folder(tmp_path, ["x.jpg"])).schema) == ["image"]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a/x.jpg", "loose.jpg"], "loose.jpg lies beside"),
        (["train/a/x.jpg", "val/a/x.jpg", "extra/a/x.jpg"], "look like splits"),
    ],
)
def test_a_layout_that_would_give_wrong_labels_is_refused(tmp_path, names, words):
    with pytest.raises(DataError, match=words):
        ImageFolder(make_folder(tmp_path, names))


def test_rotated_and_other_real_images_come_back_as_pillow_shows_them(format, real_data, tmp_path):
    shardkit.convert(ImageFolder(real_data / "odd-images", encoding="lossless"), tmp_path, format)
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
    shardkit.convert(ImageFolder(tmp_path / "in", encoding="lossless"), tmp_path / "out", format)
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
    assert source.notes[0] == "Class b has no images"


def labels_of(source):
    return {sample["__key__"]: sample["label"] for sample in source.select("label")}


def test_split_folders_share_one_class_list(tmp_path):
    make_folder(tmp_path / "in", ["train/a/1.jpg", "train/b/2.jpg", "val/b/3.jpg", "test/4.jpg"])
    shardkit.convert(ImageFolder(tmp_path / "in"), tmp_path / "out")
    val = shardkit.open(tmp_path / "out/val")
    assert (val.attrs["classes"], labels_of(val)) == (["a", "b"], {"val/b/3": 1})
    assert list(shardkit.open(tmp_path / "out/test").schema) == ["image"]


def test_nested_classes_and_labels_from_one(tmp_path):
    make_folder(tmp_path, ["cat/lion/1.jpg", "cat/tiger/1.jpg", "dog/wolf/1.jpg"])
    source = ImageFolder(tmp_path, class_depth=2, first_label=1)
    assert source.attrs["classes"] == ["cat/lion", "cat/tiger", "dog/wolf"]
    assert list(labels_of(source).values()) == [1, 2, 3]


def test_a_stratified_split(tmp_path):
    make_folder(
        tmp_path,
        [f"{c}/{n}.jpg" for c, count in zip("ab", (50, 10), strict=True) for n in range(count)],
    )
    splits = {
        name: labels_of(part)
        for name, part in ImageFolder(tmp_path).split({"train": 0.8, "val": 0.2}).items()
    }
    assert [Counter(each.values()) for each in splits.values()] == [{0: 40, 1: 8}, {0: 10, 1: 2}]
    assert not splits["train"].keys() & splits["val"].keys()


LISTS = {
    "plain": b"a/one two.jpg 3\nb/caf\xc3\xa9.jpg 7\n",
    "windows": "\ufeffa\\one two.jpg\t3\r\n\r\nb\\café.jpg\t7\r\n".encode("utf-16-le"),
    "excel": "My labels;\r\n;\r\nfile;label\r\na/one two.jpg;3\r\nb/café.jpg;7,0\r\n".encode(
        "cp1252"
    ),
    "reversed": 'label,id,path\n3,1,"/data/a/one two.jpg"\n7,2,café\n'.encode("utf-8-sig"),
    "json": b'{"f": "a/one two.jpg", "label": 3}\n{"label": 7, "f": "b/caf\\u00e9.jpg"}\n',
}


@pytest.mark.parametrize("name", LISTS)
def test_label_lists_as_people_save_them(tmp_path, name):
    make_folder(tmp_path / "in", ["a/one two.jpg", "b/café.jpg"])
    (tmp_path / "list").write_bytes(LISTS[name])
    assert labels_of(ImageFolder(tmp_path / "in", labels=tmp_path / "list")) == {
        "a/one two": 3,
        "b/café": 7,
    }


def test_class_names_and_what_lacks_a_partner(tmp_path):
    make_folder(tmp_path / "in", ["1.jpg", "2.jpg", "3.jpg"])
    (tmp_path / "list").write_text("1.jpg red fox\n2.jpg cat\n9.jpg cat\n")
    source = ImageFolder(tmp_path / "in", labels=tmp_path / "list")
    assert (labels_of(source), source.attrs["classes"]) == ({"1": 1, "2": 0}, ["cat", "red fox"])
    assert [note.rpartition(" ")[2] for note in source.notes[:2]] == ["3.jpg", "9.jpg"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a/x.jpg,1\na/x.jpg,2\n", "line 2.*keep one"),
        ("x.jpg,1\n", "fits both"),
        ("a/x.jpg,1,5\nb/x.jpg,2,6\n", "--label-column"),
        ("a/x.jpg,1\nb/x.jpg,0.5\n", "not one class number"),
        ("a/x.jpg,Cat\nb/x.jpg,cat\n", "one class or two"),
        ("a/x.jpg,cat.\nb/x.jpg,cat\n", "one class or two"),
        ("a/x.jpg,1\nb/x.jpg,NaN\n", "not one class number"),
    ],
)
def test_an_ambiguous_list_is_refused(tmp_path, text, words):
    (tmp_path / "list").write_text(text)
    with pytest.raises(DataError, match=words):
        ImageFolder(make_folder(tmp_path / "in", ["a/x.jpg", "b/x.jpg"]), labels=tmp_path / "list")


def test_the_real_list(real_data):
    path = real_data / "photos/image_list.txt"
    expected = {
        name[:-4]: int(label) for name, label in map(str.split, path.read_text().splitlines())
    }
    assert labels_of(ImageFolder(real_data / "photos", labels=path)) == expected


@pytest.mark.parametrize("kind", ["WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "PNG"])
def test_the_type_goes_by_content_and_lossless_stays_lossless(tmp_path, kind):
    content = encoded(picture(2, 20, 24), kind, **({"lossless": True} if kind == "WEBP" else {}))
    (tmp_path / "x.JPG").write_bytes(content)
    assert np.array_equal(ImageFolder(tmp_path)[0]["image"], pillow_pixels(content))


def test_only_what_must_change_is_encoded_again(real_data, tmp_path):
    shown = shardkit_cli("convert", "images", real_data / "odd-images", "-o", tmp_path).stdout
    assert "3 JPEGs in 'image' passed through" in shown
    assert "7 turned upright" in shown


@pytest.mark.parametrize(
    ("format", "reader"),
    [("tar", "with_webdataset"), ("tar", "with_dali_tar"), ("tfrecord", "with_tensorflow")],
)
def test_every_reader_sees_the_same_upright_picture(real_data, tmp_path, format, reader):
    for extra in ("dali", "tensorflow", "webdataset"):
        needs.extra(extra)
    shardkit.convert(ImageFolder(real_data / "odd-images"), tmp_path, format, shuffle=False)
    files = sorted((real_data / "odd-images").iterdir())
    for path, sample in zip(files, getattr(peers, reader)(tmp_path), strict=True):
        upright = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(path)).convert("RGB"), int)
        assert np.abs(sample["image"] - upright).mean() < 2


def test_max_side_and_raw_pixels(tmp_path):
    make_folder(tmp_path / "in", ["x.jpg"])
    shardkit.convert(ImageFolder(tmp_path / "in", max_side=32), tmp_path / "small")
    assert shardkit.open(tmp_path / "small")[0]["image"].shape == (32, 24, 3)
    shardkit.convert(ImageFolder(tmp_path / "in", encoding="raw"), tmp_path / "raw", "beton")
    assert pillow_pixels(JPEG).tobytes() in (tmp_path / "raw/shard-000000.beton").read_bytes()


def test_decoding_all_finds_what_the_end_marker_hides(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/x.jpg").write_bytes(JPEG[:-400] + JPEG[-2:])
    with pytest.raises(SampleError, match="cut short or damaged"):
        shardkit.convert(ImageFolder(tmp_path / "in", decode_all=True), tmp_path / "out")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_masks_keep_their_indices_and_turn_with_their_images(tmp_path, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    indices = np.arange(24, dtype="uint8").reshape(4, 6)
    mask = PIL.Image.fromarray(indices, "P")
    mask.putpalette(range(255, 3, -1))
    for folder, content in (
        ("images", encoded(np.dstack([indices] * 3), "PNG", exif=exif)),
        ("masks", encoded(mask, "PNG")),
    ):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.png").write_bytes(content)
    (sample,) = ImageFolder(tmp_path)
    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(tmp_path / "images/a.png"))
    assert np.array_equal(sample["mask"], np.asarray(upright)[..., 0])


def test_tfrecords_carry_imagenets_features(tmp_path):
    needs.extra("tensorflow")
    import tensorflow as tf

    make_folder(tmp_path / "in", ["n01440764/fish.JPEG"])
    shardkit.convert(ImageFolder(tmp_path / "in", first_label=1), tmp_path / "out", "tfrecord")
    (record,) = tf.data.TFRecordDataset(str(tmp_path / "out/shard-000000.tfrecord"))
    features = tf.train.Example.FromString(record.numpy()).features.feature
    found = {
        n.removeprefix("image/"): (f.int64_list.value or f.bytes_list.value)[0]
        for n, f in features.items()
    }
    assert found == {
        "__key__": b"n01440764/fish",
        "encoded": JPEG,
        "height": 64,
        "width": 48,
        "channels": 3,
        "format": b"JPEG",
        "colorspace": b"RGB",
        "filename": b"fish.JPEG",
        "class/label": 1,
        "class/text": b"n01440764",
        "class/synset": b"n01440764",
    }


def test_options_from_a_config_file(tmp_path):
    make_folder(tmp_path / "in", [f"a/{n}.jpg" for n in range(4)])
    config = tmp_path / "job.toml"
    lines = [
        f"input = '{tmp_path}/in'",
        "format = 'beton'",
        "shard-samples = 1",
        "max_side = 16",
        "shuffle = false",
    ]
    config.write_text("\r\n".join([*lines, "[split]", "train = 0.5", "val = 0.5"]), "utf-8-sig")
    done = shardkit_cli(
        "convert", "images", "--config", config, "-o", tmp_path / "out", "--format", "tar", "--json"
    )
    assert (json.loads(done.stdout)["format"], json.loads(done.stdout)["shards"]) == ("tar", 4)
    assert shardkit.open(tmp_path / "out/val")[0]["image"].shape == (16, 12, 3)
    config.write_text("shard_sise = 1")
    assert (
        "did you mean 'shard-size'"
        in shardkit_cli("convert", "images", "--config", config, status=2).stderr
    )


@pytest.mark.parametrize("factors", [b"\x41", b"\x14"])
def test_unusual_chroma_subsampling_loads(tmp_path, factors):
    at = (plain := encoded(picture(0, 64, 64))).index(b"\xff\xc0") + 11
    (tmp_path / "in").mkdir()
    (tmp_path / "in/x.jpg").write_bytes(odd := plain[:at] + factors + plain[at + 1 :])
    shardkit.convert(ImageFolder(tmp_path / "in", encoding="lossless"), tmp_path / "out")
    (batch,) = Loader(shardkit.open(tmp_path / "out"), 1, transforms={"image": [CenterCrop(32)]})
    assert np.array_equal(batch["image"][0], pillow_pixels(odd)[16:48, 16:48])
