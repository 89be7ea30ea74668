"""The kinds of field. Each checks its values and describes itself in a manifest."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import PIL.Image
from numpy.typing import DTypeLike, NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, LossyCastError, UsageError
from shardkit.pixels import codec

__all__ = ["Array", "Bytes", "Field", "Image", "Nullable", "Scalar", "Text"]

BOX_DIMS = ("object", "ltrb")
"""The `dims` of boxes that are left, top, right and bottom in the pixels of the field `image`."""

_MAX_DIMENSIONS = 32  # What a beton descriptor holds.
_FIRST_ROUNDED_INTEGER = 2**53  # Every smaller one is a float64.
_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)


class Field(ABC):
    """One named part of every sample."""

    kind: ClassVar[str]

    @abstractmethod
    def check(self, value: Any) -> Any:
        """Return the value in the form that is stored, or raise DataError. Nothing is lost."""

    def decode(self, stored: Any) -> Any:
        """Return a stored value in the form that samples have."""
        return stored

    @property
    def dense(self) -> tuple[tuple[int, ...], np.dtype[Any]] | None:
        """Shape and dtype, if all stored values share them and so fit one array."""
        return None

    @property
    def blank(self) -> Any:
        """The stored value that stands in for an absent one."""
        return np.zeros(*self.dense) if self.dense else b""

    def to_json(self) -> dict[str, Any]:
        """The field's description in a manifest, which `field_from_json` reads."""
        return {"kind": self.kind}


@dataclass(frozen=True)
class Image(Field):
    """An upright RGB picture of any size, read as an (H, W, 3) uint8 array.

    A source may give such an array, a Pillow image, or the bytes of an image file. JPEG bytes
    are stored untouched unless they need rotating or a colour conversion; the rest is lossless.
    """

    kind = "image"

    @override
    def check(self, value: Any) -> codec.StoredImage:
        if isinstance(value, bytes | bytearray | memoryview):
            return codec.to_stored(bytes(value))
        pixels = codec.from_pillow(value) if isinstance(value, PIL.Image.Image) else value
        pixels = np.array(pixels, order="C")
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise DataError(
                f"an Image takes file bytes or (H, W, 3) uint8 pixels, not {pixels.dtype} of shape "
                f"{pixels.shape}; declare the field as an Array to store other data"
            )
        return pixels

    @override
    def decode(self, stored: codec.StoredImage) -> codec.Pixels:
        return codec.decode(stored)

    @property
    @override
    def blank(self) -> codec.Pixels:
        return np.zeros((1, 1, 3), np.uint8)


@dataclass(frozen=True, init=False, repr=False)
class Array(Field):
    """A numeric array. `None` in `shape` marks a dimension that varies between samples.

    `dims` names the axes. `channels` names the entries of the axis called "channel", which is the
    first one if `dims` has no such name.
    """

    kind = "array"
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    dims: tuple[str, ...] | None
    channels: tuple[str, ...] | None

    def __init__(
        self,
        dtype: DTypeLike,
        shape: Sequence[int | None],
        dims: Sequence[str] | None = None,
        channels: Sequence[str] | None = None,
    ) -> None:
        vars(self).update(
            dtype=_storable(dtype),
            shape=tuple(None if size is None else int(size) for size in shape),
            dims=None if dims is None else tuple(dims),
            channels=None if channels is None else tuple(channels),
        )
        if len(self.shape) > _MAX_DIMENSIONS or any(size and size < 0 for size in self.shape):
            raise UsageError(
                f"{self.shape} is not a shape: give up to {_MAX_DIMENSIONS} sizes, "
                "with None for one that varies"
            )
        if self.dims is not None and len(self.dims) != len(self.shape):
            raise UsageError(f"dims {self.dims} must name each axis of shape {self.shape}")
        axis = self.channel_axis
        if self.channels is not None and self.shape[axis : axis + 1] != (len(self.channels),):
            raise UsageError(f"{len(self.channels)} channel names do not fit shape {self.shape}")

    @property
    def channel_axis(self) -> int:
        """The axis that `channels` describes."""
        return self.dims.index("channel") if self.dims and "channel" in self.dims else 0

    @property
    @override
    def dense(self) -> tuple[tuple[int, ...], np.dtype[Any]] | None:
        known = tuple(size for size in self.shape if size is not None)
        return (known, self.dtype) if len(known) == len(self.shape) else None

    @property
    def nbytes(self) -> int | None:
        """Bytes in one value, if the shape is fixed."""
        return math.prod(self.dense[0]) * self.dtype.itemsize if self.dense else None

    @override
    def check(self, value: Any) -> NDArray[Any]:
        array = _as_dtype(value, self.dtype)
        fits = array.ndim == len(self.shape) and all(
            size in (None, found) for size, found in zip(self.shape, array.shape, strict=True)
        )
        if not fits:
            raise DataError(
                f"the array has shape {array.shape}, but the schema says {self.shape}; "
                "put None in the schema for a dimension that varies"
            )
        # A source may reuse its buffer, and only dense values are copied into a batch.
        return array if self.dense else np.array(array, order="C")

    @property
    @override
    def blank(self) -> NDArray[Any]:
        return np.zeros([size or 0 for size in self.shape], self.dtype)

    def from_bytes(self, data: bytes, shape: Sequence[int]) -> NDArray[Any]:
        """A writable value from its C-order elements."""
        if math.prod(shape) * self.dtype.itemsize != len(data):
            raise DataError(f"{len(data)} bytes do not make {self.dtype} of shape {tuple(shape)}")
        return np.frombuffer(data, self.dtype).reshape(shape).copy()

    @override
    def to_json(self) -> dict[str, Any]:
        given = {name: list(value) for name, value in self._axes().items()}
        return {"kind": self.kind, "dtype": self.dtype.name, **given}

    def _axes(self) -> dict[str, Any]:
        """The shape, and the names of the axes and channels if they were given."""
        given = asdict(self)
        del given["dtype"]
        return {name: value for name, value in given.items() if value is not None}

    def __repr__(self) -> str:
        axes = ", ".join(f"{name}={value}" for name, value in self._axes().items())
        return f"Array({self.dtype.name!r}, {axes})"


