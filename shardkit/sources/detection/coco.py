"""COCO annotations: images with boxes and labels, and on request masks and keypoints."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.core.fields import Array
from shardkit.core.origins import recorded
from shardkit.core.schema import Schema
from shardkit.pixels import codec
from shardkit.pixels.preparing import Encoding, Preparation
from shardkit.sources.detection import coco_masks
from shardkit.sources.detection.annotated_images import OBJECTS, AnnotatedImages
from shardkit.sources.detection.coco_file import CocoFile
from shardkit.sources.detection.frame import Frame
from shardkit.sources.detection.objects import Annotated, Located, Split
from shardkit.sources.images.files import AnnotatedOn
from shardkit.sources.images.listing import Listing, find_images
from shardkit.sources.labelling.matching import ImageNames
from shardkit.storage import paths, trees
from shardkit.storage.paths import Location

_LARGEST_ID = 100_000


class Coco(AnnotatedImages):
    """The images of COCO annotation files, also those with no objects.

    Samples have `image`, and for each object a row of `boxes` (left, top, right and bottom, in
    the stored image's pixels), `labels` and `crowd`. `attrs["classes"][label]` is a class's name.
    Several annotation files become `splits`.

    Args:
        inputs: Annotation files, or folders that hold them. Other folders hold the images.
        images: Folders with the images; by default they are looked for near each file.
        contiguous: Number the categories from 0, in place of their own ids.
        clip_boxes: Cut boxes that reach outside their image.
        masks: Add `masks`, (object, y, x) uint8. It needs the extra "coco".
        keypoints: Add `keypoints`, (object, point, 3) with x, y and visibility.
            `attrs["keypoint_names"]` has the points' names by the name of their class.
        annotated_on, max_side, encoding, quality, decode_all, restart_markers: See `ImageFolder`.
    """

    @recorded
    def __init__(
        self,
        inputs: paths.Inputs,
        *,
        images: paths.Inputs | None = None,
        contiguous: bool = False,
        clip_boxes: bool = False,
        masks: bool = False,
        keypoints: bool = False,
        annotated_on: AnnotatedOn = "file",
        max_side: int | None = None,
        encoding: Encoding = "auto",
        quality: int = 95,
        decode_all: bool = False,
        restart_markers: bool | None = None,
    ) -> None:
        preparation = Preparation(max_side, encoding, quality, decode_all, restart_markers)
        super().__init__(preparation, annotated_on, clip_boxes)
        if masks:
            coco_masks.require_library()
            field = Array("uint8", (None, None, None), (OBJECTS, "y", "x"))
            self.schema = Schema(self.schema, masks=field)
        kind = "person_keypoints" if keypoints else "instances"
        paths_found, folders = _find_annotations(inputs, kind)
        files = [CocoFile.read(path, masks, keypoints) for path in paths_found]
        self._number_classes(files, contiguous)
        if keypoints:
            self._name_keypoints(files)
        splits = {
            name: _split(file, find_images(images or folders or _folder_near(file.path, kind)))
            for name, file in zip(_split_names(paths_found, kind), files, strict=True)
        }
        self._take(splits, notes=[])

    def _number_classes(self, files: Sequence[CocoFile], contiguous: bool) -> None:
        categories = _common_categories(files)
        self._ids = np.array(sorted(categories)) if contiguous else None
        if not contiguous and max(categories, default=0) > _LARGEST_ID:
            raise UsageError(
                f"{files[0].path} has category ids up to {max(categories):,}; pass --contiguous"
            )
        ids = sorted(categories) if contiguous else range(max(categories, default=-1) + 1)
        self.attrs = {"classes": [categories.get(id, "") for id in ids]}
        if contiguous:
            self.attrs |= {"category_ids": list(ids)}

    def _name_keypoints(self, files: Sequence[CocoFile]) -> None:
        first = files[0]
        for file in files:
            if not file.point_names:
                raise DataError(
                    f"no category in {file.path} names any keypoints; give a file such as "
                    "person_keypoints_val2017.json, or leave out --keypoints"
                )
            if file.point_names != first.point_names:
                raise DataError(
                    f"{first.path} and {file.path} name other keypoints; convert them separately"
                )
        by_class = {first.categories[id]: names for id, names in first.point_names.items()}
        self.attrs = {**self.attrs, "keypoint_names": by_class}
        most = max(map(len, first.point_names.values()))
        field = Array("float32", (None, most, 3), (OBJECTS, "point", "xyv"))
        self.schema = Schema(self.schema, keypoints=field)

    @override
    def _labels(self, entry: Annotated) -> NDArray[np.int64]:
        if self._ids is None:
            return entry.category_ids
        return np.searchsorted(self._ids, entry.category_ids)

    @override
    def _drawn(self, name: str, entry: Annotated, frame: Frame) -> NDArray[Any]:
        if name == "keypoints" and entry.keypoints is not None:
            return frame.keypoints(entry.keypoints).astype(np.float32)
        if name == "masks" and entry.segmentations is not None:
            masks = np.empty((len(entry.objects), *codec.size_of(frame.picture.stored)), np.uint8)
            for mask, segmentation in zip(masks, json.loads(entry.segmentations), strict=True):
                mask[:] = frame.plane(coco_masks.draw(segmentation, *frame.size))
            return masks
        return super()._drawn(name, entry, frame)


def _split(file: CocoFile, listing: Listing) -> Split:
    """The images that one annotation file lists, in the file's order."""
    images = ImageNames(listing.names)
    found: dict[int, Located] = {}
    for entry in file.images:
        fitting = images.find(entry.file_name)
        if len(fitting) == 1 and fitting[0] not in found:
            found[fitting[0]] = Located(listing.files[fitting[0]], entry)
        else:
            cause = "fits two images, or comes twice" if fitting else "is not among the images"
            file.faults.append(f"{file.path}: {entry.file_name} {cause}; check --images")
    # An image with a bad annotation has an entry, and is among the faults.
    listed = set(found).union(*map(images.find, file.unusable))
    unlisted = [name for number, name in enumerate(listing.names) if number not in listed]
    if unlisted:
        count = plural(len(unlisted), "image")
        file.notes.append(
            f"Left out {count} with no entry in {file.path.name}, such as {unlisted[0]}"
        )
    return Split(list(found.values()), file.faults, file.notes)


def _find_annotations(inputs: paths.Inputs, kind: str) -> tuple[list[Location], list[Location]]:
    """The annotation files, and the folders with none. Files named for `kind` are preferred."""
    files, folders = [], []
    for path in map(paths.as_folder, paths.expand(inputs)):
        if not path.is_dir():
            files.append(path)
            continue
        names = [name for name in trees.walk(path) if name.lower().endswith(".json")]
        names = [name for name in names if kind in name] or names
        if names:
            files += [path / name for name in names]
        else:
            folders.append(path)
    if not files:
        raise UsageError(f"{folders[0]} holds no .json file; give the annotation file too")
    return files, folders


def _split_names(files: Sequence[Location], kind: str) -> list[str]:
    """A distinct name for each file: from its own name, or else from its folder's."""
    stems = [file.name.partition(".")[0].removeprefix(f"{kind}_") for file in files]
    if len(set(stems)) == len(files):
        return stems
    folders = [file.absolute().parent.name for file in files]
    if len(set(folders)) == len(files):
        return folders
    raise UsageError(f"{files[0]} and the others give no distinct split names; rename them")


def _folder_near(file: Location, kind: str) -> Location:
    """The folder with a file's images, in the layouts of COCO itself, CVAT and Roboflow."""
    here = file.absolute().parent
    (split,) = _split_names([file], kind)
    roots = [here, here.parent] if here.name.lower() == "annotations" else [here]
    for name in (split, f"images/{split}", "images"):
        for root in roots:
            if (root / name).is_dir():
                return root / name
    return roots[-1]


def _common_categories(files: Sequence[CocoFile]) -> dict[int, str]:
    """The names of all the files' categories by id. Raises if two files disagree on one."""
    categories: dict[int, str] = {}
    for file in files:
        for id, name in file.categories.items():
            if categories.setdefault(id, name) != name:
                raise DataError(
                    f"category {id} is {name!r} in {file.path}, and {categories[id]!r} in an "
                    "earlier file; number them alike"
                )
    return categories
