"""Inferring a schema from samples, and widening it as more of them come."""

import io
import os
from dataclasses import dataclass, replace
from typing import Any

import PIL.Image

from shardkit.base.errors import DataError, UsageError
from shardkit.core.fields import Array, Bytes, Field, Image, Nullable, Scalar, Text, as_array
from shardkit.core.inference import widened_numbers
from shardkit.core.kinds import is_named_as_mask
from shardkit.core.schema import KEY, Sample, Schema
from shardkit.pixels import codec
from shardkit.pixels.headers import JPEG_START
from shardkit.sources.objects.values import is_empty_list

_PICTURE_NAMES = frozenset({"image", "img", "photo", "picture", "jpg", "jpeg", "png", "webp"})
_PNG_START, _PNG_DEPTH_AT = b"\x89PNG", 24


@dataclass(frozen=True)
class _Seen:
    """What the values of one field have been so far."""

    field: Field | None = None
    """None while every value was None or an empty list."""
    has_none: bool = False
    has_empty: bool = False

    def with_value(self, name: str, value: Any) -> "_Seen":
        if value is None:
            return replace(self, has_none=True)
        if is_empty_list(value):
            seen = replace(self, has_empty=True)
        elif self.field is None:
            seen = replace(self, field=_field_of(name, value))
        else:
            seen = replace(self, field=_widened(self.field, name, value))
        if seen.has_empty and seen.field and not isinstance(seen.field, Array):
            raise DataError(f"it is an empty list in one sample, and {seen.field} in another")
        return seen

    def as_field(self) -> Field:
        field = self.field or (Array("float32", [0]) if self.has_empty else Text())
        if self.has_empty and isinstance(field, Array):
            field = Array(field.dtype, [None, *field.shape[1:]])
        return Nullable(field) if self.has_none else field


class Inference:
    """The narrowest schema that holds some samples. It does not change; `including` gives another.

    Numbers widen to a common dtype, a size that differs becomes None, and None makes a field
    `Nullable`. Pillow images and the bytes of image files are Images, unless that would turn class
    numbers or deep pixels into colours.
    """

    def __init__(self, seen: dict[str, _Seen] | None = None) -> None:
        self._seen = seen or {}

    @property
    def schema(self) -> Schema:
        """The schema so far. There must have been a sample."""
        return Schema({name: seen.as_field() for name, seen in self._seen.items()})

    def including(self, sample: Sample) -> "Inference":
        """The inference with one more sample; this very one, if that adds nothing."""
        names = [name for name in sample if name != KEY]
        if self._seen and set(names) != self._seen.keys():
            differing = sorted(set(names) ^ self._seen.keys(), key=str)
            raise DataError(
                f"it and the first sample differ in the fields {differing}; "
                "give every sample the same fields, with None for a missing value"
            )
        if not names:
            raise DataError("it has no fields")
        seen = {name: self._with_value(name, sample[name]) for name in self._seen or names}
        return self if seen == self._seen else Inference(seen)

    def _with_value(self, name: str, value: Any) -> _Seen:
        try:
            return self._seen.get(name, _Seen()).with_value(name, value)
        except DataError as error:
            raise DataError(f"field {name!r}: {error}") from None


def _field_of(name: str, value: Any) -> Field:
    if isinstance(value, str):
        return Text()
    if isinstance(value, bytes):
        return Image() if _is_picture_file(name, value) else Bytes()
    if isinstance(value, PIL.Image.Image) and _is_picture(name, value):
        return Image()
    try:
        array = as_array(value)
        return Array(array.dtype, array.shape) if array.ndim else Scalar(array.dtype)
    except (UsageError, ValueError, TypeError):
        raise DataError(f"{value!r:.60} cannot be stored; {_remedy(value)}") from None


def _remedy(value: object) -> str:
    if isinstance(value, os.PathLike):
        return "give the file's bytes, or its path as a str"
    if isinstance(value, dict | list | tuple):
        return "give each part a field of its own, or give json.dumps() of it as text"
    return "give a number, an array of numbers, a str, bytes or a Pillow image, and times as int64"


def has_deep_pixels(value: Any) -> bool:
    """Whether a value is an image of more than 8 bits, which an `Image` field would scale down."""
    if isinstance(value, PIL.Image.Image):
        return value.mode.startswith(("I", "F"))
    # Pillow reads 16-bit colour as 8-bit, and does not say so.
    is_png = isinstance(value, bytes) and value.startswith(_PNG_START)
    return is_png and value[_PNG_DEPTH_AT:][:1] == bytes([16])


def _is_picture(name: str, image: PIL.Image.Image) -> bool:
    if is_named_as_mask(name) or has_deep_pixels(image):
        return False
    return image.mode == "RGB" or image.format == "JPEG" or name.lower() in _PICTURE_NAMES


def _is_picture_file(name: str, data: bytes) -> bool:
    if data.startswith(JPEG_START):
        return codec.starts_like_image(data) and not is_named_as_mask(name)
    if has_deep_pixels(data) or not codec.starts_like_image(data):
        return False
    try:
        with PIL.Image.open(io.BytesIO(data)) as image:
            return _is_picture(name, image)
    except (OSError, ValueError, PIL.Image.DecompressionBombError):
        return False


def _widened(field: Field, name: str, value: Any) -> Field:
    """A field that holds its values so far, and this one too."""
    if isinstance(field, Bytes) and isinstance(value, bytes):
        return field
    may_be_picture = isinstance(value, bytes | PIL.Image.Image) and not has_deep_pixels(value)
    if isinstance(field, Image) and may_be_picture:
        return field
    other = _field_of(name, value)
    if other == field:
        return field
    if other.dense and (wider := widened_numbers(field, other.dense[1], other.dense[0])):
        return wider
    raise DataError(
        f"it is {other}, and in earlier samples it is {field}; "
        "give values of one kind, or state the fields in schema="
    )
