"""Reading and checking one COCO annotation file."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.sources.detection import coco_masks
from shardkit.sources.detection.frame import Floats
from shardkit.sources.detection.objects import Annotated
from shardkit.storage.paths import Location
from shardkit.storage.text import read_text

_Entry = dict[str, Any]
"""A category, image or annotation, as the JSON has it."""


@dataclass
class CocoFile:
    """What one annotation file holds. An image with a bad annotation is in `faults` instead."""

    path: Location
    keeps_masks: bool
    keeps_keypoints: bool
    categories: dict[int, str] = field(default_factory=dict)
    point_names: dict[int, list[str]] = field(default_factory=dict)
    """The names of the keypoints, for each category that has any."""
    images: list[Annotated] = field(default_factory=list)
    unusable: list[str] = field(default_factory=list)
    """The names of the images with a bad annotation."""
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Location, masks: bool, keypoints: bool) -> "CocoFile":
        """Read and check a file. Raises if the damage cannot be put down to one image."""
        content = _load(path)
        file = cls(path, masks, keypoints)
        annotations: defaultdict[str, list[_Entry]] = defaultdict(list)
        image_ids: set[str] = set()
        entry = None  # All the loops use this name, so that the error can show the one at fault.
        try:
            for entry in content.get("categories") or ():
                file._add_category(entry)
            for entry in content.get("annotations") or ():
                annotations[_id(entry["image_id"])].append(entry)
            for entry in content["images"]:
                image_id = _id(entry["id"])
                if image_id in image_ids:
                    raise ValueError("another image has its id")
                image_ids.add(image_id)
                file._add_image(entry, annotations.pop(image_id, []))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise DataError(
                f"{path}: {entry!r:.200} cannot be used ({_cause(error)}); mend it"
            ) from None
        if annotations:
            count = plural(sum(map(len, annotations.values())), "annotation")
            file.notes.append(
                f"Left out {count} whose image is not listed, such as id {min(annotations)}"
            )
        file._note_what_is_not_kept(content.get("annotations") or ())
        return file

    def _note_what_is_not_kept(self, annotations: Sequence[_Entry]) -> None:
        if not self.keeps_masks and any(each.get("segmentation") for each in annotations):
            self.notes.append("The annotations have segmentations; --masks keeps them")
        if not self.keeps_keypoints and any(each.get("keypoints") for each in annotations):
            self.notes.append("The annotations have keypoints; --keypoints keeps them")

    def _add_category(self, category: _Entry) -> None:
        name = "" if category["name"] is None else str(category["name"]).strip()
        if self.categories.setdefault(_whole(category["id"]), name) != name:
            raise ValueError("another category has its id")
        if self.keeps_keypoints and category.get("keypoints"):
            self.point_names[_whole(category["id"])] = list(map(str, category["keypoints"]))

    def _add_image(self, image: _Entry, annotations: list[_Entry]) -> None:
        name = str(image.get("file_name") or image["coco_url"])
        size = (_whole(image.get("height") or 0), _whole(image.get("width") or 0))
        objects = np.empty((len(annotations), 6))
        most_points = max(map(len, self.point_names.values()), default=0)
        keypoints = np.zeros((len(annotations), most_points, 3)) if self.keeps_keypoints else None
        segmentations = []
        for number, annotation in enumerate(annotations):
            try:
                objects[number] = self._row(annotation)
                if keypoints is not None:
                    points = self._points(annotation)
                    keypoints[number, : len(points)] = points
                if self.keeps_masks:
                    segmentations.append(coco_masks.checked(annotation.get("segmentation")))
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                where = f"{self.path}: annotation {annotation.get('id', '')} of {name}"
                self.faults.append(f"{where} cannot be used ({_cause(error)}); mend it")
                self.unusable.append(name)
                return
        as_json = json.dumps(segmentations, separators=(",", ":")) if self.keeps_masks else None
        stated = size if all(size) else None
        self.images.append(
            Annotated(name, stated, objects, keypoints=keypoints, segmentations=as_json)
        )

    def _points(self, annotation: _Entry) -> Floats:
        numbers = np.array(annotation.get("keypoints") or [], np.float64)
        count = len(self.point_names.get(_whole(annotation["category_id"]), ()))
        if numbers.size not in (0, 3 * count) or not np.isfinite(numbers).all():
            raise ValueError(
                f"its keypoints are not x, y and visibility for the {count} that its category names"
            )
        return numbers.reshape(-1, 3)

    def _row(self, annotation: _Entry) -> list[float]:
        box = np.array(annotation["bbox"], np.float64)
        if box.shape != (4,) or not np.isfinite(box).all() or box[2:].min() < 0:
            raise ValueError(f"its bbox {annotation['bbox']!r:.80} is not x, y, width and height")
        category = _whole(annotation["category_id"])
        if category not in self.categories:
            raise ValueError(f"the categories lack its id {category}")
        return [*box, category, _whole(annotation.get("iscrowd") or 0)]


def _load(path: Location) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}); mend it there") from None
    if not isinstance(content, dict) or not content.get("images"):
        raise DataError(f'{path} has no list of "images", so it is not a COCO annotation file')
    return content


def _cause(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)


def _whole(value: Any) -> int:
    if not float(value).is_integer() or not 0 <= float(value) < 2**53:
        raise ValueError(f"{value!r} is not a whole number from 0")
    return int(float(value))


def _id(value: object) -> str:
    """An id as text. Exporters write numbers or text, and sometimes both in one file."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip()
