"""A guess about labels is shown, and a doubtful one is refused with options that work."""

import pytest

from shardkit.sources import ImageFolder
from tests.support.labelling import labels_in, mask, run, splits_of, values, ways_out, write

PETS = ["train/cat/1.jpg", "train/cat/2.jpg", "train/dog/3.jpg", "val/dog/4.jpg"]
FLAT = ["a.jpg", "b.jpg", "c.jpg"]


@pytest.mark.parametrize("option", ["", "--dry-run"])
def test_the_summary_shows_classes_splits_and_an_example(tmp_path, option):
    write(tmp_path / "in", [*PETS, "val/dog/5.jpg"])
    shown = run(tmp_path, f"images in {option}")
    assert "2 splits: train with 3, val with 2" in shown
    assert "2 classes from the folders: cat, dog" in shown
    assert "the smallest is cat with 2, and the largest dog with 3" in shown
    assert "train/dog/3.jpg has the label 1 (dog)" in shown


def test_the_summary_shows_the_columns_and_what_else_there_is(tmp_path):
    text = "id,label,age\na,cat,1\nb,dog,2\nc,cat,3\n"
    write(tmp_path / "in", FLAT, {"about/labels.csv": text, "a.txt": "A cat"})
    assert "about/labels.csv is not read" in run(tmp_path, "images in --dry-run")
    shown = run(tmp_path, "images in --labels in/about/labels.csv --dry-run")
    assert "names from column 'id'; labels from column 'label'" in shown
    assert "--columns age keeps them" in shown
    assert "--sidecars txt keeps them" in shown
    assert "Passed over 1 other file, such as a.txt" in shown


def test_the_summary_names_the_likeliest_table_and_any_boxes(tmp_path):
    others = ["sample_submission.csv", "test.csv", "train.csv", "instances_val.json"]
    notes = "\n".join(ImageFolder(write(tmp_path, FLAT, dict.fromkeys(others, "text"))).notes)
    assert "train.csv is not read" in notes
    assert "instances_val.json have boxes; `shardkit convert coco`" in notes


def test_the_summary_shows_an_image_with_its_mask(tmp_path):
    write(tmp_path, ["images/a.jpg"], {"masks/a.png": mask(1)})
    assert "For example, images/a.jpg has the mask masks/a.png" in ImageFolder(tmp_path).notes


def test_numbered_folders_get_a_note_whose_option_keeps_their_numbers(tmp_path):
    write(tmp_path / "in", [f"{number}/a.jpg" for number in range(12)])
    shown = run(tmp_path, "images in --dry-run")
    assert "the one called 10 has the label 2" in shown
    run(tmp_path, f"images in {ways_out(shown)[0]}")
    assert labels_in(tmp_path / "out") == {"": {f"{number}/a": number for number in range(12)}}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["images/cat/1.jpg", "images/dog/2.jpg"], {"": {"images/cat/1": 0, "images/dog/2": 1}}),
        (["images/1.jpg"], {"": {"images/1"}}),
        (
            ["pets/train/cat/1.jpg", "pets/val/dog/2.jpg"],
            {"train": {"pets/train/cat/1": 0}, "val": {"pets/val/dog/2": 1}},
        ),
        (
            ["train/train/cat/1.jpg", "train/train/dog/2.jpg", "test/test/3.jpg"],
            {"train": {"train/train/cat/1": 0, "train/train/dog/2": 1}, "test": {"test/test/3"}},
        ),
    ],
)
def test_a_folder_that_only_wraps_the_images_is_no_class(tmp_path, names, expected):
    write(tmp_path / "in", names)
    assert "only holds the files" in run(tmp_path, "images in")
    assert labels_in(tmp_path / "out") == expected


YOLO = ["images/train/1.jpg", "images/val/2.jpg"], {"labels/train/1.txt": "0 .5 .5 .2 .2"}
VOC = ["JPEGImages/1.jpg"], {"Annotations/1.xml": "<annotation/>"}
REFUSED_FOLDERS = {
    "YOLO": (*YOLO, "convert yolo in", {"train": {"images/train/1"}, "val": {"images/val/2"}}),
    "VOC": (*VOC, "convert voc in", {"": {"JPEGImages/1"}}),
    "images": (["images/1.jpg", "plots/2.jpg"], {}, "would be a class", {"": {"images/1"}}),
    "splits": (
        ["train_images/1.jpg", "test_images/2.jpg"],
        {},
        "would be a class",
        {"train": {"train_images/1"}, "test": {"test_images/2"}},
    ),
}


