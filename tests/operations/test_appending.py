"""Adding images and a user's samples to a finished dataset."""

import json
import shutil
import tarfile

import numpy as np
import pytest

import shardkit
from shardkit import Array, DataError, Nullable, Scalar, UsageError
from shardkit.loaders import Loader
from shardkit.sources import ImageFolder
from tests.support.cli import shardkit_cli
from tests.support.sources import (
    Listed,
    Mixed,
    Numbers,
    assert_same_sample,
    encoded,
    folder_bytes,
    keys,
    picture,
)


def add_photos(folder, **counts):
    """More photos in class folders, each different from all others."""
    for name, count in counts.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        first = len(list((folder / name).iterdir()))
        for number in range(first, first + count):
            pixels = picture([number, *name.encode()], 16, 16 + number % 3)
            (folder / name / f"{name}{number}.jpg").write_bytes(encoded(pixels))
    return folder


def append(source, output, **options):
    return shardkit.convert(source, output, append=True, **{"workers": 1} | options)


def stamps(folder):
    return {p.name: (p.stat().st_ino, p.stat().st_mtime_ns) for p in folder.glob("shard-*")}


def stored_files(folder):
    """By key, the class name and the JPEG, as Python's tarfile reads them."""
    classes = json.loads((folder / "manifest.json").read_text())["attrs"]["classes"]
    members = {}
    for shard in folder.glob("*.tar"):
        with tarfile.open(shard) as tar:
            for member in tar:
                assert member.name not in members
                members[member.name] = tar.extractfile(member).read()
    stems = [name.removesuffix(".jpg") for name in members if name.endswith(".jpg")]
    return {s: (classes[int(members[f"{s}.cls"])], members[f"{s}.jpg"]) for s in stems}


def input_files(*folders):
    paths = [path for folder in folders for path in folder.glob("*/*.jpg")]
    return {f"{p.parent.name}/{p.stem}": (p.parent.name, p.read_bytes()) for p in paths}


def faults(folder, against_source=True):
    found = shardkit.verify(folder, against_source=against_source, workers=1).findings
    return [f"{finding.key}: {finding.cause}" for finding in found]


@pytest.fixture
def photos(tmp_path):
    return add_photos(tmp_path / "photos", cat=7, dog=8)


@pytest.fixture
def out(photos, tmp_path):
    shardkit.convert(ImageFolder(photos), tmp_path / "out", shard_samples=5, workers=1)
    return tmp_path / "out"


@pytest.fixture(params=["with the ledger", "on another machine"])
def maybe_forget(request, tmp_path_factory, monkeypatch):
    def forget():
        if request.param == "on another machine":
            monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))

    return forget


def test_new_inputs_are_added_and_no_shard_is_touched(photos, out, maybe_forget):
    before = stamps(out)
    add_photos(photos, ant=3, dog=4)
    maybe_forget()
    result = append(ImageFolder(photos), out)
    assert before.items() <= stamps(out).items()
    assert stored_files(out) == input_files(photos)
    data = shardkit.open(out)
    assert data.attrs["classes"] == ["cat", "dog", "ant"]
    assert data.shard_counts == [5, 5, 5, 5, 2]
    assert (data.stats["image"]["images"], data.stats["image"]["max_size"]) == (22, [16, 18])
    assert "Added 7 samples" in str(result)
    assert "New classes: ant (2)" in str(result)
    assert (result.to_json()["added"], result.to_json()["unchanged"]) == (7, 15)
    assert faults(out) == faults(out, ImageFolder(photos)) == []

    grown, before = folder_bytes(out), stamps(out)
    maybe_forget()
    assert "Nothing to add" in str(append(ImageFolder(photos), out))
    assert (folder_bytes(out), stamps(out)) == (grown, before)


