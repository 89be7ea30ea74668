"""Where the rows, columns and channels of a field's values lie."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Field, Image
from shardkit.pixels import codec

Size = tuple[int, int]
"""Height and width."""


def has_channels_last(field: Field) -> bool:
    """Whether the plane is the two axes before the last, as in an image."""
    if not isinstance(field, Array):
        return True
    axes = len(field.shape)
    return axes > 2 and field.channel_axis == axes - 1


def seems_channels_last(field: Field) -> bool:
    """Whether an array that declares no axes has the shape of an image, such as (H, W, 3)."""
    if not isinstance(field, Array) or field.dims or field.channels or len(field.shape) < 3:
        return False
    return field.shape[-1] in (1, 2, 3, 4) and field.shape[-3] not in (1, 2, 3, 4)


def plane_axes(field: Field) -> slice:
    """The axes of a value's rows and columns."""
    return slice(-3, -1) if has_channels_last(field) else slice(-2, None)


def known_size(field: Field, image_size: Size | None) -> Size | None:
    """The height and width that all of a field's values share, if they are known to."""
    if not isinstance(field, Array):
        return image_size
    sides = [side for side in field.shape[plane_axes(field)] if side is not None]
    return (sides[0], sides[1]) if len(sides) == 2 else None


def sizes_of(field: Field, values: Sequence[Any]) -> Indices:
    """The height and width of each value, which may be an encoded image or an unread array."""
    if isinstance(field, Image) and any(isinstance(value, bytes) for value in values):
        return codec.sizes_of(list(values))
    plane = plane_axes(field)
    return np.array([np.shape(value)[plane] for value in values], np.int64)
