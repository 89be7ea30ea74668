"""COCO detection data: images with boxes and labels."""

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.adapting import obeying_subclass
from shardkit.core.fields import BOX_DIMS, Array, Image
from shardkit.core.origins import recorded
from shardkit.core.schema import Columns, Schema, scatter
from shardkit.core.source import Source
from shardkit.pixels import codec
from shardkit.pixels.preparing import TURNS, Encoding, Picture, Pictures, Preparation
from shardkit.sources.detection.coco_file import Annotated, CocoFile
from shardkit.sources.images.files import AnnotatedOn, ImageFiles, is_on_file_pixels
from shardkit.sources.images.listing import Listing, find_images
from shardkit.sources.labelling.matching import ImageNames
from shardkit.storage import paths, trees
from shardkit.storage.naming import keys_for
from shardkit.storage.paths import Location

_LARGEST_ID = 100_000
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
        if contiguous:
            self.attrs |= {"category_ids": list(ids)}
        self._clip = clip_boxes
        self.files, self._keys = [], []
        self._entries: list[Annotated] = []
        self._parts: dict[str, Source] = {}
        notes: list[str] = []
        faults: list[str] = []
        for name, file in zip(_split_names(paths_found), files, strict=True):
            part = self._part(file, find_images(images or folders or _folder_near(file.path)))
            self._parts[name] = part
            self.files += part.files
            self._keys += part._keys
            self._entries += part._entries
            notes += part.notes
            faults += part.faults
        self.notes, self.faults = notes, faults

    def _part(self, file: CocoFile, listing: Listing) -> "Coco":
        """A source of the images that one annotation file lists, in the file's order."""
        found = _match_images(file, listing.names)
        entries = list(found.values())
        outside = [entry.file_name for entry in entries if _reaches_outside(entry)]
        if outside:
            what = "They were cut" if self._clip else "--clip-boxes cuts them"
            count = plural(len(outside), "image")
            file.notes.append(f"Boxes reach outside {count}, such as {outside[0]}. {what}")
        part = copy.copy(self)
        listing.keep(list(found))
        part.files, part._keys = listing.files, keys_for(list(map(_relative, entries)))
        part._entries, part._parts = entries, {}
        part.notes, part.faults = file.notes, file.faults
        return part

    @property
    @override
    @recorded
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        return obeying_subclass(self, self._parts if len(self._parts) > 1 else {})

    @override
    def annotation_state(self, indices: Indices) -> object:
        entries = [self._entries[index] for index in indices.tolist()]
        return [(entry.size, entry.objects.tolist()) for entry in entries]

    @override
    def annotate(
        self, indices: Indices, pictures: Pictures, columns: Columns, slots: Indices
    ) -> None:
        entries = [self._entries[index] for index in indices.tolist()]
        if "boxes" in columns:
            scatter(columns["boxes"], slots, list(map(self._boxes, entries, pictures)))
        if "labels" in columns:
            labels = [entry.category_ids for entry in entries]
            if self._ids is not None:
                labels = [np.searchsorted(self._ids, each) for each in labels]
            scatter(columns["labels"], slots, labels)
        if "crowd" in columns:
            scatter(columns["crowd"], slots, [entry.is_crowd for entry in entries])

    def _boxes(self, entry: Annotated, picture: Picture) -> NDArray[np.float32]:
        """An image's boxes, rotated and shrunk as it was."""
        corners = entry.corners
        extent = np.array(picture.upright_size[::-1])  # As x and y, like the corners.
        if self._is_on_file_pixels(entry, picture):
            corners = _upright(corners, picture.orientation, extent)
        clipped = corners.clip(0, extent)
        is_rounding = np.abs(clipped - corners) < _OVERHANG
        corners = clipped if self._clip else np.where(is_rounding, clipped, corners)
        scale = codec.size_of(picture.stored)[::-1] / extent
        boxes: NDArray[np.float64] = corners * scale
        return boxes.reshape(-1, 4).astype(np.float32)

    def _is_on_file_pixels(self, entry: Annotated, picture: Picture) -> bool:
        if not entry.size:
            return self._annotated_on == "file"
        try:
            return is_on_file_pixels(picture, entry.size, self._annotated_on)
        except DataError as error:
            raise DataError(f"its annotation: {error}") from None


def _match_images(file: CocoFile, names: Sequence[str]) -> dict[int, Annotated]:
    """A file's entries by the number of their image. The rest go into its notes and faults."""
    images = ImageNames(names)
    found: dict[int, Annotated] = {}
    for entry in file.images:
        fitting = images.find(entry.file_name)
        if len(fitting) == 1 and fitting[0] not in found:
            found[fitting[0]] = entry
        else:
            cause = "fits two images, or comes twice" if fitting else "is not among the images"
            file.faults.append(f"{file.path}: {entry.file_name} {cause}; check --images")
    if not found:
        raise DataError(file.faults[0])
    unlisted = [name for number, name in enumerate(names) if number not in found]
    if unlisted:
        count = plural(len(unlisted), "image")
        file.notes.append(
            f"Left out {count} with no entry in {file.path.name}, such as {unlisted[0]}"
        )
    return found


def _upright(
    corners: NDArray[np.float64], orientation: int, extent: Indices
) -> NDArray[np.float64]:
    """Corners on a file's pixels, moved onto the picture as it is when rotated by EXIF."""
    swaps_axes, flips_y, flips_x = TURNS[orientation]
    if swaps_axes:
        corners = corners[..., ::-1]
    flipped = np.where([flips_x, flips_y], extent - corners, corners)
    return np.sort(flipped, axis=1)


def _relative(entry: Annotated) -> str:
    return entry.file_name.replace("\\", "/").removeprefix("./")


def _reaches_outside(entry: Annotated) -> bool:
    corners = entry.corners
    limit = entry.size[::-1] if entry.size else np.inf
    return bool(((corners < -_OVERHANG) | (corners > np.add(limit, _OVERHANG))).any())


def _find_annotations(inputs: paths.Inputs) -> tuple[list[Location], list[Location]]:
    """The annotation files, and the folders that hold none."""
    files, folders = [], []
    for path in map(paths.as_folder, paths.expand(inputs)):
        if not path.is_dir():
            files.append(path)
            continue
        names = [name for name in trees.walk(path) if name.lower().endswith(".json")]
        names = [name for name in names if "instances" in name] or names
        if names:
            files += [path / name for name in names]
        else:
            folders.append(path)
    if not files:
        raise UsageError(f"{folders[0]} holds no .json file; give the annotation file too")
    return files, folders


def _split_names(files: Sequence[Location]) -> list[str]:
    """A distinct name for each file: from its own name, or else from its folder's."""
    stems = [file.name.partition(".")[0].removeprefix("instances_") for file in files]
    if len(set(stems)) == len(files):
        return stems
    folders = [file.absolute().parent.name for file in files]
    if len(set(folders)) == len(files):
        return folders
    raise UsageError(f"{files[0]} and the others give no distinct split names; rename them")


def _folder_near(file: Location) -> Location:
    """The folder with a file's images, in the layouts of COCO itself, CVAT and Roboflow."""
    here = file.absolute().parent
    (split,) = _split_names([file])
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
