"""YOLO datasets: a text file for each image, with a row for each object."""

from collections.abc import Sequence

import numpy as np

from shardkit.base.errors import DataError, StorageError
from shardkit.core.origins import recorded
from shardkit.pixels.preparing import Encoding, Preparation
from shardkit.sources.detection.annotated_images import AnnotatedImages, names_from_zero
from shardkit.sources.detection.objects import Annotated, Located, Split, as_objects
from shardkit.sources.detection.tree import one_input
from shardkit.sources.detection.yolo_layout import YoloLayout, stated_classes
from shardkit.sources.images.files import AnnotatedOn
from shardkit.sources.labelling.classes import Numbering
from shardkit.storage import paths
from shardkit.storage.text import read_text

_MOST_UNNAMED_CLASSES = 100_000
_UNUSED = -1
_LEEWAY = 0.5  # A box may overhang its image; numbers farther out are not fractions at all.


class Yolo(AnnotatedImages):
    """The images of a YOLO dataset, with the fields that `Coco` gives.

    The folders may be images/train/ and labels/train/, or train/images/ and train/labels/, or the
    label files may lie beside the images. An image with no label file is a background, with no
    objects. A polygon gives the box around it. The YAML file, or else the folders, give `splits`.

    Args:
        inputs: The dataset's folder, or its YAML file.
        classes: Names in order, a file of them or a converted dataset. If they include the
            dataset's own names, they fix the numbering. Otherwise they name the numbers in rows.
        clip_boxes: Cut boxes that reach outside their image.
        annotated_on: Whether boxes lie on the "upright" picture, as YOLO's trainers take them to,
            or on the "file"'s pixels before rotation by EXIF.
        max_side, encoding, quality, decode_all, restart_markers: See `ImageFolder`.
    """

    @recorded
    def __init__(
        self,
        inputs: paths.Inputs,
        *,
        classes: paths.PathLike | Sequence[str] | None = None,
        clip_boxes: bool = False,
        annotated_on: AnnotatedOn = "upright",
        max_side: int | None = None,
        encoding: Encoding = "auto",
        quality: int = 95,
        decode_all: bool = False,
        restart_markers: bool | None = None,
    ) -> None:
        preparation = Preparation(max_side, encoding, quality, decode_all, restart_markers)
        super().__init__(preparation, annotated_on, clip_boxes)
        layout = YoloLayout(one_input(inputs))
        names, labels = _classes(layout, classes)
        reader = _LabelReader(layout, labels)
        splits = {split: reader.split(split, images) for split, images in layout.members.items()}
        tree = layout.tree
        tree.note("Took the boxes around the polygons in {}", "label file", reader.with_polygons)
        if reader.point_numbers:
            tree.notes.append("The rows have keypoints, which are not kept")
        if not names:
            tree.notes.append("Found no class names, so the numbers serve; --classes gives names")
            names = [str(number) for number in range(reader.highest_class + 1)]
        self.attrs = {"classes": names}
        self._take(splits, tree.notes)


def _classes(
    layout: YoloLayout, given: paths.PathLike | Sequence[str] | None
) -> tuple[list[str], list[int]]:
    """The names of the classes, and the label for each number that a row may start with."""
    if given is None:
        names = layout.class_names()
        return names, list(range(len(names)))
    stated = stated_classes(given)
    try:
        own = layout.class_names()
    except DataError:  # The given names settle the doubt.
        own = []
    named = set(own) - {""}
    if not named & set(stated.reading_for(named).names):
        layout.tree.notes.append(f"Named the classes as {stated.shown} does, by their numbers")
        names = names_from_zero(Numbering.fixed([], stated, 0))
        return names, list(range(len(names)))
    layout.tree.notes.append(f"Numbered the classes as {stated.shown} does, by their names")
    numbering = Numbering.fixed(named, stated, 0)
    return names_from_zero(numbering), [numbering.numbers.get(name, _UNUSED) for name in own]


class _LabelReader:
    """Reads the label files of one dataset, and keeps track of what they held."""

    def __init__(self, layout: YoloLayout, labels: Sequence[int]) -> None:
        self._tree, self._label_files = layout.tree, layout.label_files
        self._labels = labels or range(_MOST_UNNAMED_CLASSES)
        self.point_numbers = layout.config.point_numbers if layout.config else 0
        self.with_polygons: set[str] = set()
        self.highest_class = -1

    def split(self, name: str, images: Sequence[str]) -> Split:
        labelled = [image for image in images if image in self._label_files]
        files = [self._tree.location(self._label_files[image]) for image in labelled]
        texts = dict(zip(labelled, paths.for_each(_text_or_error, files), strict=True))
        backgrounds = (self._tree.images.keys() & images) - texts.keys()
        within = f" in {name}" if name else ""
        wording = f"Took {{}}{within} with no label file as background"
        self._tree.note(wording, "image", backgrounds)
        return Split.of(self._located(image, texts.get(image, "")) for image in images)

    def _located(self, image: str, text: str | DataError) -> Located | str:
        """An image with its objects, or what is wrong."""
        if image not in self._tree.images:
            return f"{self._tree.root}: {image} is listed, and is not one of the images; add it"
        if isinstance(text, DataError):
            return str(text)
        boxes, labels = [], []
        for number, line in enumerate(text.split("\n"), 1):
            if not line.strip():
                continue
            try:
                label, *numbers = map(float, line.split())
                labels.append(self._label(label))
                boxes.append(self._box(numbers, self._label_files[image]))
            except ValueError as error:
                path = self._tree.location(self._label_files[image])
                return f"{path}, line {number} cannot be used ({error}); mend it"
        self.highest_class = max([self.highest_class, *labels])
        entry = Annotated(image, None, as_objects(boxes, labels), in_fractions=True)
        return Located(self._tree.images[image], entry)

    def _label(self, number: float) -> int:
        count = len(self._labels)
        if not (number.is_integer() and 0 <= number < count):
            raise ValueError(f"its class {number:g} is not one of 0 to {count - 1:,}")
        if self._labels[int(number)] == _UNUSED:
            raise ValueError(f"its class {number:g} has no name")
        return self._labels[int(number)]

    def _box(self, numbers: list[float], label_file: str) -> list[float]:
        """Left, top, right and bottom, from the numbers that follow a row's class."""
        if len(numbers) == 4 + self.point_numbers:
            numbers = numbers[:4]
        elif self.point_numbers or len(numbers) < 6 or len(numbers) % 2:
            besides = "with its keypoints" if self.point_numbers else "or a polygon"
            raise ValueError(f"the {len(numbers)} numbers after its class are no box {besides}")
        if not all(-_LEEWAY <= number <= 1 + _LEEWAY for number in numbers):
            raise ValueError("its numbers are not fractions of the image's sides")
        if len(numbers) > 4:
            self.with_polygons.add(label_file)
            points = np.reshape(numbers, (-1, 2))
            return [*points.min(axis=0), *points.max(axis=0)]
        x, y, width, height = numbers
        if min(width, height) < 0:
            raise ValueError("its width or height is negative")
        return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _text_or_error(path: paths.Location) -> str | DataError:
    try:
        return read_text(path)
    except StorageError:
        raise
    except DataError as error:
        return error
