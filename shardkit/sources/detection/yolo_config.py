"""The YAML file that describes a YOLO dataset: its class names, and where its splits are."""

from dataclasses import dataclass
from typing import Any

import yaml

from shardkit.base.errors import DataError
from shardkit.storage.paths import Location
from shardkit.storage.text import read_text

SUFFIXES = (".yaml", ".yml")

_SPLITS = ("train", "val", "valid", "validation", "test")
_NOTHING = ("", "~", "null", "None")
_MOST_CLASSES = 100_000


@dataclass(frozen=True)
class YoloConfig:
    """What a file such as data.yaml says."""

    path: Location
    folder: str
    """The dataset's folder, as written. It is often that of another machine."""
    names: list[str]
    splits: dict[str, list[str]]
    """The folders and lists of images of each split, as written."""
    point_numbers: int
    """How many numbers follow each box for its keypoints."""

    @classmethod
    def read(cls, path: Location) -> "YoloConfig":
        """Read and check a file. One that describes no dataset has neither names nor splits."""
        try:
            # This loader leaves every value as text, so that a class called "no" stays that.
            content = yaml.load(read_text(path), yaml.BaseLoader)
            given = content.items() if isinstance(content, dict) else ()
            stated = {key: value for key, value in given if value not in _NOTHING}
            points, numbers_each = map(int, stated.get("kpt_shape", (0, 0)))
            splits = {name: _texts(stated[name]) for name in _SPLITS if name in stated}
            folder = str(stated.get("path", ""))
            return cls(path, folder, _names(stated), splits, points * numbers_each)
        except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
            cause = " ".join(str(error).split())
            raise DataError(f"{path} cannot be used ({cause}); mend it") from None


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in values):
        raise ValueError(f"{value!r:.80} is not text or a list of texts")
    return [each.strip() for each in values]


def _names(stated: dict[str, Any]) -> list[str]:
    written = stated.get("names", [])
    if isinstance(written, str):
        raise ValueError("names must be a list, such as [cat, dog]")
    if isinstance(written, dict):
        by_number = dict(zip(map(int, written), _texts(list(written.values())), strict=True))
        if not all(0 <= number < _MOST_CLASSES for number in by_number):
            raise ValueError(f"classes are numbered from 0 to below {_MOST_CLASSES:,}")
        return [by_number.get(number, "") for number in range(max(by_number, default=-1) + 1)]
    if written and int(stated.get("nc", len(written))) != len(written):
        raise ValueError(f"nc is {stated['nc']}, and there are {len(written)} names")
    return _texts(written)
