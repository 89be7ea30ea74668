"""Listing what lies below a folder, on a disk, in a store or in an archive."""

import os
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from shardkit.storage.archives.members import Member
from shardkit.storage.paths import MANIFEST_NAME, STAGING_NAME, Location, as_folder, locate
from shardkit.storage.urls import Url, at_once

_HIDDEN = re.compile(r"\.|__MACOSX\Z")
_SHARD = re.compile(r"shard-\d{6,}\.\w+")


def is_hidden(name: str) -> bool:
    """Whether a name starts with a dot, or is the folder that macOS adds to archives."""
    return bool(_HIDDEN.match(name))


class Tree(NamedTuple):
    """Sorted relative paths of what lies below a folder."""

    files: list[str]
    hidden: list[str]
    empty_folders: list[str]


def walk(folder: Location, leaves: Collection[str] = (), outputs: bool = False) -> list[str]:
    """The sorted relative paths of the files below a folder. See `tree` for the options."""
    return tree(folder, leaves, outputs).files


def tree(folder: Location, leaves: Collection[str] = (), outputs: bool = False) -> Tree:
    """What lies below a folder. Symbolic links are followed, except back into a folder above.

    A folder that holds one of `leaves` is listed like a file. One that `convert` wrote is left out
    unless `outputs` is set, so that a conversion into its input's folder can run again.
    """
    found = Tree([], [], [])
    folder = as_folder(locate(folder))
    if isinstance(folder, Url):
        entries_of = _remote_entries(folder, leaves)
    else:
        entries_of = _local_entries(folder)

    def visit(prefix: str, above: frozenset[str]) -> bool:
        """List one folder and all below it. Returns whether it has anything in it."""
        identity, entries = entries_of(prefix)
        if any(_lies_within(each, identity) for each in above):  # A link that leads back up.
            return False
        if prefix and any(leaf in entries for leaf in leaves):
            found.files.append(prefix[:-1])
            return True
        if prefix and not outputs and _is_output(entries):
            return True
        hidden = set(filter(_HIDDEN.match, entries))
        found.hidden.extend(prefix + name for name in hidden)
        shown = [name for name in entries if name not in hidden]
        files = [prefix + name for name in shown if not entries[name]]
        found.files.extend(files)
        is_used = bool(files)
        for subfolder in (name for name in shown if entries[name]):
            is_used |= visit(f"{prefix}{subfolder}/", above | {identity})
        if prefix and not is_used:
            found.empty_folders.append(prefix[:-1])
        return is_used

    visit("", frozenset())
    return Tree(*map(sorted, found))


def _lies_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _is_output(names: Collection[str]) -> bool:
    return STAGING_NAME in names or (MANIFEST_NAME in names and any(map(_SHARD.fullmatch, names)))


_Entries = Callable[[str], tuple[str, dict[str, bool]]]
"""From a relative path: what identifies that folder, and whether each entry is a folder."""


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # `is_dir` needs no system call, but raises for a link that leads to itself.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _local_entries(root: os.PathLike[str]) -> _Entries:
    def entries(prefix: str) -> tuple[str, dict[str, bool]]:
        path = os.path.join(root, prefix)
        with os.scandir(path) as found:
            kinds = {entry.name: _is_folder(entry) for entry in found}
        return os.path.realpath(path), kinds

    return entries


def _remote_entries(root: Url, leaves: Collection[str]) -> _Entries:
    def level_by_level(prefix: str) -> tuple[str, dict[str, bool]]:
        if not prefix:  # The root is never a leaf.
            return ".", _one_level(root, ())
        return prefix, _one_level(root / prefix, leaves)

    # A leaf may hold millions of chunks, so in a store it is not listed to the bottom.
    if leaves and not isinstance(root, Member):
        return level_by_level
    folders: dict[str, dict[str, bool]] = {"": {}}
    for path in root.names_below():
        name = path.rpartition("/")[2]
        prefix = path.removesuffix(name)
        if prefix not in folders:
            _add_folder(folders, prefix)
        if name:  # An archive lists its folders too.
            folders[prefix].setdefault(name, False)
    return lambda prefix: (prefix or ".", folders[prefix])


def _add_folder(folders: dict[str, dict[str, bool]], path: str) -> None:
    """Enter a folder, whose path ends with a slash, and those above it."""
    prefix = ""
    for part in path.split("/")[:-1]:
        folders[prefix][part] = True
        prefix = f"{prefix}{part}/"
        folders.setdefault(prefix, {})


def _one_level(folder: Url, leaves: Collection[str]) -> dict[str, bool]:
    children = list(folder.iterdir())
    names = [child.name for child in children]
    if any(name in leaves for name in names):
        return dict.fromkeys(leaves, False)
    return dict(zip(names, at_once(Url.is_dir, children), strict=True))
