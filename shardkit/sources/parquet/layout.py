"""Finding Parquet files, and what their paths say: keys, splits, and the values of columns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.storage import paths, trees
from shardkit.storage.naming import is_split_name, keys_for, without_suffix

_SUFFIXES = (".parquet", ".parq", ".pq")
_ONE_OF_SEVERAL = re.compile(r"(\w[\w.-]*?)-(\d{5})-of-(\d{5})(?:-\w+)?")
_NUMBERED = re.compile(r"(.+?)[-_.]\d+(?:[-_.].*)?")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Found:
    """One Parquet file."""

    path: str
    name: str
    """Its path below the folder that holds all the inputs."""
    input: str
    """The folder or file that it was given as."""

    @property
    def folders(self) -> list[str]:
        """The folders in its name."""
        return self.name.split("/")[:-1]

    @property
    def stem(self) -> str:
        """Its own name without the suffix."""
        return without_suffix(self.name.rpartition("/")[2])

    @property
    def constants(self) -> dict[str, str | None]:
        """The columns that Spark, Hive and pandas keep in the names of folders, as year=2020/."""
        pairs = (folder.split("=", 1) for folder in self.folders if "=" in folder.strip("="))
        return {unquote(n): None if value == _NO_VALUE else unquote(value) for n, value in pairs}

    @property
    def split(self) -> str:
        """The split that its name or its nearest folder names; empty if there is none."""
        numbered = _NUMBERED.fullmatch(self.stem)
        folders = [folder.removeprefix("split=") for folder in reversed(self.folders)]
        names = [numbered[1] if numbered else self.stem, *folders]
        return next(filter(is_split_name, names), "")


class Layout:
    """The Parquet files in some inputs.

    Attributes:
        keys: What the keys of each file's rows start with.
        notes: What was passed over, and what seems to be missing.
    """

    def __init__(self, inputs: paths.Inputs) -> None:
        given = paths.expand(inputs)
        below: dict[str, str] = {}
        roots, others = [], []
        for location in given:
            folder = paths.as_folder(location)
            if not folder.is_dir():
                roots.append(paths.without_query(paths.absolute(location.parent)))
                below[paths.absolute(location)] = paths.absolute(location)
                continue
            roots.append(paths.without_query(paths.absolute(folder)))
            for name in trees.walk(folder):
                if _is_data(name):
                    below[paths.absolute(folder / name)] = paths.absolute(folder)
                else:
                    others.append(name)
        if not below:
            such_as = f", only such files as {others[0]}" if others else ""
            raise DataError(f"{given[0]}: no Parquet files there{such_as}; check the path")
        root = paths.common_folder(roots)
        self.files = [
            Found(path, paths.without_query(path).removeprefix(root), input)
            for path, input in below.items()
        ]
        self.keys = dict(zip(self.files, keys_for([file.name for file in self.files]), strict=True))
        self.notes = list(_missing_files(self.files))
        if others:
            self.notes.append(
                f"Passed over {plural(len(others), 'other file')}, such as {others[0]}"
            )

    def splits(self) -> dict[str, list[Found]]:
        """The files of each split. Without splits there is one, named ""."""
        if not any(file.split for file in self.files):
            return {"": self.files}
        members: defaultdict[str, list[Found]] = defaultdict(list)
        for file in self.files:
            # Beside train-00000-of-00002, any name in that form is a split's.
            numbered = _ONE_OF_SEVERAL.fullmatch(file.stem)
            members[file.split or (numbered[1] if numbered else "")].append(file)
        if "" in members:
            named = members[max(members)][0]
            raise DataError(
                f"{named.name} is named as part of a split, and {members[''][0].name} is not; give "
                "only the files of the splits, or pass --ignore-splits to take all as one dataset"
            )
        for split, files in members.items():
            _require_one_subset(split, files)
        return dict(members)


def _is_data(name: str) -> bool:
    """Writers keep their logs and unfinished files in folders such as _delta_log/."""
    is_internal = any(
        folder.startswith("_") and "=" not in folder for folder in name.split("/")[:-1]
    )
    return name.lower().endswith(_SUFFIXES) and not is_internal


def _require_one_subset(split: str, files: Sequence[Found]) -> None:
    """A repository on the Hub may hold several versions of a dataset, each with all the splits."""
    first_in: dict[str, Found] = {}
    for file in files:
        other = first_in.setdefault(file.input, file)
        if _subset_of(other) != _subset_of(file):
            raise UsageError(
                f"{other.name} and {file.name} are both of the split {split}, and may be two "
                "versions of one dataset; give the folder of one, or several folders to join them"
            )


def _subset_of(file: Found) -> list[str]:
    """The folders above the one that names the split."""
    folders = [folder for folder in file.folders if "=" not in folder]
    return folders[: folders.index(file.split)] if file.split in folders else folders


def _missing_files(files: Sequence[Found]) -> Iterator[str]:
    """A note for each series such as train-00000-of-00003 that is not all there."""
    series = defaultdict(list)
    for file in files:
        if match := _ONE_OF_SEVERAL.fullmatch(file.stem):
            series[tuple(file.folders), match[1], int(match[3])].append(file)
    for (_, _, count), present in series.items():
        if len(present) < count:
            yield f"Found only {len(present):,} of the {count:,} files such as {present[0].name}"
