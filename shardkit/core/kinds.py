"""How a field follows a geometry, as told by its `dims`, or for want of those by its name."""

import enum
import re

from shardkit.base.errors import UsageError
from shardkit.core.fields import BOX_DIMS, Array, Field, Image, plain

OBJECTS = BOX_DIMS[0]

_BOX_AXES, _POINT_AXES = ("ltrb", "xyxy"), ("xy", "xyv")
_POINT_WORDS = ("point", "landmark", "joint")
_OF_OBJECTS = frozenset({
    "label", "labels", "class", "classes", "category", "categories", "crowd", "iscrowd",
    "area", "areas", "scores", "difficult",
})  # fmt: skip
_MOST_COORDINATES = 8


class Kind(enum.Enum):
    """What a field holds, as far as geometry goes."""

    PIXELS = "an image, a mask, or any array on a grid"
    BOXES = "left, top, right and bottom along the last axis"
    POINTS = "x and y along the last axis, and perhaps a visibility"
    AFFINE = "the six terms of a tile's transform"
    ROWS = "one row for each object"


def _words(name: str) -> set[str]:
    return set(re.split(r"[^a-z]+", name.lower()))


def is_named_as_mask(name: str) -> bool:
    """Whether a field's name says that it holds classes, whatever its type."""
    return bool(_words(name) & {"mask", "masks", "label", "labels"})


def coordinates_in(name: str, field: Field) -> Kind | None:
    """BOXES or POINTS, if a field holds those."""
    field = plain(field)
    if not isinstance(field, Array) or not field.shape:
        return None
    if field.dims:
        is_box, is_point = field.dims[-1] in _BOX_AXES, field.dims[-1] in _POINT_AXES
    else:
        is_box = "box" in name.lower()
        is_point = any(word in name.lower() for word in _POINT_WORDS)
    if is_box and field.shape[-1] == 4 and len(field.shape) <= 2:
        return Kind.BOXES
    return Kind.POINTS if is_point and field.shape[-1] in (2, 3) else None


def kind_in_tuple(name: str, field: Field) -> Kind:
    """How a field that is named in a tuple follows. Raises if that cannot be told."""
    field = plain(field)
    coordinates = coordinates_in(name, field)
    if coordinates:
        return coordinates
    if isinstance(field, Image):
        return Kind.PIXELS
    if isinstance(field, Array):
        if name == "transform" and field.shape == (6,):
            return Kind.AFFINE
        if has_planes(field):
            return Kind.PIXELS
        has_rows = object_axis(name, field) or field.shape == (None,)
        # Boxes of another layout must not stay behind.
        may_be_boxes = "box" in name.lower() and len(field.shape) > 1
        if has_rows and not may_be_boxes:
            return Kind.ROWS
    raise UsageError(
        f"it is not known how {name!r}, a {field}, would move with an image; leave it out of the "
        "tuple, or declare its dims: ('object', 'ltrb') for boxes, ('object', 'point', 'xy') for "
        "keypoints, ('object', ...) for other rows, or ('y', 'x') for a grid"
    )


def is_picture(name: str, field: Array) -> bool:
    """Whether an array is one grid, so that values of one size belong in one array."""
    return has_planes(field) and not (object_axis(name, field) or coordinates_in(name, field))


def may_list_objects(field: Field) -> bool:
    """Whether a field is a list of varying length, with no dims to say of what."""
    field = plain(field)
    return isinstance(field, Array) and field.shape == (None,) and not field.dims


def has_planes(field: Field) -> bool:
    """Whether an array lies on a grid, and is no table with a row for each of something."""
    field = plain(field)
    if not isinstance(field, Array):
        return False
    if field.dims and field.dims[0] == OBJECTS:
        return len(field.shape) > 2 and (field.shape[-1] is None or "x" in field.dims)
    is_table = field.shape[:1] == (None,) and field.shape[-1] in range(_MOST_COORDINATES + 1)
    return len(field.shape) >= 2 and (bool(field.dims) or not is_table)


def object_axis(name: str, field: Field) -> str | None:
    """The name of a field's first axis, if it counts objects. Such fields lose rows together."""
    field = plain(field)
    if not isinstance(field, Array) or not field.shape:
        return None
    axes = len(field.shape)
    lists_objects = (coordinates_in(name, field), axes) in ((Kind.BOXES, 2), (Kind.POINTS, 3))
    if field.dims:
        return field.dims[0] if lists_objects or field.dims[0] == OBJECTS else None
    words = _words(name)
    is_usual = (axes == 1 and words & _OF_OBJECTS) or (axes == 3 and "masks" in words)
    return OBJECTS if lists_objects or (is_usual and field.shape[0] is None) else None
