"""Pascal VOC datasets: an XML file for each image."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.core.fields import Array
from shardkit.core.origins import recorded
from shardkit.core.schema import Schema
from shardkit.pixels.orientation import swaps_axes
from shardkit.pixels.preparing import Encoding, Picture, Preparation
from shardkit.sources.detection.annotated_images import OBJECTS, AnnotatedImages, names_from_zero
from shardkit.sources.detection.frame import Floats, Frame
from shardkit.sources.detection.objects import Annotated, Located, Split, as_objects
from shardkit.sources.detection.tree import one_input
from shardkit.sources.detection.voc_file import VocFile
from shardkit.sources.detection.voc_layout import VocLayout
from shardkit.sources.images.files import AnnotatedOn
from shardkit.sources.labelling.class_list import ClassList
from shardkit.sources.labelling.classes import Numbering
from shardkit.storage import paths

WrongSize = Literal["fail", "scale", "ignore"]


class Voc(AnnotatedImages):
    """The annotated images of a Pascal VOC dataset, with the fields of `Coco` and `difficult`.

    The classes are numbered from 0 in sorted order. The lists in ImageSets/Main, or else folders
    such as train/ and val/, give `splits`. The parts of an object are not objects.

    Args:
        inputs: The folder that holds the images and their XML files, such as VOC2012 or VOCdevkit.
        classes: Names in order, a file of them or a converted dataset, which fixes the numbering.
        image_sets: The lists to take as splits, such as ["trainval", "test"].
        first_pixel: The number of an image's first row and column. With 1, as in VOC itself, a
            box from 1 to 10 covers ten pixels, and becomes 0 to 10. With 0, corners are kept.
        wrong_size: What to do where a file states another size than its image has: "fail",
            "scale" the boxes from that size to the image's, or "ignore" the size.
        clip_boxes: Cut boxes that reach outside their image.
        annotated_on, max_side, encoding, quality, decode_all, restart_markers: See `ImageFolder`.
    """

    schema = Schema(AnnotatedImages.schema, difficult=Array("bool", (None,), (OBJECTS,)))

    @recorded
    def __init__(
        self,
        inputs: paths.Inputs,
        *,
        classes: paths.PathLike | Sequence[str] | None = None,
        image_sets: Sequence[str] | None = None,
        first_pixel: int = 1,
        wrong_size: WrongSize = "fail",
        clip_boxes: bool = False,
        annotated_on: AnnotatedOn = "file",
        max_side: int | None = None,
        encoding: Encoding = "auto",
        quality: int = 95,
        decode_all: bool = False,
        restart_markers: bool | None = None,
    ) -> None:
        preparation = Preparation(max_side, encoding, quality, decode_all, restart_markers)
        super().__init__(preparation, annotated_on, clip_boxes)
        if first_pixel not in (0, 1):
            raise UsageError(f"first_pixel is 0 or 1, not {first_pixel!r}")
        if wrong_size not in get_args(WrongSize):
            raise UsageError(f"wrong_size is one of {get_args(WrongSize)}, not {wrong_size!r}")
        self._first_pixel, self._wrong_size = first_pixel, wrong_size
        chosen = [image_sets] if isinstance(image_sets, str) else image_sets
        layout = VocLayout(one_input(inputs), chosen)
        files = {n: each for n, each in layout.annotations.items() if isinstance(each, VocFile)}
        names = {each.name for file in files.values() for each in file.objects}
        if classes is None:
            numbering = Numbering.sorted(names, 0)
        else:
            numbering = Numbering.fixed(names, ClassList.of(classes), 0)
        self.attrs, self._numbers = {"classes": names_from_zero(numbering)}, numbering.numbers

        tree = layout.tree
        with_parts = (name for name, file in files.items() if file.has_parts)
        tree.note("Passed over the parts of objects in {}", "annotation", with_parts)
        if first_pixel:
            from_zero = (name for name, file in files.items() if _has_corner_at_zero(file))
            wording = "Corners count from 1 unless you pass --first-pixel 0, and are 0 in {}"
            tree.note(wording, "annotation", from_zero)
        splits = {split: self._split(layout, each) for split, each in layout.members.items()}
        self._take(splits, tree.notes)

    def _split(self, layout: VocLayout, annotations: Sequence[str]) -> Split:
        results = {name: self._located(layout, name) for name in annotations}
        uses = Counter(each.file for each in results.values() if isinstance(each, Located))
        for name, each in results.items():
            if isinstance(each, Located) and uses[each.file] > 1:
                path = layout.tree.location(name)
                results[name] = f"{path} and another file both describe {each.file}; remove one"
        return Split.of(results.values())

    def _located(self, layout: VocLayout, annotation: str) -> Located | str:
        """An annotation's image with its objects, or what is wrong."""
        content = layout.annotations.get(annotation)
        if not isinstance(content, VocFile):
            return content or f"{layout.tree.root}: {annotation} has no annotation file; add one"
        path, images = layout.tree.location(annotation), layout.images_of(annotation)
        if not images:
            return f"{path} has no image of its name; add it"
        if len(images) > 1:
            return f"{path} fits both {images[0]} and {images[1]}; remove one"
        boxes = np.reshape([each.corners for each in content.objects], (-1, 4))
        boxes[:, :2] -= self._first_pixel
        objects = as_objects(boxes.tolist(), [self._numbers[each.name] for each in content.objects])
        difficult = np.array([each.is_difficult for each in content.objects], bool)
        entry = Annotated(images[0], content.size, objects, difficult=difficult)
        return Located(layout.tree.images[images[0]], entry)

    @override
    def _frame(self, entry: Annotated, picture: Picture) -> Frame:
        if not entry.size or entry.size in (picture.size_in_file, picture.upright_size):
            return super()._frame(entry, picture)
        (stated_height, stated_width), (height, width) = entry.size, picture.upright_size
        if self._wrong_size == "fail":
            raise DataError(
                f"its annotation is for {stated_width}x{stated_height} pixels, and the image has "
                f"{width}x{height}; pass --wrong-size scale if the image was resized since, or "
                "--wrong-size ignore if the boxes are in its present pixels"
            )
        shapes = (stated_width - stated_height) * (width - height)
        if self._wrong_size == "scale" and swaps_axes(picture.orientation) and shapes:
            return Frame(picture, is_on_file=shapes < 0)  # One is wide, and the other tall.
        return Frame.fitting(picture, None, self._annotated_on)

    @override
    def _corners(self, entry: Annotated, frame: Frame) -> Floats:
        if self._wrong_size == "scale" and entry.size:
            return entry.corners * np.divide(frame.size, entry.size, dtype=np.float64)[::-1]
        return entry.corners


def _has_corner_at_zero(file: VocFile) -> bool:
    return any(0 in each.corners[:2] for each in file.objects)
