"""COCO detection data: images with boxes and labels."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.fields import BOX_DIMS, Array, Image
from shardkit.core.origins import recorded
from shardkit.core.schema import Columns, Schema, scatter
from shardkit.core.source import Source
from shardkit.pixels import codec
from shardkit.pixels.preparing import TURNS, Encoding, Picture, Pictures, Preparation
from shardkit.sources.images.coco_file import Annotated, CocoFile
from shardkit.sources.images.files import AnnotatedOn, ImageFiles, is_on_file_pixels
from shardkit.sources.images.listing import Listing, find_images
from shardkit.sources.images.matching import ImageNames
from shardkit.storage import paths, trees
from shardkit.storage.naming import keys_for
from shardkit.storage.paths import Location

_LARGEST_ID = 100_000
_BOX, _CATEGORY, _CROWD = slice(4), 4, 5
_OVERHANG = 0.011  # Boxes are rounded to hundredths of a pixel.


class Coco(ImageFiles):
    """The images of COCO annotation files, also those with no objects.

    Samples have `image`, and for each object a row of `boxes` (left, top, right and bottom, in
    the stored image's pixels), `labels` and `crowd`. `attrs["classes"][label]` is a class's name.
    Several annotation files become `splits`.

    Args:
        inputs: Annotation files, or folders that hold them. Other folders hold the images.
        images: Folders with the images; by default they are looked for near each file.
        contiguous: Number the categories from 0, in place of their own ids.
        clip_boxes: Cut boxes that reach outside their image.
        annotated_on, max_side, encoding, quality, decode_all, restart_markers: See `ImageFolder`.
    """

    schema = Schema(
        image=Image(),
        boxes=Array("float32", (None, 4), BOX_DIMS),
        labels=Array("int64", (None,), BOX_DIMS[:1]),
        crowd=Array("bool", (None,), BOX_DIMS[:1]),
    )
    _following = ("boxes",)

    @recorded
    def __init__(
        self,
        inputs: paths.Inputs,
        *,
        images: paths.Inputs | None = None,
        contiguous: bool = False,
        clip_boxes: bool = False,
        annotated_on: AnnotatedOn = "file",
        max_side: int | None = None,
        encoding: Encoding = "auto",
        quality: int = 95,
        decode_all: bool = False,
        restart_markers: bool | None = None,
    ) -> None:
        super().__init__(
            Preparation(max_side, encoding, quality, decode_all, restart_markers), annotated_on
        )
        paths_found, folders = _find_annotations(inputs)
        files = list(map(CocoFile.read, paths_found))
        categories = _common_categories(files)
        self._ids = np.array(sorted(categories)) if contiguous else None
        if not contiguous and max(categories, default=0) > _LARGEST_ID:
            raise UsageError(
                f"{files[0].path} has category ids up to {max(categories):,}; pass --contiguous"
            )
        ids = sorted(categories) if contiguous else range(max(categories, default=-1) + 1)
        self.attrs = {"classes": [categories.get(id, "") for id in ids]}
        self.attrs |= {"category_ids": list(ids)} if contiguous else {}
        self._clip = clip_boxes
        self.files, self._keys, self._entries = [], [], list[Annotated]()
        self._parts: dict[str, Source] = {}
        notes, faults = list[str](), list[str]()
        for name, file in zip(_split_names(paths_found), files, strict=True):
            part = self._part(file, find_images(images or folders or _folder_near(file.path)))
            self._parts[name] = part
            self.files, self._keys = self.files + part.files, self._keys + part._keys
            self._entries = self._entries + part._entries
            notes, faults = [*notes, *part.notes], [*faults, *part.faults]
        self.notes, self.faults = notes, faults

    def _part(self, file: CocoFile, listing: Listing) -> "Coco":
        names, found = ImageNames(listing.names), dict[int, Annotated]()
        for entry in file.images:
            fitting = names.find(entry.file_name)
            if len(fitting) == 1 and fitting[0] not in found:
                found[fitting[0]] = entry
                continue
            cause = "is not among the images" if not fitting else "fits two images, or comes twice"
            file.faults.append(f"{file.path}: {entry.file_name} {cause}; check --images")
        if not found:
            raise DataError(file.faults[0])
        if unlisted := [name for n, name in enumerate(listing.names) if n not in found]:
            count = plural(len(unlisted), "image")
            file.notes.append(
                f"Left out {count} with no entry in {file.path.name}, such as {unlisted[0]}"
            )
        if outside := [entry.file_name for entry in found.values() if _reaches_outside(entry)]:
            what = "They were cut" if self._clip else "--clip-boxes cuts them"
            count = plural(len(outside), "image")
            file.notes.append(f"Boxes reach outside {count}, such as {outside[0]}. {what}")
        part = copy.copy(self)
        listing.keep(list(found))
        part.files, part._keys = listing.files, keys_for([_relative(e) for e in found.values()])
        part._entries, part._parts = list(found.values()), {}
        part.notes, part.faults = file.notes, file.faults
        return part

    @property
    @recorded
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        return self._parts if len(self._parts) > 1 else {}

    def annotation_state(self, indices: Indices) -> object:
        return [
            (self._entries[n].size, self._entries[n].objects.tolist()) for n in indices.tolist()
        ]

    def annotate(
        self, indices: Indices, pictures: Pictures, columns: Columns, slots: Indices
    ) -> None:
        entries = [self._entries[index] for index in indices.tolist()]
        if "boxes" in columns:
            scatter(columns["boxes"], slots, list(map(self._boxes, entries, pictures)))
        if "labels" in columns:
            labels = [entry.objects[:, _CATEGORY].astype(np.int64) for entry in entries]
            if self._ids is not None:
                labels = [np.searchsorted(self._ids, each) for each in labels]
            scatter(columns["labels"], slots, labels)
        if "crowd" in columns:
            scatter(columns["crowd"], slots, [entry.objects[:, _CROWD] != 0 for entry in entries])

    def _boxes(self, entry: Annotated, picture: Picture) -> NDArray[np.float32]:
        corners = entry.objects[:, _BOX].reshape(-1, 2, 2).cumsum(1)  # (object, corner, x and y)
        extent = np.array(picture.upright_size[::-1])
        try:
            is_turned = self._annotated_on == "file"
            if entry.size:
                is_turned = is_on_file_pixels(picture, entry.size, self._annotated_on)
        except DataError as error:
            raise DataError(f"its annotation: {error}") from None
        if is_turned:
            swaps, *flips = TURNS[picture.orientation]
            corners = corners[..., ::-1] if swaps else corners
            corners = np.sort(np.where(flips[::-1], extent - corners, corners), 1)
        inside = corners.clip(0, extent)
        corners = np.where(self._clip | (np.abs(inside - corners) < _OVERHANG), inside, corners)
        boxes: NDArray[Any] = corners * (codec.size_of(picture.stored)[::-1] / extent)
        return boxes.reshape(-1, 4).astype(np.float32)


def _relative(entry: Annotated) -> str:
    return entry.file_name.replace("\\", "/").removeprefix("./")


def _reaches_outside(entry: Annotated) -> bool:
    corners = entry.objects[:, _BOX].reshape(-1, 2, 2).cumsum(1)
    limit = entry.size[::-1] if entry.size else np.inf
    return bool(((corners < -_OVERHANG) | (corners > np.add(limit, _OVERHANG))).any())


def _find_annotations(inputs: paths.Inputs) -> tuple[list[Location], list[Location]]:
    """The annotation files, and the folders that hold none."""
    files, folders = [], []
    for path in paths.expand(inputs):
        if not path.is_dir():
            files.append(path)
            continue
        names = [name for name in trees.walk(path) if name.lower().endswith(".json")]
        names = [name for name in names if "instances" in name] or names
        files += [path / name for name in names]
        folders += [] if names else [path]
    if not files:
        raise UsageError(f"{folders[0]} holds no .json file; give the annotation file too")
    return files, folders


def _split_names(files: Sequence[Location]) -> list[str]:
    stems = [file.name.partition(".")[0].removeprefix("instances_") for file in files]
    names = stems if len(set(stems)) == len(files) else [f.absolute().parent.name for f in files]
    if len(set(names)) < len(files):
        raise UsageError(f"{files[0]} and the others give no distinct split names; rename them")
    return names


def _folder_near(file: Location) -> Location:
    """Where COCO itself, CVAT and Roboflow put the images."""
    here, (split,) = file.absolute().parent, _split_names([file])
    roots = [here, here.parent] if here.name.lower() == "annotations" else [here]
    near = (root / name for name in (split, f"images/{split}", "images") for root in roots)
    return next((folder for folder in near if folder.is_dir()), roots[-1])


def _common_categories(files: Sequence[CocoFile]) -> dict[int, str]:
    categories: dict[int, str] = {}
    for file in files:
        for id, name in file.categories.items():
            if categories.setdefault(id, name) != name:
                raise DataError(
                    f"category {id} is {name!r} in {file.path}, and {categories[id]!r} in an "
                    "earlier file; number them alike"
                )
    return categories
