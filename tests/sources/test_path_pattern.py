import pickle
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardkit import DataError, UsageError
from shardkit.sources.path_pattern import PathPattern

KNOWN = ("split", "label", "scene", "band", "date")


@pytest.mark.parametrize(
    ("pattern", "path", "parts"),
    [
        ("{split}/{label}/*.jpg", "train/cat/1.jpg", {"split": "train", "label": "cat"}),
        ("./{label}/*.jpg", "cat/1.jpg", {"label": "cat"}),
        ("{label}/*.jpg", "train/cat/1.jpg", None),
        ("{label}/*.jpg", "cat/1.jpg.bak", None),
        ("**/{label}/*.jpg", "cat/1.jpg", {"label": "cat"}),
        ("**/{label}/*.jpg", "a/b/cat/1.jpg", {"label": "cat"}),
        ("{label}/**", "cat/a/b/1.png", {"label": "cat"}),
        ("{label}_*.{jpg,png}", "great_dane_12.png", {"label": "great_dane"}),
        ("{label}_*_*.jpg", "cat_12_left.jpg", {"label": "cat"}),
        ("{scene}/{scene}_{band}.tif", "a_1/a_1_B8_A.tif", {"scene": "a_1", "band": "B8_A"}),
        ("{scene}/{scene}_{band}.tif", "a/b_B02.tif", None),
        ("{date:????}{band:B[0-9]?}.tif", "2020B8A.tif", {"date": "2020", "band": "B8A"}),
        ("{split:train,val}/*", "test/1.jpg", None),
        ("photos (1)/[{]a+b[}].jpg", "photos (1)/{a+b}.jpg", {}),
        ("a[!x]b", "a/b", None),
    ],
)
def test_a_path_gives_its_parts(pattern, path, parts):
    assert pickle.loads(pickle.dumps(PathPattern(pattern, KNOWN))).match(path) == parts


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.sampled_from(["a", "b", ".", "*", "?", "[ab]", "[!a]", "[a-c]"]), max_size=5),
    st.text("abc.", max_size=5),
)
def test_wildcards_within_a_name_are_those_of_a_shell(tokens, name):
    glob = "".join(tokens)
    assert (PathPattern(glob, KNOWN).match(name) is not None) == fnmatchcase(name, glob)


def test_paths_that_do_not_match_are_counted():
    found = PathPattern("{label}/*.jpg", KNOWN).match_all(["a/1.jpg", "a/2.JPG", "3.jpg"], "in")
    assert found.parts == [{"label": "a"}, None, None]
    assert found.notes == ["Passed over 2 files not matching the pattern, such as a/2.JPG"]


def test_a_second_reading_is_shown():
    (note,) = PathPattern("{label}_*.jpg", KNOWN).match_all(["cat_12_left.jpg"], "in").notes
    assert "as label 'cat_12', not as label 'cat'" in note


def test_a_pattern_that_matches_nothing_shows_a_path():
    with pytest.raises(DataError, match=r"photos: .* none of its 1 file, such as train/a/1\.jpg"):
        PathPattern("{label}/*.jpg", KNOWN).match_all(["train/a/1.jpg"], "photos")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{class}/*.jpg", r"has a part \{class\}; use \{split\}, \{label\}"),
        ("{label/*.jpg", "braces that hold neither"),
        ("{}/*.jpg", "braces that hold neither"),
        ("{0}/*.jpg", "cannot be read"),
        ("[z-a].jpg", "cannot be read"),
    ],
)
def test_a_wrong_pattern_is_refused(pattern, message):
    with pytest.raises(UsageError, match=message):
        PathPattern(pattern, KNOWN)
