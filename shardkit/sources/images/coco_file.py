"""Reading and checking one COCO annotation file."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.storage.paths import Location
from shardkit.storage.text import read_text


@dataclass(frozen=True)
class Annotated:
    """One image's entry, with a row of x, y, width, height, category and crowd for each object."""

    file_name: str
    size: tuple[int, int] | None
    objects: NDArray[np.float64]


@dataclass
class CocoFile:
    path: Location
    categories: dict[int, str] = field(default_factory=dict)
    images: list[Annotated] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Location) -> "CocoFile":
        try:
            content = json.loads(read_text(path))
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path} is not valid JSON ({error}); mend it there") from None
        if not isinstance(content, dict) or not content.get("images"):
            raise DataError(f'{path} has no list of "images", so it is not a COCO annotation file')
        found, entry = cls(path), None
        try:
            for entry in content.get("categories") or ():
                name = "" if entry["name"] is None else str(entry["name"]).strip()
                if found.categories.setdefault(_whole(entry["id"]), name) != name:
                    raise ValueError("another category has its id")
            rows = defaultdict(list)
            for entry in content.get("annotations") or ():
                rows[_id(entry["image_id"])].append(entry)
            seen: set[str] = set()
            for entry in content["images"]:
                if (id := _id(entry["id"])) in seen:
                    raise ValueError("another image has its id")
                seen.add(id)
                found._add(entry, rows.pop(id, []))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise DataError(f"{path}: {entry!r:.200} cannot be used ({cause}); mend it") from None
        if rows:
            count = plural(sum(map(len, rows.values())), "annotation")
            found.notes.append(
                f"Left out {count} whose image is not listed, such as id {min(rows)}"
            )
        return found

    def _add(self, image: dict[str, Any], annotations: list[dict[str, Any]]) -> None:
        name = str(image.get("file_name") or image["coco_url"])
        size = (_whole(image.get("height") or 0), _whole(image.get("width") or 0))
        objects = np.empty((len(annotations), 6))
        for row, annotation in zip(objects, annotations, strict=True):
            try:
                row[:] = self._row(annotation)
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                cause = f"it lacks {error}" if isinstance(error, KeyError) else error
                where = f"{self.path}: annotation {annotation.get('id', '')} of {name}"
                self.faults.append(f"{where} cannot be used ({cause}); mend it")
                return
        self.images.append(Annotated(name, size if all(size) else None, objects))

    def _row(self, annotation: dict[str, Any]) -> list[float]:
        box = np.array(annotation["bbox"], np.float64)
        if box.shape != (4,) or not np.isfinite(box).all() or box[2:].min() < 0:
            raise ValueError(f"its bbox {annotation['bbox']!r:.80} is not x, y, width and height")
        if (category := _whole(annotation["category_id"])) not in self.categories:
            raise ValueError(f"the categories lack its id {category}")
        return [*box, category, _whole(annotation.get("iscrowd") or 0)]


def _whole(value: Any) -> int:
    if not float(value).is_integer() or not 0 <= float(value) < 2**53:
        raise ValueError(f"{value!r} is not a whole number from 0")
    return int(float(value))


def _id(value: Any) -> str:
    """Exporters write ids as numbers and as text, sometimes both in one file."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