def test_the_new_inputs_may_be_given_alone(photos, out, tmp_path):
    more = add_photos(tmp_path / "more", bee=2, zebra=1)
    shutil.copytree(photos / "dog", more / "dog")
    assert append(ImageFolder(more), out).to_json()["added"] == 3
    assert stored_files(out) == input_files(photos, more)
    assert shardkit.open(out).attrs["classes"] == ["cat", "dog", "bee", "zebra"]
    assert faults(out) == []
    assert "append(sources=[ImageFolder(" in str(shardkit.info(out))

    (photos / "cat/cat1.jpg").write_bytes(encoded(picture(99, 16, 16)))
    (more / "bee/bee0.jpg").unlink()
    add_photos(more, zebra=1)
    found = "\n".join(faults(out))
    assert "cat/cat1: its 'image' differs" in found
    assert "bee/bee0: the source has no such sample" in found
    assert "zebra/zebra1: it lacks 1 of its sources' samples" in found


def test_old_inputs_are_not_read_again(photos, out, monkeypatch):
    from shardkit.sources.images import files

    read, read_files = [], files.read_files
    monkeypatch.setattr(files, "read_files", lambda paths: read.extend(paths) or read_files(paths))
    for name in ("eel", "dog", "fox"):
        before = set(photos.glob("*/*"))
        add_photos(photos, **{name: 2})
        append(ImageFolder(photos), out)
        assert set(map(str, read)) == set(map(str, set(photos.glob("*/*")) - before))
        read.clear()


def test_other_content_under_a_key_is_an_error_unless_it_is_to_be_replaced(
    photos, out, maybe_forget
):
    (photos / "cat/cat3.jpg").write_bytes(encoded(picture(99, 40, 40)))
    add_photos(photos, cat=1)
    before, old_stamps = folder_bytes(out), stamps(out)
    old_order = [sample["__key__"] for sample in shardkit.open(out)]
    maybe_forget()
    with pytest.raises(DataError, match=r"1 key with other content, such as 'cat/cat3'.*--replace"):
        append(ImageFolder(photos), out)
    assert folder_bytes(out) == before

    result = append(ImageFolder(photos), out, replace=True)
    assert "Added 1 sample and replaced 1" in str(result)
    assert stored_files(out) == input_files(photos)
    data = shardkit.open(out)
    assert [sample["__key__"] for sample in data] == [*old_order, "cat/cat7"]
    assert (data.stats["image"]["images"], data.stats["image"]["max_size"]) == (16, [40, 40])
    untouched = old_stamps.items() & stamps(out).items()
    assert len(untouched) == 4  # Two shards with their indexes.
    assert len(old_stamps.keys() & stamps(out).keys()) == 4
    assert faults(out) == []

    (photos / "cat/cat3.jpg").write_bytes(encoded(picture(98, 16, 16)))
    append(ImageFolder(photos), out, replace=True)
    assert shardkit.open(out).stats["image"]["max_size"] == [16, 18]


def test_other_options_are_a_conflict_though_the_files_are_the_same(photos, out):
    with pytest.raises(DataError, match="15 keys with other content"):
        append(ImageFolder(photos, max_side=8), out)


def test_a_file_that_was_only_touched_is_no_conflict(photos, out):
    before = folder_bytes(out)
    for path in photos.glob("*/*"):
        path.write_bytes(path.read_bytes())
    append(ImageFolder(photos), out)
    assert folder_bytes(out) == before


def test_a_running_loader_goes_on_with_what_it_opened(photos, out):
    expected = {sample["__key__"]: sample["image"] for sample in shardkit.open(out)}
    unread, loader = shardkit.open(out), Loader(shardkit.open(out).select("label"), 2)
    batches = iter(loader)
    first = next(batches)
    for path in photos.glob("*/*"):
        path.write_bytes(encoded(picture(len(path.name), 20, 20)))
    append(ImageFolder(add_photos(photos, ant=2)), out, replace=True)
    assert sorted(keys([first, *batches])) == sorted(keys(loader)) == sorted(expected)
    assert all(np.array_equal(sample["image"], expected[sample["__key__"]]) for sample in unread)
    assert stored_files(out) == input_files(photos)

    shardkit.convert(ImageFolder(photos), out, overwrite=True, workers=1)
    assert not (out / ".shardkit-replaced").exists()


