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
    """The images that were found, and the names of what was passed over."""

    files: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """Each file's path below its input."""
    empty_folders: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)

    def notes(self) -> Iterator[str]:
        """A note on the other files, and one on the hidden items, if there are any."""
        for noun, names in (("other file", self.others), ("hidden item", self.hidden)):
            if names:
                yield f"Passed over {plural(len(names), noun)}, such as {min(names)}"

    def admits_unnamed(self, root: str, name: str) -> bool:
        """Whether a file not named like an image is one. If not, it is listed as passed over."""
        if _SYSTEM_FILES.search(name):
            self.hidden.append(name)
            return False
        is_image = _starts_like_image(f"{root}/{name}")
        if not is_image:
            self.others.append(name)
        return is_image

    def keep(self, places: list[int]) -> None:
        """Keep only the images at these places, in this order."""
        self.files = [self.files[place] for place in places]
        self.names = [self.names[place] for place in places]


def find_images(inputs: paths.Inputs) -> Listing:
    """List the images in some folders and files. Raises if there are none.

    A file that is named like an image counts as one, so that a damaged one is reported.
    """
    listing = Listing()
    for root, tree in _trees(paths.expand(inputs)):
        listing.hidden += tree.hidden
        listing.empty_folders += tree.empty_folders
        images = [
            name
            for name in tree.files
            if _is_image_name(name) or listing.admits_unnamed(root, name)
        ]
        files = [f"{root}/{name}" for name in images]
        if paths.is_remote(root):  # A signature in a URL must not reach the keys.
            images = [paths.without_query(file).removeprefix(f"{root}/") for file in files]
        listing.names += images
        listing.files += files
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


def _is_image_name(name: str) -> bool:
    # Synology's servers keep thumbnails in folders called @eaDir.
    return name.lower().endswith(IMAGE_SUFFIXES) and "@eaDir/" not in name


def _starts_like_image(path: str) -> bool:
    if not paths.locate(path).is_file():
        return False
    return codec.starts_like_image(open_file(path).head(codec.SIGNATURE_BYTES))


def _trees(found: list[paths.Location]) -> list[tuple[str, Tree]]:
    """Absolute roots, each with what lies below it. Files named directly share one root."""
    is_folder = dict(zip(found, paths.for_each(lambda path: path.is_dir(), found), strict=True))
    below = [(paths.absolute(path), trees.tree(path)) for path in found if is_folder[path]]
    parents = {os.path.dirname(root) for root, _ in below}
    if len(below) > 1 and len(parents) == 1 and _are_parts(below):
        below = [(parents.pop(), _joined(below))]
    files = [paths.absolute(path) for path in found if not is_folder[path]]
    if files:
        folder = paths.common_folder(os.path.dirname(paths.without_query(file)) for file in files)
        names = [file.removeprefix(folder) for file in files]
        below.append((folder.removesuffix("/"), Tree(names, [], [])))
    return below


def _joined(siblings: list[tuple[str, Tree]]) -> Tree:
    """The tree that the parent of some folders would have, if it held only them."""
    joined = Tree([], [], [])
    for root, tree in sorted(siblings):
        folder = os.path.basename(root)
        joined.files.extend(f"{folder}/{name}" for name in tree.files)
        joined.hidden.extend(f"{folder}/{name}" for name in tree.hidden)
        joined.empty_folders.extend(f"{folder}/{name}" for name in tree.empty_folders)
        if not tree.files:
            joined.empty_folders.append(folder)
    return joined


def _are_parts(siblings: list[tuple[str, Tree]]) -> bool:
    """Whether sibling folders, as `photos/*/` gives them, are the classes or the splits."""
    if all(is_split_name(os.path.basename(root)) for root, _ in siblings):
        return True
    return not any("/" in name for _, tree in siblings for name in tree.files)
