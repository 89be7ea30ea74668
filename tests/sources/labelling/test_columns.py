"""The columns of a table as fields, however the table was saved."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

from shardkit import DataError, UsageError
from shardkit.core.fields import Array, Nullable, Scalar, Text
from shardkit.sources.labelling.columns import Wanted, read_column
from tests.support.labelling import table

NAMES = ["a.jpg", "b.jpg", "c.jpg"]
FRAME = pd.DataFrame(
    {
        "file": NAMES,
        "caption": ['A "café", at night; wet', "Two\nlines", "NA"],
        "score": [0.5, -1234.25, 3.0],
        "count": [1, 20, 3000],
        "blurred": [True, False, True],
        "point": [[1.5, 2.0], [3.0, 4.0], [5.0, 6.0]],
        "ids": [[1], [], [2, 3]],
    }
)
FIELDS = {
    "caption": Text(),
    "score": Scalar("float64"),
    "count": Scalar("int64"),
    "blurred": Scalar("bool"),
    "point": Array("float64", (2,)),
    "ids": Array("int64", (None,)),
}
GERMAN = FRAME.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
SAVED = {
    "pandas": FRAME.to_csv().encode(),
    "numpy's lists": FRAME.assign(point=FRAME.point.map(np.array)).to_csv().encode(),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "tabs in UTF-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "spaces": FRAME.to_csv(index=False, sep=" ").encode(),
    "R": FRAME.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC).encode(),
    "bars": FRAME.to_csv(index=False, sep="|").encode(),
    "decimal commas": GERMAN.encode("cp1252"),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=",").encode(),
    "thousands": GERMAN.replace("1234,", "1.234,").encode(),
    "title rows": f"Survey;May;;\r\n;;;\r\n{GERMAN};;;\r\n".encode(),
    "Excel's hint": f"sep=;\r\n{GERMAN}".encode(),
    "JSON Lines": FRAME.to_json(orient="records", lines=True).encode(),
    "JSON": FRAME.to_json(orient="records", indent=2).encode(),
}


def column(found, entry, notes=None):
    values = read_column(Wanted.parse(entry), [found], len(NAMES), [] if notes is None else notes)
    return values.field, [v.tolist() if isinstance(v, np.ndarray) else v for v in values.values]


def of_cells(folder, cells, entry="x", delimiter=","):
    text = pd.DataFrame({"file": NAMES, "x": cells}).to_csv(index=False, sep=delimiter)
    return column(table(folder, text, NAMES), entry)


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_fields(tmp_path, way):
    found = table(tmp_path, SAVED[way], NAMES)
    for name, field in FIELDS.items():
        assert column(found, name) == (field, FRAME[name].tolist())


@pytest.mark.parametrize(
    ("cells", "field", "expected"),
    [
        (["1", "", "N/A"], Nullable(Scalar("int64")), [1, None, None]),
        (["1e-3", "\u22122", "+.5"], Scalar("float64"), [0.001, -2, 0.5]),
        (["1,234.5", "2", "3"], Scalar("float64"), [1234.5, 2, 3]),
        (["01234", "99999", "7"], Text(), ["01234", "99999", "7"]),
        (["1 2", "3", "4 5 6"], Array("int64", (None,)), [[1, 2], [3], [4, 5, 6]]),
        (["['a', 'b']", "['c']", "[]"], Text(), ['["a", "b"]', '["c"]', "[]"]),
    ],
)
def test_what_cells_become(tmp_path, cells, field, expected):
    assert of_cells(tmp_path, cells) == (field, expected)


@pytest.mark.parametrize(
    ("cells", "delimiter", "words"),
    [
        (["1,234", "2", "3"], ",", "line 2: '1,234' .* two ways"),
        (["1.234", "2", "3"], ";", "line 2: '1.234' .* two ways"),
        (["1.5", "2,5", "3"], ",", "two ways"),
        (["1.5", "2.5", "about 3"], ",", "line 4: 'about 3' is not a number"),
    ],
)
def test_doubtful_numbers_are_refused_and_can_be_kept_as_text(tmp_path, cells, delimiter, words):
    with pytest.raises(DataError, match=f"{words}.*--columns x:text"):
        of_cells(tmp_path, cells, delimiter=delimiter)
    assert of_cells(tmp_path, cells, "x:text", delimiter) == (Text(), cells)


def test_several_rows_of_one_image_give_a_list(tmp_path):
    notes = []
    found = table(tmp_path, "file,x\na.jpg,1\nb.jpg,2\na.jpg,3\n", NAMES)
    assert column(found, "x", notes) == (Nullable(Array("int64", (None,))), [[1, 3], [2], None])
    assert notes == ["Some images have several rows, so 'x' lists the values of all"]


def test_nested_json_is_kept_as_its_text(tmp_path):
    objects = {"bbox": [[1, 2, 3, 4]], "category": ["cat"]}
    lines = "\n".join(json.dumps({"file_name": name, "objects": objects}) for name in NAMES)
    field, texts = column(table(tmp_path, lines, NAMES), "objects")
    assert (field, list(map(json.loads, texts))) == (Text(), [objects] * 3)


def test_a_column_by_its_number_and_one_that_is_absent(tmp_path):
    found = table(tmp_path, "a.jpg\tA cat\nb.jpg\tA dog\nc.jpg\tA fox\n", NAMES)
    assert column(found, "caption=2") == (Text(), ["A cat", "A dog", "A fox"])
    with pytest.raises(UsageError, match="no column 'caption'"):
        column(found, "caption")