def test_splits_keep_their_members_and_share_their_classes(photos, tmp_path, maybe_forget):
    out, fractions = tmp_path / "out", {"train": 0.6, "val": 0.4}
    shardkit.convert(ImageFolder(photos).split(fractions), out, shard_samples=4, workers=1)
    before = {name: stored_files(out / name).keys() for name in fractions}
    add_photos(photos, ant=5, cat=6)
    maybe_forget()
    result = append(ImageFolder(photos).split(fractions), out)
    assert "in another split than the input now gives" in str(result)
    train, val = stored_files(out / "train"), stored_files(out / "val")
    assert before["train"] < train.keys()
    assert before["val"] < val.keys()
    assert not train.keys() & val.keys()
    assert train | val == input_files(photos)
    assert faults(out) == faults(out, ImageFolder(photos).split(fractions)) == []

    append(ImageFolder(add_photos(tmp_path / "more", bee=2)), out / "val")
    for data in shardkit.open_splits(out).values():
        assert data.attrs["classes"] == ["cat", "dog", "ant", "bee"]
    assert stored_files(out / "train") == train
    assert len(stored_files(out / "val")) == len(val) + 2
    assert faults(out) == []


def test_a_new_split_takes_the_datasets_numbers_and_none_of_its_samples(photos, tmp_path):
    out = tmp_path / "out"
    shardkit.convert({"train": ImageFolder(photos)}, out, "beton", workers=1)
    more = add_photos(tmp_path / "more", ant=1, dog=9)
    append({"test": ImageFolder(more)}, out)
    splits = shardkit.open_splits(out)
    found = {sample["__key__"]: sample["label"] for sample in splits["test"]}
    assert found == {"ant/ant0": 2, "dog/dog8": 1}
    assert [data.manifests[0].splits for data in splits.values()] == [["test", "train"]] * 2
    assert splits["test"].manifests[0].format == "beton"
    assert faults(out) == []


def test_every_kind_of_field_in_every_format(format, tmp_path):
    shardkit.convert(Mixed(5), tmp_path, format, shard_samples=3, workers=1)
    append(Mixed(9), tmp_path)
    data, source = shardkit.open(tmp_path), Mixed(9)
    assert data.shard_counts == [3, 2, 3, 1]
    for found, given in zip(data, source, strict=True):
        assert_same_sample(source.schema, found, given)
    grids = np.stack([sample["grid"] for sample in source], 1).reshape(2, -1).astype("f8")
    assert np.allclose(data.stats["grid"]["std"], grids.std(1), rtol=1e-12)
    assert faults(tmp_path, source) == []


def test_appending_to_nothing_is_converting(photos, out, tmp_path):
    append(ImageFolder(photos), tmp_path / "new", shard_samples=5)
    assert folder_bytes(tmp_path / "new") == folder_bytes(out)


def samples(field, **values):
    return Listed({"x": field}, [{"__key__": key, "x": x} for key, x in values.items()])


def test_values_are_stored_in_the_datasets_fields_if_none_changes(tmp_path):
    append(samples(Nullable(Array("int16", (None,))), a=[1, 2], b=None), tmp_path)
    append(samples(Array("int64", (1,)), c=[3]), tmp_path)
    assert shardkit.open(tmp_path)[2]["x"].dtype == np.int16
    with pytest.raises(DataError, match=r"70000 .* would change if stored as int16"):
        append(samples(Array("int64", (1,)), d=[70000]), tmp_path)
    assert len(shardkit.open(tmp_path)) == 3


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (samples(Array("int64", (2,)), b=[1, 2]), {}, DataError, "the input's 'x' is Array"),
        (Numbers(2), {}, DataError, "has the field 'number'.*merge"),
        (
            samples(Scalar(), b=1) + samples(Scalar(), b=2),
            {},
            DataError,
            "repeats 1 key, such as 'b'",
        ),
        (samples(Scalar(), b=1), {"format": "beton"}, UsageError, "has the format tar, not beton"),
        (samples(Scalar(), b=1), {"compression": "zstd"}, UsageError, "leave --compression out"),
        (samples(Scalar(), b=1), {"overwrite": True}, UsageError, "choose one"),
        ({"train": samples(Scalar(), b=1)}, {}, UsageError, "has no splits"),
    ],
)
def test_what_does_not_fit_is_refused_and_changes_nothing(
    tmp_path, source, options, error, message
):
    append(samples(Scalar(), a=1), tmp_path)
    before = folder_bytes(tmp_path), sorted(tmp_path.rglob("*"))
    with pytest.raises(error, match=message):
        append(source, tmp_path, **options)
    assert (folder_bytes(tmp_path), sorted(tmp_path.rglob("*"))) == before


