"""Folders of images, with a subfolder for each class."""

import os
from collections import Counter
from pathlib import Path

import numpy as np

from shardkit.errors import DataError
from shardkit.fields import Field, Image, Scalar
from shardkit.pixels import codec
from shardkit.randomness import Indices
from shardkit.schema import KEY, Columns, Schema, scatter
from shardkit.source import ColumnSource, digest
from shardkit.storage import paths
from shardkit.storage.reading import read_file
from shardkit.units import plural

__all__ = ["ImageFolder"]

_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "avif bmp gif jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp".split()  # noqa: SIM905
)
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


class ImageFolder(ColumnSource):
    """The images below one or more folders.

    Samples have `image` (H, W, 3) uint8, upright RGB, and `label`, the place of the image's
    first-level subfolder in `attrs["classes"]`, which is sorted. Images that are in no subfolder
    have no `label`. `__key__` is the relative path without its suffix, which is kept where two
    keys would collide.

    Args:
        inputs: Folders, files, globs or brace patterns. Files that are named directly count as
            lying in the deepest folder that holds them all. Sibling folders without subfolders
            are the classes.
    """

    shuffle_on_write = True  # Class-sorted shards defeat the buffer shuffles of other readers.

    def __init__(self, inputs: paths.Inputs) -> None:
        where = ", ".join(paths.listed(inputs)[:3])
        self.files: list[str] = []
        relative: list[str] = []
        others: list[str] = []
        found = paths.expand(inputs)
        for root, names in _listings(found):
            images = [name for name in names if name.lower().endswith(_SUFFIXES)]
            self.files += [f"{root}/{name}" for name in images]
            relative += images
            others += sorted(set(names).difference(images)) if len(images) < len(names) else []
        if not relative:
            raise DataError(f"{where}: no images found; looked for {', '.join(_SUFFIXES)}")
        if others:
            self.notes = [f"Passed over {plural(len(others), 'other file')}, such as {others[0]}"]

        self._keys = _keys(relative)
        fields: dict[str, Field] = {"image": Image()}
        folders = [name[: name.find("/") + 1] for name in relative]
        if any(folders):
            # A class with no images keeps its number, as it has one in the other splits.
            empty = _empty_classes(found, set(folders))
            classes = sorted(_classes(where, folders, self.files) | empty)
            self.notes = [*self.notes, *(f"Class {name} has no images" for name in sorted(empty))]
            numbers = {f"{name}/": number for number, name in enumerate(classes)}
            self.labels = np.array([numbers[folder] for folder in folders])
            self.attrs = {"classes": classes}
            fields["label"] = Scalar("int64")
        self.schema = Schema(fields)

    def __len__(self) -> int:
        return len(self.files)

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        chosen = indices.tolist()
        if KEY in columns:
            scatter(columns[KEY], slots, [self._keys[index] for index in chosen])
        if "label" in columns:
            columns["label"][slots] = self.labels[indices]
        if "image" in columns:
            images = [codec.settle(read_file(self.files[index])) for index in chosen]
            scatter(columns["image"], slots, images)

    def describe_sample(self, index: int) -> str:
        return self.files[index]

    def fingerprint(self) -> str:
        return digest(self._keys)


def _listings(found: list[Path]) -> list[tuple[str, list[str]]]:
    """Absolute roots, each with the relative paths of its files."""
    listings = [(os.path.abspath(path), paths.walk(path)) for path in found if path.is_dir()]
    parents = {os.path.dirname(root) for root, _ in listings}
    if (
        len(listings) > 1
        and len(parents) == 1
        and not any("/" in n for _, names in listings for n in names)
    ):
        # Sibling folders with no subfolders, as `photos/*/` gives, are the classes.
        inside = [f"{os.path.basename(root)}/{name}" for root, names in listings for name in names]
        listings = [(parents.pop(), sorted(inside))]
    if files := [os.path.abspath(path) for path in found if not path.is_dir()]:
        root = os.path.commonpath([os.path.dirname(file) for file in files])
        listings.append((root, [os.path.relpath(file, root) for file in files]))
    return listings


def _empty_classes(found: list[Path], filled: set[str]) -> set[str]:
    given = [path for path in found if path.is_dir()]
    are_classes = len(given) > 1 and any(f"{path.name}/" in filled for path in given)
    folders = given if are_classes else [each for path in given for each in path.iterdir()]
    return {
        folder.name
        for folder in folders
        if f"{folder.name}/" not in filled
        and folder.is_dir()
        and not paths.is_hidden(folder.name)
        and not paths.walk(folder)
    }


def _keys(relative: list[str]) -> list[str]:
    keys = [name.rpartition(".")[0] for name in relative]
    if len(set(keys)) == len(keys):
        return keys
    # A kept suffix can collide in turn: a.jpg and a.png, beside a.jpg.png.
    uses = Counter([*keys, *relative])
    keys = [key if uses[key] == 1 else name for key, name in zip(keys, relative, strict=True)]
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise DataError(
            f"{repeated[0]} is in more than one of the input folders, so its key would repeat; "
            "rename one, or convert the folders separately"
        )
    return keys


def _classes(where: str, folders: list[str], files: list[str]) -> set[str]:
    if not all(folders):
        raise DataError(
            f"{files[folders.index('')]} lies beside the class folders, so it has no label; "
            "move it into one, or out of the input"
        )
    classes = {folder[:-1] for folder in set(folders)}
    if {name.lower() for name in classes} <= _SPLIT_NAMES:
        raise DataError(
            f"{where} holds splits ({', '.join(sorted(classes))}), not classes; "
            f"convert each by itself, starting with its folder {min(classes)}/"
        )
    return classes
