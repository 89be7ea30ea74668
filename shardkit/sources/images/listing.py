"""Finding the images among the files below some folders."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.pixels import codec
from shardkit.storage import paths, trees
from shardkit.storage.naming import is_split_name
from shardkit.storage.reading import open_file
from shardkit.storage.trees import Tree

IMAGE_SUFFIXES = tuple(f".{extension}" for extension in codec.EXTENSIONS)
_SYSTEM_FILES = re.compile(r"(?:^|/)(?:thumbs\.db|desktop\.ini|@eaDir/.*)$", re.IGNORECASE)


@dataclass
class Listing:
    files: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """Each file's path below its input."""
    empty_folders: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)

    def notes(self) -> Iterator[str]:
        for noun, names in (("other file", self.others), ("hidden item", self.hidden)):
            if names:
                yield f"Passed over {plural(len(names), noun)}, such as {min(names)}"

    def admits_unnamed(self, root: str, name: str) -> bool:
        """Whether a file that is not named like an image is one. If not, it is noted."""
        if _SYSTEM_FILES.search(name):
            self.hidden.append(name)
            return False
        is_image = _starts_like_image(f"{root}/{name}")
        if not is_image:
            self.others.append(name)
        return is_image

    def keep(self, places: list[int]) -> None:
        self.files, self.names = ([each[n] for n in places] for each in (self.files, self.names))


def find_images(inputs: paths.Inputs) -> Listing:
    """A file that is named like an image counts as one, so that a damaged one is reported."""
    listing = Listing()
    for root, tree in _trees(paths.expand(inputs)):
        listing.hidden += tree.hidden
        listing.empty_folders += tree.empty_folders
        images = [
            name
            for name in tree.files
            if (name.lower().endswith(IMAGE_SUFFIXES) and "@eaDir/" not in name)
            or listing.admits_unnamed(root, name)
        ]
        listing.names += images
        listing.files += [f"{root}/{name}" for name in images]
    if sys.getfilesystemencoding() == "ascii":  # Keys and labels must not depend on the locale.
        listing.names = [
            os.fsencode(name).decode(errors="surrogateescape") for name in listing.names
        ]
    if not listing.files:
        such_as = f", only such files as {listing.others[0]}" if listing.others else ""
        raise DataError(
            f"{', '.join(paths.listed(inputs)[:3])}: no images found{such_as}; "
            "check the path, or see `shardkit convert --help` for other kinds of input"
        )
    return listing


def _starts_like_image(path: str) -> bool:
    return paths.locate(path).is_file() and codec.starts_like_image(
        open_file(path).head(codec.SIGNATURE_BYTES)
    )


def _trees(found: list[paths.Location]) -> list[tuple[str, Tree]]:
    """Absolute roots, each with what lies below it."""
    are_folders = dict(zip(found, paths.for_each(lambda p: p.is_dir(), found), strict=True))
    below = [(paths.absolute(path), trees.tree(path)) for path in found if are_folders[path]]
    parents = {os.path.dirname(root) for root, _ in below}
    if len(below) > 1 and len(parents) == 1 and _are_parts(below):
        joined = Tree([], [], [])
        for root, tree in sorted(below):
            prefix = os.path.basename(root)
            for whole, part in zip(joined, tree, strict=True):
                whole += [f"{prefix}/{name}" for name in part]
            joined.empty_folders.extend([] if tree.files else [prefix])
        below = [(parents.pop(), joined)]
    if files := [paths.absolute(path) for path in found if not are_folders[path]]:
        root = paths.common_folder(map(os.path.dirname, files))
        below.append((root[:-1], Tree([file.removeprefix(root) for file in files], [], [])))
    return below


def _are_parts(siblings: list[tuple[str, Tree]]) -> bool:
    """Whether sibling folders, as `photos/*/` gives them, are the classes or the splits."""
    if all(is_split_name(os.path.basename(root)) for root, _ in siblings):
        return True
    return not any("/" in name for _, tree in siblings for name in tree.files)