@dataclass(frozen=True, init=False, repr=False)
class Scalar(Field):
    """One number: a Python int, float or bool in a sample, and a (B,) array in a batch."""

    kind = "scalar"
    dtype: np.dtype[Any]

    def __init__(self, dtype: DTypeLike = "int64") -> None:
        vars(self).update(dtype=_storable(dtype))
        if self.dtype.kind == "c":
            raise UsageError(f"a Scalar cannot be complex; use Array({self.dtype.name!r}, ())")

    @property
    @override
    def dense(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        return (), self.dtype

    @override
    def check(self, value: Any) -> Any:
        number = _as_dtype(value, self.dtype)
        if number.ndim:
            raise DataError(f"a Scalar takes one number, not shape {number.shape}; use an Array")
        return number[()]

    @override
    def decode(self, stored: Any) -> Any:
        return stored.item()

    @override
    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "dtype": self.dtype.name}

    def __repr__(self) -> str:
        return f"Scalar({self.dtype.name!r})"


@dataclass(frozen=True)
class Text(Field):
    """A string, stored as UTF-8."""

    kind = "text"
    blank = ""

    @override
    def check(self, value: Any) -> str:
        if not isinstance(value, str):
            raise DataError(f"Text takes a str, not {type(value).__name__}")
        return str(value)


@dataclass(frozen=True)
class Bytes(Field):
    """Bytes that shardkit does not interpret."""

    kind = "bytes"

    @override
    def check(self, value: Any) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise DataError(f"Bytes takes bytes, not {type(value).__name__}")
        return bytes(value)


@dataclass(frozen=True, repr=False)
class Nullable(Field):
    """A field that is None in some samples. In a batch it is a list."""

    kind = "nullable"
    field: Field

    def __post_init__(self) -> None:
        if not isinstance(self.field, Image | Array | Scalar | Text | Bytes):
            raise UsageError(f"Nullable takes one plain field, such as Text(), not {self.field!r}")

    @override
    def check(self, value: Any) -> Any:
        stored = None if value is None else self.field.check(value)
        return stored.copy() if isinstance(stored, np.ndarray) else stored

    @override
    def decode(self, stored: Any) -> Any:
        return None if stored is None else self.field.decode(stored)

    @override
    def to_json(self) -> dict[str, Any]:
        return self.field.to_json() | {"nullable": True}

    def __repr__(self) -> str:
        return f"Nullable({self.field!r})"


def plain(field: Field) -> Field:
    """A field without its `Nullable`."""
    return field.field if isinstance(field, Nullable) else field


def field_from_json(description: Mapping[str, Any]) -> Field:
    """The field that `Field.to_json` described."""
    kinds: dict[str, Any] = {cls.kind: cls for cls in (Image, Array, Scalar, Text, Bytes)}
    arguments = dict(description)
    is_nullable = arguments.pop("nullable", False)
    field: Field = kinds[arguments.pop("kind")](**arguments)
    return Nullable(field) if is_nullable else field


def _storable(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in _DTYPES:
        raise UsageError(
            f"{name} cannot be stored; use one of {', '.join(_DTYPES)} "
            "(int64 for times, and a Text field for strings)"
        )
    return np.dtype(name)


def as_array(value: Any) -> NDArray[Any]:
    """As `np.asarray`, but it never rounds a list's large integers by making floats of them."""
    array = np.asarray(value)
    is_list_of_floats = isinstance(value, list | tuple) and array.dtype == np.float64
    if not is_list_of_floats or not (np.abs(array) >= _FIRST_ROUNDED_INTEGER).any():
        return array
    given = np.array(value, object)
    integers = [int(number) for number in given.flat if isinstance(number, int | np.integer)]
    if len(integers) == given.size and min(integers) >= 0:
        return np.array(integers, np.uint64).reshape(given.shape)
    for number in integers:
        if float(number) != number:
            raise DataError(
                f"no dtype holds both {number} and the other numbers of its list; "
                "give an array of the dtype that you want"
            )
    return array


def _as_dtype(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Cast only if no value changes. Python floats, which carry no dtype, may be rounded."""
    if np.ma.is_masked(value):
        raise DataError("a masked array would lose its mask; call .filled(value) on it")
    try:
        array = as_array(value)
    except ValueError as error:
        raise DataError(f"the value is not an array ({error})") from None
    if array.dtype == dtype:
        return array
    accepted_kinds = "biufc" if dtype.kind == "c" else "biuf"
    if array.dtype.kind not in accepted_kinds:
        raise DataError(f"expected {dtype}, got {type(value).__name__} of dtype {array.dtype}")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(dtype)
        if array.dtype.kind == dtype.kind == "f" and type(value) in (float, list, tuple):
            changed = np.isinf(cast) != np.isinf(array)
        else:
            # Either comparison alone misses a case: wrapped signs, or integers beyond 2**53.
            comparable = cast if array.dtype.kind == "c" else cast.real
            differs = (cast != array) | (comparable.astype(array.dtype) != array)
            changed = differs & ~(np.isnan(array) & np.isnan(cast))
    if changed.any():
        raise LossyCastError(
            f"{array[changed].flat[0]} ({array.dtype}) would change if stored as {dtype}; "
            f"declare the field as {array.dtype}, or cast it yourself with .astype({dtype.name!r})"
        )
    return cast
