"""Which column of a table names the files, and which rows are about each."""

import pandas as pd
import pytest

from shardkit import DataError, UsageError
from tests.support.labelling import table

NUMBERED = sorted(f"{number}.jpg" for number in range(12))
FRAME = pd.DataFrame({"id": [name[:-4] for name in NUMBERED], "label": list("012012012012")})


def last_cells(found, names):
    return {names[place]: rows[0].cells[-1] for place, rows in found.rows_of.items()}


@pytest.mark.parametrize(
    "text",
    [
        FRAME.to_csv(),
        FRAME.to_csv(sep=";"),
        FRAME.to_csv(header=["0", "1"]),
        FRAME.reset_index().to_csv(index=False),
        FRAME.rename(columns={"id": "picture"}).to_csv(),
        FRAME.rename_axis("Unnamed: 0").reset_index().to_csv(),
        FRAME.set_axis(range(1, 13)).to_csv(quoting=1),  # As R writes it.
        FRAME.to_csv(index=False, header=False),
    ],
)
def test_row_numbers_are_not_taken_for_names(tmp_path, text):
    expected = dict(zip(NUMBERED, FRAME.label, strict=True))
    assert last_cells(table(tmp_path, text, NUMBERED), NUMBERED) == expected


def test_two_columns_of_numbers_without_titles_need_the_path_column(tmp_path):
    text = FRAME.to_csv(header=False)
    with pytest.raises(DataError, match="--path-column 1 or --path-column 2"):
        table(tmp_path, text, NUMBERED)
    found = table(tmp_path, text, NUMBERED, path_column=2)
    assert last_cells(found, NUMBERED) == dict(zip(NUMBERED, FRAME.label, strict=True))


def test_row_numbers_do_not_stand_in_for_names_that_fit_no_image(tmp_path):
    with pytest.raises(DataError, match="'id' names none of the images"):
        table(tmp_path, FRAME.assign(id="other_" + FRAME.id).to_csv(), NUMBERED)


def test_the_path_column_by_its_title(tmp_path):
    text, names = "Left,Right,label\na.jpg,b.jpg,1\n", ["a.jpg", "b.jpg"]
    assert last_cells(table(tmp_path, text, names, path_column="right"), names) == {"b.jpg": "1"}
    with pytest.raises(UsageError, match="no column 'middle'"):
        table(tmp_path, text, names, path_column="middle")


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
def test_a_long_list_of_which_few_images_are_present(tmp_path, delimiter):
    rows = [("ImageId", "label"), *((f"val_{n:08}", str(n % 10)) for n in range(3000))]
    names = ["val_00000002.JPEG", "val_00002994.JPEG"]
    found = table(tmp_path, "\n".join(map(delimiter.join, rows)), names)
    assert last_cells(found, names) == {names[0]: "2", names[1]: "4"}
    assert found.notes == ["No image for 2,998 rows of table, such as line 2: val_00000000"]


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        ("path class name\n", ("red fox", "grey fox")),
        ("path label\n", ("Boeing 737", "Airbus 320")),
        ("", ("Boeing 737", "Airbus 320")),
    ],
)
def test_the_words_of_a_name_are_not_columns(tmp_path, header, labels):
    names = ["a.jpg", "b.jpg"]
    found = table(tmp_path, "{}a.jpg {}\nb.jpg {}\n".format(header, *labels), names)
    assert last_cells(found, names) == dict(zip(names, labels, strict=True))


def test_a_list_of_labels_alone_follows_the_files(tmp_path):
    names = ["train/a/1.jpg", "train/a/2.jpg", "val/v1.jpg", "val/v2.jpg"]
    assert last_cells(table(tmp_path, "7\n5\n", names), names) == {names[2]: "7", names[3]: "5"}
    with pytest.raises(DataError, match="3 rows cannot be one for each of the 4 images"):
        table(tmp_path, "7\n5\n6\n", names)


@pytest.mark.parametrize(("order", "expected"), [("numeric", "ba"), ("text", "ab")])
def test_a_doubtful_order_of_the_files_must_be_stated(tmp_path, order, expected):
    names = ["10.jpg", "2.jpg"]
    with pytest.raises(DataError, match=f"--row-order {order}"):
        table(tmp_path, "a\nb\n", names)
    found = table(tmp_path, "a\nb\n", names, row_order=order)
    assert last_cells(found, names) == dict(zip(names, expected, strict=True))
