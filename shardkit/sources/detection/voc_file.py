"""Reading and checking one Pascal VOC annotation file."""

import math
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

from shardkit.storage.paths import Location
from shardkit.storage.reading import read_file

_SIDES = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"0": False, "false": False, "unspecified": False, "": False, "1": True, "true": True}


class VocObject(NamedTuple):
    """One object, with its corners as they are written."""

    name: str
    corners: list[float]
    is_difficult: bool


@dataclass(frozen=True)
class VocFile:
    """What one XML file says of its image."""

    image_name: str
    size: tuple[int, int] | None
    objects: list[VocObject]
    has_parts: bool


def read_voc_file(path: Location) -> VocFile | str | None:
    """A file's content, or what is wrong with it, or None for XML of another kind."""
    try:
        root = ElementTree.fromstring(read_file(path))
        if root.tag != "annotation":
            return None
        # Only direct children count: a person's head and hands have names and boxes of their own.
        objects = [_object(element) for element in root.findall("object")]
        height, width = (int(_number(root, f"size/{side}", "0")) for side in ("height", "width"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        return f"{path} cannot be used ({error}); mend it"
    size = (height, width) if min(height, width) > 0 else None
    return VocFile(_text(root, "filename"), size, objects, root.find("object/part") is not None)


def _object(element: ElementTree.Element) -> VocObject:
    name = _text(element, "name")
    if not name:
        raise ValueError("an object has no name")
    if len(element.findall("bndbox")) != 1:
        raise ValueError(f"an object {name!r} does not have just one bndbox")
    left, top, right, bottom = corners = [_number(element, f"bndbox/{side}") for side in _SIDES]
    if right < left or bottom < top:
        raise ValueError(f"the box of an object {name!r} ends before it starts")
    difficult = _text(element, "difficult").lower()
    if difficult not in _FLAGS:
        raise ValueError(f"difficult is {difficult!r}, and not 0 or 1")
    return VocObject(name, corners, _FLAGS[difficult])


def _text(element: ElementTree.Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _number(element: ElementTree.Element, path: str, default: str = "") -> float:
    text = _text(element, path) or default
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{path} is {text!r}, and not a number")
    return number