@pytest.mark.parametrize("kind", REFUSED_FOLDERS)
def test_folders_that_would_pass_for_classes_are_refused(tmp_path, kind):
    images, files, words, expected = REFUSED_FOLDERS[kind]
    write(tmp_path / "in", images, files)
    message = run(tmp_path, "images in", status=1)
    assert words in message
    run(tmp_path, f"images in {ways_out(message)[0]}")
    assert labels_in(tmp_path / "out") == expected


@pytest.mark.parametrize("above", ["", "train/"])
def test_a_folder_of_masks_is_not_taken_for_a_class(tmp_path, above):
    masks = {f"{above}car_masks/{n}_mask.png": mask(n) for n in (1, 2)}
    write(tmp_path / "in", [f"{above}cars/1.jpg", f"{above}cars/2.jpg"], masks)
    as_masks, as_class = ways_out(run(tmp_path, "images in", status=1))
    assert "2 classes" in run(tmp_path, f"images in {as_class} --dry-run")
    run(tmp_path, f"images in {as_masks}")
    (data,) = splits_of(tmp_path / "out").values()
    found = {key: rows[0][0] for key, rows in values(data, "mask").items()}
    assert found == {f"{above}cars/1": 1, f"{above}cars/2": 2}


def test_several_masks_for_each_image_are_refused_and_photos_of_masks_are_not(tmp_path):
    masks = {f"gtFine/val/ulm/u_1_gtFine_{kind}.png": mask(1) for kind in ("color", "labelIds")}
    write(tmp_path / "city", ["leftImg8bit/val/ulm/u_1_leftImg8bit.png"], masks)
    assert "--pattern and --mask-pattern" in run(tmp_path, "images city", status=1)
    photos = write(tmp_path / "photos", ["gas_masks/1.jpg", "helmets/1.jpg"])
    assert values(ImageFolder(photos)) == {"gas_masks/1": 0, "helmets/1": 1}


@pytest.mark.parametrize(
    ("title", "cells", "kind"),
    [
        ("tags", ["haze primary", "primary haze", "clear"], "lists of tags"),
        ("label", ["a|b", "b|c", "a"], "lists of tags"),
        ("caption", ["A cat on a mat", "A dog in the fog", "A fox in a box"], "free text"),
    ],
)
def test_tags_and_captions_do_not_each_become_a_class(tmp_path, title, cells, kind):
    rows = [f"{name},{cell}\n" for name, cell in zip(FLAT, cells, strict=True)]
    write(tmp_path, FLAT, {"list.csv": f"file,{title}\n{''.join(rows)}"})
    message = run(tmp_path, "images *.jpg --labels list.csv", status=1)
    assert f"looks like {kind}" in message
    multi_label, as_text, _ = ways_out(message)
    assert "label: Array" in run(
        tmp_path, f"images *.jpg --labels list.csv {multi_label} --dry-run"
    )
    run(tmp_path, f"images *.jpg --labels list.csv {as_text}")
    assert values(splits_of(tmp_path / "out")[""], title) == dict(zip("abc", cells, strict=True))


def test_lists_of_class_numbers_are_refused(tmp_path):
    write(tmp_path, FLAT, {"list.csv": "file,label\na,0 2\nb,1\nc,2\n"})
    assert "add --multi-label" in run(tmp_path, "images . --labels list.csv", status=1)


def test_the_numbers_of_a_list_of_images_are_not_their_classes(tmp_path):
    names = [f"bird_{number}.jpg" for number in range(1, 21)]
    lines = [f"{number} {name}\n" for number, name in enumerate(names, 1)]
    write(tmp_path, names, {"images.txt": "".join(lines)})
    message = run(tmp_path, "images . --labels images.txt", status=1)
    assert "only counts the rows" in message
    assert "20 classes" in run(tmp_path, f"images *.jpg --labels images.txt {ways_out(message)[1]}")


