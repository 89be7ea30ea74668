"""A folder of images with one annotation file for each, as YOLO and VOC datasets are."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.sources.images.listing import find_images
from shardkit.storage import paths
from shardkit.storage.naming import is_split_name
from shardkit.storage.paths import Location
from shardkit.storage.text import read_text

Members = dict[str, list[str]]
"""The names of the files of each split. Without splits there is one, named ""."""


def one_input(inputs: paths.Inputs) -> Location:
    """The only input. Raises if there are several."""
    first, *more = paths.expand(inputs)
    if more:
        raise UsageError(f"give one folder, which holds both {first} and {more[0]}")
    return first


class Tree:
    """The files below a dataset's folder, by their relative names.

    Attributes:
        images: The file of each image.
        others: The names of the remaining files.
        notes: What was decided and left out so far.
    """

    def __init__(self, root: Location) -> None:
        listing = find_images(root)
        if not listing.files[0].endswith(listing.names[0]):
            raise UsageError(f"{root} holds archives; give one of them, or unpack them")
        self.root = root
        self.images = dict(zip(listing.names, listing.files, strict=True))
        self.others = listing.others
        self.notes: list[str] = []
        self._prefix = listing.files[0].removesuffix(listing.names[0])

    def location(self, name: str) -> Location:
        """Where one of the other files is."""
        return paths.locate(self._prefix + name)

    def named(self, pattern: str) -> list[str]:
        """The other files whose names end in a regular expression, in any case."""
        ending = re.compile(rf"(?:^|/)(?:{pattern})$", re.IGNORECASE)
        return [name for name in self.others if ending.search(name)]

    def note(self, wording: str, noun: str, names: Iterable[str]) -> None:
        """Note some files, if there are any. Their count takes the place of {} in `wording`."""
        listed = list(names)
        if listed:
            counted = wording.replace("{}", plural(len(listed), noun))
            self.notes.append(f"{counted}, such as {min(listed)}")

    def by_folder(self, names: Sequence[str]) -> Members:
        """The splits that folders such as train/ and val/ give, at any depth."""
        members = defaultdict(list)
        for name in names:
            folders = [folder for folder in name.split("/")[:-1] if is_split_name(folder)]
            members[folders[-1] if folders else ""].append(name)
        if len(members) > 1 and "" in members:
            split = max(members)
            raise DataError(
                f"{self.root}: {members[split][0]} lies in a folder for the split {split}, and "
                f"{members[''][0]} in none; move it into one, or convert each folder by itself"
            )
        return dict(members)

    def without_repeats(self, members: Mapping[str, list[str]]) -> Members:
        """The splits, less any that is another over again, as `val` is in some small datasets."""
        kept: Members = {}
        for split, names in members.items():
            same = [other for other in kept if set(kept[other]) == set(names)]
            if same:
                self.notes.append(f"Left out the split {split}, which has the images of {same[0]}")
            else:
                kept[split] = list(dict.fromkeys(names))
        return kept


def read_lines(path: Location) -> list[str]:
    """The lines of a text file that are not blank, stripped."""
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]
