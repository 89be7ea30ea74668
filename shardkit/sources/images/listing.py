"""Finding the images among the files below some folders, and in archives."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.pixels import codec
from shardkit.storage import paths, trees
from shardkit.storage.archives import folder_name, is_archive_name
from shardkit.storage.archives.layout import unwrapped
from shardkit.storage.naming import is_split_name
from shardkit.storage.reading import open_file
from shardkit.storage.trees import Tree

IMAGE_SUFFIXES = tuple(f".{extension}" for extension in codec.EXTENSIONS)
_SYSTEM_FILES = re.compile(r"(?:^|/)(?:thumbs\.db|desktop\.ini|@eaDir/.*)$", re.IGNORECASE)
_SHARD_NAME = re.compile(r"-\d{5,}\.tar\Z")


@dataclass
class Listing:
    """The images that were found, and the names of what was passed over."""

    files: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """Each file's path below its input, in which an archive is a folder with no suffix."""
    empty_folders: list[str] = field(default_factory=list)
    others: dict[str, str] = field(default_factory=dict)
    """The files that are not images, from their names to their locations."""
    hidden: list[str] = field(default_factory=list)

    def notes(self) -> Iterator[str]:
        """Notes on the other files, the hidden items and the archives, if there are any."""
        for noun, names in (("other file", self.others), ("hidden item", self.hidden)):
            if names:
                yield f"Passed over {plural(len(names), noun)}, such as {min(names)}"
        archives = list(filter(is_archive_name, self.others))
        if archives:
            yield (
                f"Did not open {plural(len(archives), 'archive')} beside the images, such as "
                f"{min(archives)}; to read archives, give only them as the input"
            )

    def admits_unnamed(self, root: str, name: str) -> bool:
        """Whether a file not named like an image is one. If not, it is listed as passed over."""
        if _SYSTEM_FILES.search(name):
            self.hidden.append(name)
            return False
        (file,) = _files_below(root, [name])
        is_image = _starts_like_image(file)
        if not is_image:
            self.others[name] = file
        return is_image

    def keep(self, places: list[int]) -> None:
        """Keep only the images at these places, in this order."""
        self.files = [self.files[place] for place in places]
        self.names = [self.names[place] for place in places]

    def add(self, other: "Listing", folder: str = "") -> None:
        """Add another listing, whose names are below `folder` if that is given."""
        prefix = f"{folder}/" if folder else ""
        self.files += other.files
        self.names += (prefix + name for name in other.names)
        self.empty_folders += (prefix + name for name in other.empty_folders)
        self.others |= {prefix + name: file for name, file in other.others.items()}
        self.hidden += (prefix + name for name in other.hidden)
        if folder and not (other.files or other.others):
            self.empty_folders.append(folder)


@dataclass
class _Folder:
    """A folder or an archive, with what lies below it."""

    path: str
    """Where it is. For an archive, where its unpacked folder would be."""
    listing: Listing
    is_flat: bool

    @classmethod
    def of(cls, location: paths.Location) -> "_Folder":
        root, tree = paths.absolute(location), trees.tree(location)
        return cls(root, _sorted_out(root, tree), not any("/" in name for name in tree.files))

    @classmethod
    def of_archive(cls, archive: paths.Location) -> "_Folder":
        folder = cls.of(unwrapped(archive))
        folder.path = folder_name(paths.without_query(paths.absolute(archive)))
        _refuse_shard(archive, folder.listing)
        if not folder.listing.files:
            folder.open_archives()
        return folder

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def open_archives(self) -> None:
        """List each archive below this folder as a folder of its own."""
        listing = self.listing
        for name in list(filter(is_archive_name, listing.others)):
            file = listing.others.pop(name)
            inner = _Folder.of_archive(paths.locate(file))
            if not is_split_name(inner.name) and any("/" in each for each in inner.listing.names):
                raise DataError(
                    f"{file} holds folders of images, so the class may be {inner.name} or each of "
                    "those; give the archives themselves as the input to take their folders, or "
                    "unpack them"
                )
            listing.add(inner.listing, folder_name(name))
            self.is_flat = False
        listing.keep(sorted(range(len(listing.names)), key=listing.names.__getitem__))