def test_class_names_of_several_words_are_not_tags(tmp_path):
    write(tmp_path, FLAT, {"list.csv": "file,label\na,red fox\nb,grey fox\nc,fox terrier\n"})
    assert values(ImageFolder(tmp_path, labels=tmp_path / "list.csv")) == {"a": 2, "b": 1, "c": 0}


def test_cells_that_look_like_tags_can_be_single_classes(tmp_path):
    write(tmp_path, FLAT, {"list.csv": "file,label\na,x|y\nb,x|z\nc,x|y\n"})
    source = ImageFolder(tmp_path, labels=tmp_path / "list.csv", multi_label=False)
    assert (source.attrs["classes"], values(source)) == (["x|y", "x|z"], {"a": 0, "b": 1, "c": 0})


@pytest.mark.parametrize(("table", "end"), [("train.csv", "_images"), ("trainLabels.csv", "")])
def test_a_table_is_about_the_folder_of_its_split(tmp_path, table, end):
    write(tmp_path, [f"train{end}/1.jpg", f"test{end}/1.jpg"], {table: "id,label\n1,7\n"})
    assert values(ImageFolder(tmp_path, labels=tmp_path / table)) == {f"train{end}/1": 7}


def test_a_validation_list_that_lacks_a_class_is_refused(tmp_path):
    lists = {"train.csv": "id,label\na,bird\nb,dog\n", "val.csv": "id,label\nc,dog\n"}
    write(write(tmp_path, files=lists) / "in", FLAT)
    message = run(tmp_path, "images in --labels val.csv", status=1)
    assert "lacks the class 'bird'" in message
    run(tmp_path, f"images in --labels val.csv {ways_out(message)[0]}")
    assert labels_in(tmp_path / "out") == {"": {"c": 1}}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("in/val", "The classes of val are numbered on their own"),
        ("in --labels test.csv --no-split-folders", "The classes of test are numbered on their"),
        ("in/val --labels all.csv", "Classes such as 'cat' are only in rows with no image"),
    ],
)
def test_a_part_that_may_lack_classes_gets_a_note(tmp_path, arguments, words):
    lists = {"test.csv": "4.jpg,dog\n", "all.csv": "1.jpg,cat\n4.jpg,dog\n"}
    write(write(tmp_path, files=lists) / "in", PETS)
    assert words in run(tmp_path, f"images {arguments} --dry-run")
    assert "--classes" not in run(tmp_path, "images in --dry-run")


def test_numbers_for_one_split_need_the_classes_to_join_the_folders_of_another(tmp_path):
    write(tmp_path, files={"val.txt": "4.jpg 0\n", "classes.txt": "dog\ncat\n"})
    write(tmp_path / "in", [*PETS[:3], "val/4.jpg"])
    assert "--classes FILE" in run(tmp_path, "images in --labels val.txt --dry-run")
    run(tmp_path, "images in --labels val.txt --classes classes.txt")
    assert labels_in(tmp_path / "out") == {
        "train": {"train/cat/1": 1, "train/cat/2": 1, "train/dog/3": 0},
        "val": {"val/4": 0},
    }


def test_the_ids_of_imagenets_devkit_are_not_taken_for_places_among_the_synsets(tmp_path):
    truth = "ILSVRC2012_validation_ground_truth.txt"
    write(tmp_path, ["in/v1.jpg", "in/v2.jpg"], {truth: "2\n1\n"})
    command = f"images in --labels {truth}"
    assert "beside meta.mat" in run(tmp_path, f"{command} --dry-run")
    assert "beside meta.mat" in run(tmp_path, f"{command} --classes n01,n02,n03", status=1)
    write(tmp_path, files={"meta.mat": "Not found"})
    assert "download it again" in run(tmp_path, command, status=1)
    write(tmp_path, files={"map_clsloc.txt": "n03 1 fox\nn01 2 tench\nn02 3 cat\n"})
    run(tmp_path, f"{command} --classes n01,n02,n03")
    assert labels_in(tmp_path / "out") == {"": {"v1": 0, "v2": 2}}
