"""The objects in one image, and the images of one split, whatever format described them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.sources.detection.frame import OVERHANG, Floats
from shardkit.storage.naming import keys_for


@dataclass(frozen=True)
class Annotated:
    """One image's objects."""

    file_name: str
    size: tuple[int, int] | None
    """The height and width that the annotation states."""
    objects: Floats
    """A row of x, y, width, height, category and crowd for each."""
    in_fractions: bool = False
    """Whether the boxes are fractions of the image's sides, and not pixels."""
    difficult: NDArray[np.bool_] | None = None
    keypoints: Floats | None = None
    """As (object, point, x or y or visibility)."""
    segmentations: str | None = None
    """COCO's, one for each object, as JSON. Lists would take several times the memory."""

    @property
    def corners(self) -> Floats:
        """The boxes as (object, top left or bottom right, x or y)."""
        return self.objects[:, :4].reshape(-1, 2, 2).cumsum(axis=1)

    @property
    def category_ids(self) -> NDArray[np.int64]:
        """The category of each object, as the annotations number them."""
        return self.objects[:, 4].astype(np.int64)

    @property
    def is_crowd(self) -> NDArray[np.bool_]:
        """For each object, whether its box is around a crowd and not one thing."""
        return self.objects[:, 5].astype(bool)

    @property
    def reaches_outside(self) -> bool:
        """Whether a box does by more than rounding, as far as can be told without the image."""
        limit, slack = self.size[::-1] if self.size else (np.inf, np.inf), OVERHANG
        if self.in_fractions:
            limit, slack = (1, 1), OVERHANG / 1000
        corners = self.corners
        return bool(((corners < -slack) | (corners > np.add(limit, slack))).any())

    def state(self) -> list[object]:
        """JSON that changes when the objects do."""
        arrays = (self.objects, self.difficult, self.keypoints)
        state: list[object] = [self.size, *(each.tolist() for each in arrays if each is not None)]
        return state if self.segmentations is None else [*state, self.segmentations]


def as_objects(boxes: Sequence[Sequence[float]], categories: Sequence[int]) -> Floats:
    """`Annotated.objects` with no crowds, from boxes as left, top, right and bottom."""
    objects = np.zeros((len(boxes), 6))
    objects[:, :4] = np.reshape(boxes, (-1, 4))
    objects[:, 2:4] -= objects[:, :2]
    objects[:, 4] = categories
    return objects


class Located(NamedTuple):
    """An image's file, and its objects."""

    file: str
    entry: Annotated


@dataclass
class Split:
    """The usable images of one split, and what is wrong with the others."""

    images: list[Located]
    faults: list[str]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, results: Iterable[Located | str]) -> "Split":
        """The split of some images, each of which may be a fault instead."""
        listed = list(results)
        images = [each for each in listed if isinstance(each, Located)]
        return cls(images, [each for each in listed if isinstance(each, str)])

    @property
    def keys(self) -> list[str]:
        """The images' names without their suffixes."""
        names = [image.entry.file_name for image in self.images]
        return keys_for([name.replace("\\", "/").removeprefix("./") for name in names])