def find_images(inputs: paths.Inputs) -> Listing:
    """List the images in some folders, archives and files. Raises if there are none.

    A file that is named like an image counts as one, so that a damaged one is reported. Archives
    that merely lie among images are passed over, since they mostly hold the same ones.
    """
    listing = _list(paths.expand(inputs))
    if sys.getfilesystemencoding() == "ascii":  # Keys and labels must not depend on the locale.
        encoded = (name.encode(errors="surrogateescape") for name in listing.names)
        listing.names = [name.decode(errors="surrogateescape") for name in encoded]
    if not listing.files:
        such_as = f", only such files as {min(listing.others)}" if listing.others else ""
        raise DataError(
            f"{', '.join(paths.listed(inputs)[:3])}: no images found{such_as}; "
            "check the path, or see `shardkit convert --help` for other kinds of input"
        )
    return listing


def _list(found: list[paths.Location]) -> Listing:
    is_folder = dict(zip(found, paths.for_each(_is_plain_folder, found), strict=True))
    folders = {path: _Folder.of(path) for path in found if is_folder[path]}
    files = [path for path in found if not is_folder[path]]
    loose = _of_named_files(files)
    archives = [path for path in files if is_archive_name(path.name)]
    if loose.files or any(folder.listing.files for folder in folders.values()):
        archives = _not_stray(archives, found)
    else:
        for folder in folders.values():
            folder.open_archives()
    if archives:
        folders |= {path: _Folder.of_archive(path) for path in archives}
        loose = _of_named_files([path for path in files if path not in folders])
    listing = _joined([folders[path] for path in found if path in folders])
    listing.add(loose)
    return listing


def _is_plain_folder(path: paths.Location) -> bool:
    return not (is_archive_name(path.name) and path.is_file()) and path.is_dir()


def _not_stray(archives: list[paths.Location], found: list[paths.Location]) -> list[paths.Location]:
    """The archives that were meant as inputs, and not just matched by a glob such as `photos/*`.

    Those lie apart from the other inputs, or are further splits.
    """
    if not archives:
        return []
    names = [folder_name(path.name) for path in found]
    if len(set(names)) == len(names) and all(map(is_split_name, names)):
        return archives
    homes = {path.absolute().parent for path in set(found).difference(archives)}
    return [path for path in archives if path.absolute().parent not in homes]


def _refuse_shard(archive: paths.Location, listing: Listing) -> None:
    """A shard's name would be taken for a class, and its own labels would be lost."""
    if _SHARD_NAME.search(archive.name) or any(name.endswith(".cls") for name in listing.others):
        raise DataError(f"{archive} is a WebDataset shard; use `shardkit convert shards`")


def _files_below(root: str, names: Sequence[str]) -> list[str]:
    """The paths of files in a folder. A URL's query stays at the end."""
    address = paths.without_query(root)
    query = root.removeprefix(address)
    return [f"{address}/{name}{query}" for name in names]


def _sorted_out(root: str, tree: Tree) -> Listing:
    """A tree's files, divided into the images and the rest."""
    listing = Listing(empty_folders=tree.empty_folders, hidden=tree.hidden)
    listing.names = [
        name for name in tree.files if _is_image_name(name) or listing.admits_unnamed(root, name)
    ]
    listing.files = _files_below(root, listing.names)
    return listing


def _is_image_name(name: str) -> bool:
    # Synology's servers keep thumbnails in folders called @eaDir.
    return name.lower().endswith(IMAGE_SUFFIXES) and "@eaDir/" not in name


def _starts_like_image(path: str) -> bool:
    if not paths.locate(path).is_file():
        return False
    return codec.starts_like_image(open_file(path).head(codec.SIGNATURE_BYTES))


def _of_named_files(found: list[paths.Location]) -> Listing:
    """Files that were named directly, as lying in the deepest folder that holds them all."""
    files = list(map(paths.absolute, found))
    folder = paths.common_folder(os.path.dirname(paths.without_query(file)) for file in files)
    names = [file.removeprefix(folder) for file in files]
    listing = _sorted_out(folder.removesuffix("/"), Tree(names, [], []))
    # A signature in a URL must not reach the keys.
    listing.names = [paths.without_query(file).removeprefix(folder) for file in listing.files]
    return listing


def _joined(folders: list[_Folder]) -> Listing:
    """The listings in one. Classes or splits are named as in their parent, and others are mixed."""
    joined = Listing()
    if _are_parts(folders):
        for folder in sorted(folders, key=lambda folder: folder.path):
            joined.add(folder.listing, folder.name)
    else:
        for folder in folders:
            joined.add(folder.listing)
    return joined


def _are_parts(folders: list[_Folder]) -> bool:
    """Whether these are siblings, as `photos/*/` gives them, that are the classes or the splits."""
    if len(folders) < 2 or len({os.path.dirname(folder.path) for folder in folders}) > 1:
        return False
    are_splits = all(is_split_name(folder.name) for folder in folders)
    return are_splits or all(folder.is_flat for folder in folders)
