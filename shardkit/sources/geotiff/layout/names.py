"""Pairing scenes with other files by their names, and by the folders that they lie in."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardkit.sources.geotiff.rasters import Raster
from shardkit.sources.pairing import pair_by_name
from shardkit.storage import paths
from shardkit.storage.naming import is_split_name, without_suffix

Pairs = list[list[int]]
"""For each scene, the numbers of the files that go with it."""

_WORDS = re.compile(r"[^\W_]+")
_YEAR = re.compile(r"(?:19|20)\d\d")
_KIND_OF_SPLIT = re.compile(r"train|val|test|dev")


class Named(NamedTuple):
    """A scene, or a file that may go with one."""

    name: str
    address: str
    """The whole path of one of its files."""
    depth: int
    """How many folders lie between that file and the inputs' common folder."""
    is_placed: bool

    @classmethod
    def of(cls, name: str, raster: Raster) -> "Named":
        """What is called `name`, and has this raster among its files."""
        return cls(name, raster.file.address, raster.file.name.count("/"), raster.grid.is_placed)

    @classmethod
    def of_files(cls, files: Sequence[str]) -> list["Named"]:
        """Files that are no rasters, named by their paths below their common folder."""
        addresses = list(map(paths.without_query, files))
        root = paths.common_folder(address.rpartition("/")[0] for address in addresses)
        names = [without_suffix(address.removeprefix(root)) for address in addresses]
        pairs = zip(names, addresses, strict=True)
        return [cls(name, address, name.count("/"), is_placed=True) for name, address in pairs]


def by_name(places: Sequence[Named], files: Sequence[Named]) -> Pairs:
    """For each scene, the files that have its name, or that lie in a folder of its name."""
    found = pair_by_name([place.name for place in places], [file.name for file in files])
    return found if all(found) else max(found, _by_folder(places, files), key=_count_pairs)


def _count_pairs(found: Pairs) -> int:
    return sum(len(numbers) == 1 for numbers in found)


def _by_folder(places: Sequence[Named], files: Sequence[Named]) -> Pairs:
    in_folder = defaultdict(list)
    for number, file in enumerate(files):
        for folder in set(file.name.split("/")[:-1]):
            in_folder[folder].append(number)
    return [in_folder.get(place.name, []) for place in places]


def without_strangers(places: Sequence[Named], files: Sequence[Named], found: Pairs) -> Pairs:
    """The pairs, but for those whose folders show that the file belongs with other scenes."""
    possible = [
        [number for number in numbers if not _is_of_other_year_or_split(place, files[number])]
        for place, numbers in zip(places, found, strict=True)
    ]
    return _without_weaker_claims(places, files, possible)


def _is_of_other_year_or_split(place: Named, file: Named) -> bool:
    """Whether they lie like 2023/a.tif and 2020/a.tif, or like test/a.tif and train/a.tif."""
    if "/" not in file.name:
        return False
    # Up to the input's own folder, since the user may have given just one of its years.
    own_folders = place.address.split("/")[:-1][-place.depth - 1 :]
    marks = zip(_marks(own_folders), _marks(file.name.split("/")[:-1]), strict=True)
    return any(ours and theirs and not ours & theirs for ours, theirs in marks)


def _marks(folders: Iterable[str]) -> tuple[set[str], set[str]]:
    """The years, and the kinds of split, that some folders are named after."""
    years, splits = set(), set()
    for folder in folders:
        if _YEAR.fullmatch(folder):
            years.add(folder)
        elif is_split_name(folder):
            splits.add(_KIND_OF_SPLIT.findall(folder.lower())[-1])
    return years, splits


def _without_weaker_claims(places: Sequence[Named], files: Sequence[Named], found: Pairs) -> Pairs:
    """The pairs, with a file in folders like a scene's kept from the scenes in other folders.

    A word in the file's folders speaks against a scene if only other scenes' folders have it. That
    settles it if the word is a year or a split, or if nothing speaks against another claimant.
    """
    own_words = [_folder_words(place) for place in places]
    telling = set().union(*own_words) - set.intersection(*own_words)
    if not telling:
        return found
    claims: defaultdict[int, dict[int, set[str]]] = defaultdict(dict)
    for scene, numbers in enumerate(found):
        for number in numbers:
            claims[number][scene] = (_folder_words(files[number]) & telling) - own_words[scene]
    kept: Pairs = [[] for _ in places]
    for number, against in sorted(claims.items()):
        scenes = [scene for scene, words in against.items() if not words]
        if not scenes:
            scenes = [scene for scene, words in against.items() if not any(map(_sets_apart, words))]
        splits = {frozenset(filter(is_split_name, own_words[scene] & telling)) for scene in scenes}
        if len(splits) > 1 and not files[number].is_placed:
            continue  # train/1 and test/1 are two pictures, and nothing tells whose it is.
        for scene in scenes:
            kept[scene].append(number)
    return kept


def _folder_words(file: Named) -> set[str]:
    return set(_WORDS.findall(file.address.rpartition("/")[0].lower()))


def _sets_apart(word: str) -> bool:
    return is_split_name(word) or bool(_YEAR.fullmatch(word))