def test_keys_that_are_only_numbers_are_explained_and_do_not_cross_splits(tmp_path):
    def numbered(*values):
        return Listed({"x": Scalar()}, [{"x": x} for x in values])

    append({"train": numbered(1, 2)}, tmp_path)
    with pytest.raises(DataError, match="only places in a list"):
        append({"train": numbered(3)}, tmp_path)
    with pytest.raises(UsageError, match=r"say which it joins, as with -o .*train"):
        append(numbered(3), tmp_path)
    append({"train": numbered(1, 2, 3), "val": numbered(1, 9)}, tmp_path)
    found = {name: [s["x"] for s in data] for name, data in shardkit.open_splits(tmp_path).items()}
    assert found == {"train": [1, 2, 3], "val": [1, 9]}


def test_a_bad_new_input_is_skipped_once_and_added_when_it_is_mended(photos, out):
    good = add_photos(photos, dog=2).joinpath("dog/dog9.jpg").read_bytes()
    (photos / "dog/dog9.jpg").write_bytes(b"no picture")
    with pytest.raises(DataError, match=r"dog9\.jpg"):
        append(ImageFolder(photos), out)
    assert len(shardkit.open(out)) == 15
    assert len(append(ImageFolder(photos), out, on_error="skip").manifest.skipped) == 1
    before = folder_bytes(out)
    append(ImageFolder(photos), out, on_error="skip")
    assert folder_bytes(out) == before
    (photos / "dog/dog9.jpg").write_bytes(good)
    assert append(ImageFolder(photos), out).manifest.skipped == []
    assert stored_files(out) == input_files(photos)


def test_a_stored_sample_is_kept_when_its_input_has_become_unreadable(photos, out):
    expected = stored_files(out)
    (photos / "dog/dog1.jpg").write_bytes(b"no picture")
    with pytest.raises(DataError, match=r"(?s)dog1\.jpg.*To keep the stored sample"):
        append(ImageFolder(photos), out, replace=True)
    append(ImageFolder(photos), out, replace=True, on_error="skip")
    assert stored_files(out) == expected


def test_damage_is_not_copied_into_a_new_shard(tmp_path):
    field = Array("uint8", (4,))
    append(samples(field, a=[1] * 4, b=[222] * 4), tmp_path)
    shard = tmp_path / "shard-000000.tar"
    shard.write_bytes(shard.read_bytes().replace(bytes([222] * 4), bytes([223] * 4)))
    with pytest.raises(DataError, match=r"shard-000000\.tar"):
        append(samples(field, a=[2] * 4), tmp_path, replace=True, on_error="skip")
    assert [entry.name for entry in shardkit.open(tmp_path).manifests[0].shards] == [shard.name]
    shard.unlink()
    with pytest.raises(DataError, match="missing or cut, so nothing is appended"):
        append(samples(field, c=[2] * 4), tmp_path)


