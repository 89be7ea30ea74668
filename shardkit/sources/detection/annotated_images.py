"""What all sources of boxes share: their fields, their splits, and the notes on both."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.adapting import obeying_subclass
from shardkit.core.fields import BOX_DIMS, Array, Image
from shardkit.core.origins import recorded
from shardkit.core.schema import Columns, Schema, scatter
from shardkit.core.source import Source
from shardkit.pixels.preparing import Picture, Pictures, Preparation
from shardkit.sources.detection.frame import Floats, Frame
from shardkit.sources.detection.objects import Annotated, Split
from shardkit.sources.images.files import AnnotatedOn, ImageFiles
from shardkit.sources.labelling.classes import Numbering, first_few

OBJECTS = BOX_DIMS[0]


class AnnotatedImages(ImageFiles):
    """The base of sources whose images have a row of `boxes`, `labels` and `crowd` for each object.

    A subclass sets `attrs["classes"]`, and hands its images to `_take`.
    """

    schema = Schema(
        image=Image(),
        boxes=Array("float32", (None, 4), BOX_DIMS),
        labels=Array("int64", (None,), (OBJECTS,)),
        crowd=Array("bool", (None,), (OBJECTS,)),
    )
    _following = ("boxes", "masks", "keypoints")
    _entries: list[Annotated]
    _parts: dict[str, Source]

    def __init__(self, preparation: Preparation, annotated_on: AnnotatedOn, clip: bool) -> None:
        super().__init__(preparation, annotated_on)
        self._clip = clip
        self.files = []

    def _take(self, splits: Mapping[str, Split], notes: Sequence[str]) -> None:
        """Become the source of all these images. `notes` are about all of the splits."""
        for split in splits.values():
            if not split.images:
                raise DataError(split.faults[0])
        parts = {name: self._part(split) for name, split in splits.items()}
        self.files = [file for part in parts.values() for file in part.files]
        self._keys = [key for part in parts.values() for key in part._keys]
        self._entries = [entry for part in parts.values() for entry in part._entries]
        self.faults = [fault for part in parts.values() for fault in part.faults]
        shared = [*self._class_notes(), *_split_notes(parts), *notes]
        self.notes = [*shared, *(note for part in parts.values() for note in part.notes)]
        for part in parts.values():
            part.notes = [*shared, *part.notes]
        self._parts = dict(parts)

    def _part(self, split: Split) -> Self:
        part = copy.copy(self)
        part.files, part._keys = [image.file for image in split.images], split.keys
        part._entries, part._parts = [image.entry for image in split.images], {}
        part.notes, part.faults = split.notes, split.faults
        outside = [entry.file_name for entry in part._entries if entry.reaches_outside]
        if outside:
            what = "They were cut" if self._clip else "--clip-boxes cuts them"
            count = plural(len(outside), "image")
            part.notes = [*part.notes, f"Boxes reach outside {count}, such as {outside[0]}. {what}"]
        return part

    def _class_notes(self) -> Iterator[str]:
        """The classes with their smallest and largest, and one image with its objects."""
        names = self.attrs["classes"]
        labels = np.concatenate([self._labels(entry) for entry in self._entries])
        counts = np.bincount(labels, minlength=len(names))
        used = [label for label, name in enumerate(names) if name or counts[label]]
        if not labels.size:
            yield "No image has any objects"
            return
        smallest, largest = (pick(used, key=lambda label: counts[label]) for pick in (min, max))
        yield (
            f"{len(used):,} {'class' if len(used) == 1 else 'classes'}: "
            f"{first_few([names[label] for label in used])}; "
            f"the smallest is {names[smallest]} with {plural(counts[smallest], 'object')}, "
            f"and the largest is {names[largest]} with {counts[largest]:,}"
        )
        example = next(entry for entry in self._entries if len(entry.objects))
        shown = first_few([f"{names[label]} ({label})" for label in self._labels(example)])
        yield f"For example, {example.file_name} has {shown}"

    @property
    @override
    @recorded
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        return obeying_subclass(self, self._parts if len(self._parts) > 1 else {})

    @override
    def annotation_state(self, indices: Indices) -> object:
        return [self._entries[index].state() for index in indices.tolist()]

    @override
    def annotate(
        self, indices: Indices, pictures: Pictures, columns: Columns, slots: Indices
    ) -> None:
        entries = [self._entries[index] for index in indices.tolist()]
        for name, column in columns.items():
            if name in self._following:
                frames = map(self._frame, entries, pictures)
                pairs = zip(entries, frames, strict=True)
                scatter(column, slots, [self._drawn(name, *pair) for pair in pairs])
            elif name == "labels":
                scatter(column, slots, list(map(self._labels, entries)))
            elif name == "crowd":
                scatter(column, slots, [entry.is_crowd for entry in entries])
            elif name == "difficult":
                scatter(column, slots, [np.array(entry.difficult) for entry in entries])

    def _labels(self, entry: Annotated) -> NDArray[np.int64]:
        return entry.category_ids

    def _frame(self, entry: Annotated, picture: Picture) -> Frame:
        try:
            return Frame.fitting(picture, entry.size, self._annotated_on)
        except DataError as error:
            raise DataError(f"its annotation: {error}") from None

    def _drawn(self, name: str, entry: Annotated, frame: Frame) -> NDArray[Any]:
        """The value of a field that follows the image. Subclasses give those besides `boxes`."""
        return frame.boxes(self._corners(entry, frame), self._clip).astype(np.float32)

    def _corners(self, entry: Annotated, frame: Frame) -> Floats:
        """The boxes' corners in the frame's pixels."""
        return entry.corners * frame.size[::-1] if entry.in_fractions else entry.corners


def names_from_zero(numbering: Numbering) -> list[str]:
    """The name of each label. As with COCO's ids, a number that is not used has an empty one."""
    return [""] * numbering.first + (numbering.classes or [])


def _split_notes(parts: Mapping[str, AnnotatedImages]) -> Iterator[str]:
    if len(parts) < 2:
        return
    sizes = (f"{name} ({plural(len(part), 'image')})" for name, part in parts.items())
    yield f"Splits: {', '.join(sizes)}"
    earlier: set[str] = set()
    for name, part in parts.items():
        repeated = earlier.intersection(part.files)
        if repeated:
            yield f"{name} shares {plural(len(repeated), 'image')} with another split"
        earlier.update(part.files)