def test_a_dry_run_and_the_parts_of_a_job_array_plan_the_same_append(photos, out, tmp_path):
    add_photos(photos, ant=12)
    single = shutil.copytree(out, tmp_path / "single")
    append(ImageFolder(photos), single)
    before = folder_bytes(out)
    assert "Would write 12 samples" in str(append(ImageFolder(photos), out, dry_run=True))
    assert folder_bytes(out) == before
    assert [append(ImageFolder(photos), out, part=(n, 2)).shards for n in (1, 0)] == [1, 2]
    assert len(shardkit.open(out)) == 15
    assert "Kept 3 shards" in str(append(ImageFolder(photos), out))
    assert folder_bytes(out) == folder_bytes(single)


def test_the_command(photos, tmp_path):
    command = ["convert", "images", photos, "-o", tmp_path / "out"]
    shardkit_cli(*command, "--format", "tfrecord")
    add_photos(photos, cat=2)
    assert (
        "--append to add to it" in shardkit_cli(*command, "--format", "tfrecord", status=2).stderr
    )
    assert "now has 17 samples in 2 tfrecord shards" in shardkit_cli(*command, "--append").stdout


def test_a_new_split_may_be_named_as_the_output(photos, tmp_path):
    out = tmp_path / "out"
    shardkit.convert({"train": ImageFolder(photos)}, out, workers=1)
    later = add_photos(tmp_path / "later", ant=2, dog=9)
    append(ImageFolder(later), out / "test")
    for split in ("train", "test"):
        assert shardkit.open(out / split).attrs["classes"] == ["cat", "dog", "ant"]
    new = {key: file for key, file in input_files(later).items() if key not in input_files(photos)}
    assert stored_files(out / "test") == new


def test_a_label_with_no_name_must_be_one_of_the_datasets_classes(out, tmp_path):
    later, table = add_photos(tmp_path / "later", new=2) / "new", tmp_path / "labels.csv"
    table.write_text("id,label\nnew0,1\nnew1,2\n")
    with pytest.raises(DataError, match=r"new1.*'label' is 2, and the dataset's last class is 1"):
        append(ImageFolder(later, labels=table), out)
    append(ImageFolder(later, labels=table, classes=["cat", "dog", "ant"]), out)
    assert [stored_files(out)[key][0] for key in ("new0", "new1")] == ["dog", "ant"]


def test_numbers_for_names_do_not_become_new_classes(out, tmp_path):
    later = add_photos(tmp_path / "later", **{"0": 1, "1": 1})
    with pytest.raises(DataError, match=r"only numbers.*pass --classes"):
        append(ImageFolder(later), out)
    append(ImageFolder(later, classes=out), out)
    assert [stored_files(out)[key][0] for key in ("0/00", "1/10")] == ["cat", "dog"]


def test_an_image_is_not_added_again_when_a_namesake_changes_its_key(photos, out):
    namesake = photos / "cat" / "cat0.png"
    shutil.copy(photos / "cat" / "cat1.jpg", namesake)
    with pytest.raises(DataError, match=r"has the sample 'cat/cat0'.*another name"):
        append(ImageFolder(photos), out)

    shardkit.convert(ImageFolder(photos), out, overwrite=True, workers=1)
    namesake.rename(photos / "cat" / "other.png")
    with pytest.raises(DataError, match=r"has the sample 'cat/cat0.jpg'"):
        append(ImageFolder(photos), out)


def test_the_summary_and_the_manifest_say_which_labels_were_renumbered(out, tmp_path):
    summary = str(append(ImageFolder(add_photos(tmp_path / "later", ant=1, bee=1)), out))
    line = "Changed the input's labels to the dataset's numbers: ant from 0 to 2, bee from 1 to 3"
    assert line in summary
    assert line in json.loads((out / "manifest.json").read_text())["notes"]


def test_a_split_that_only_gains_class_names_still_agrees_with_its_source(photos, tmp_path):
    out = tmp_path / "out"
    others = add_photos(tmp_path / "others", bee=1)
    classes = ["bee", "cat", "dog"]
    splits = {
        "train": ImageFolder(photos, classes=classes),
        "val": ImageFolder(others, classes=classes),
    }
    shardkit.convert(splits, out, workers=1)
    append(ImageFolder(add_photos(tmp_path / "later", ant=1)), out / "train")
    assert faults(out / "val") == []
