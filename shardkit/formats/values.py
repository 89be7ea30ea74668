"""Other tools' values: the field that one suggests, and its stored form in a given field."""

import io
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.limits import require_within
from shardkit.base.silence import silenced
from shardkit.core.fields import Array, Bytes, Field, Image, Nullable, Scalar, Text
from shardkit.formats.protobuf import wrap
from shardkit.formats.tensors import is_string_tensor, parse_tensor
from shardkit.pixels import codec
from shardkit.pixels.orientation import upright_size_of
from shardkit.pixels.values import describe_values, read_values
from shardkit.storage import npy

HEAD_BYTES = 1 << 14

_HOLDS_VALUES = re.compile(
    r"mask|seg|label|annot|depth|disp|instance|class|target|gt", re.IGNORECASE
)
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_WRITTEN_NUMBER = re.compile(rb"\s*[-+]?[\d.][\d.eE+-]{0,40}\s*")
_PNG_DEPTH_AND_COLOURS = slice(24, 26)
_PNG_ONE_CHANNEL, _PNG_WITH_ALPHA = (0, 3), (4, 6)


@dataclass(frozen=True)
class Strings(Field):
    """A list of strings, as a TFRecord feature can be. It is read as one Text or Bytes value."""

    kind = "strings"
    are_text: bool

    @override
    def check(self, value: Any) -> str | bytes:
        strings = [value] if isinstance(value, bytes) else value
        if not isinstance(strings, list):
            raise DataError("it holds numbers, where other samples hold strings")
        if self.are_text:
            return json.dumps([each.decode() for each in strings], ensure_ascii=False)
        return b"".join(wrap(1, len(each)) + each for each in strings)

    @override
    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "are_text": self.are_text}


@dataclass(frozen=True)
class RicherImage(Image):
    """An image with alpha or 16 bits, which an Image field does not keep."""

    kind = "richer image"


@dataclass(frozen=True)
class LongInteger(Text):
    """An integer that is written in digits, and does not fit 64 bits."""

    kind = "long integer"


class Encoded(NamedTuple):
    """A value in a format's own encoding. A Bytes field keeps it as it is."""

    data: bytes
    decode: Callable[[Field], Any]
    """Gives the value in a form that a field can take."""
    is_text: bool

    def for_field(self, field: Field) -> Any:
        """The bytes if the field is for those, and otherwise what they mean."""
        keeps_bytes = isinstance(field, Bytes) or (isinstance(field, Text) and self.is_text)
        return self.data if keeps_bytes else self.decode(field)


def is_named_like_values(name: str) -> bool:
    """Whether a field's name says that its pixels are values, as those of a mask are."""
    return bool(_HOLDS_VALUES.search(name))


def is_text(data: bytes) -> bool:
    """Whether some bytes are UTF-8 without the control characters that binary data has."""
    if _BINARY.search(data[:256].decode(errors="ignore")):  # Spares decoding a large value.
        return False
    try:
        return not _BINARY.search(data.decode())
    except UnicodeDecodeError:
        return False


def describe_numbers(values: NDArray[Any]) -> Field:
    """The field that an array suggests: a Scalar for one number, and otherwise an Array."""
    return Scalar(values.dtype) if values.shape in ((), (1,)) else Array(values.dtype, values.shape)


def describe_bytes(name: str, data: bytes) -> Field:
    """The field that a value's content suggests. `name` only tells masks from pictures."""
    if is_text(data):
        return Text()
    if data.startswith((npy.MAGIC, *codec.TIFF_STARTS)) or codec.starts_like_image(data):
        return describe_file(name, data[:HEAD_BYTES], lambda: data)
    tensor = parse_tensor(data)
    return Bytes() if tensor is None else describe_array(tensor.dtype, tensor.shape)


def describe_array(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Field:
    """The field for an array whose shape was stated: a Scalar only if it has no dimensions."""
    is_number = not shape and dtype.kind != "c"
    return Scalar(dtype) if is_number else _array(dtype, shape)


def describe_file(name: str, head: bytes, whole: Callable[[], bytes]) -> Field:
    """The field that an image or `.npy` file suggests. `whole` is called if `head` is too short."""
    if head.startswith(npy.MAGIC):
        return _describe_npy(head)
    if head.startswith(codec.TIFF_STARTS):
        try:
            return _describe_tiff(head)
        except DataError:  # Its directory lies further on.
            return _describe_tiff(whole())
    if head.startswith(codec.PNG_START):
        return _describe_png(name, head, whole)
    return Image()


def _describe_npy(head: bytes) -> Field:
    header = npy.read_header(io.BytesIO(head))
    if header.dtype.kind not in "biufc":
        return Bytes()  # Objects stay pickled.
    return describe_array(header.dtype, header.shape)


def _describe_png(name: str, head: bytes, whole: Callable[[], bytes]) -> Field:
    depth, colours = head[_PNG_DEPTH_AND_COLOURS].ljust(2)
    if colours in _PNG_ONE_CHANNEL and is_named_like_values(name):
        with codec.opened(whole()) as image:
            return Array(*describe_values(image), ("y", "x"))
    if depth == 16 or colours in _PNG_WITH_ALPHA:
        return RicherImage()
    return Image()


def _array(dtype: DTypeLike, shape: tuple[int, ...], dims: tuple[str, ...] | None = None) -> Array:
    """The field for an array in a file. One that cannot be stored is a fault of the data."""
    try:
        field = Array(dtype, shape, dims)
    except UsageError as error:
        raise DataError(str(error)) from None
    require_within("sample_bytes", field.nbytes or 0, "the array's size")
    return field


@contextmanager
def _tiff(data: bytes) -> Iterator[Any]:
    import rasterio

    try:
        with rasterio.MemoryFile(data) as memory:
            with silenced():  # rasterio warns of each TIFF that is not georeferenced.
                raster = memory.open(driver="GTiff")
            with raster:
                yield raster
    except rasterio.errors.RasterioError as error:
        raise DataError(f"the TIFF is damaged ({error.__cause__ or error})") from None


def _field_of_raster(raster: Any) -> Array:
    return _array(raster.dtypes[0], (raster.count, *raster.shape), ("channel", "y", "x"))


def _describe_tiff(data: bytes) -> Array:
    with _tiff(data) as raster:
        return _field_of_raster(raster)


def upright_size(image: bytes | NDArray[Any]) -> tuple[int, int]:
    """The height and width of an image file or of pixels, after EXIF rotation."""
    if not isinstance(image, bytes) or codec.is_plain(image):
        return codec.size_of(image)
    with codec.opened(image) as opened:
        return upright_size_of(opened)


def _in_place_of_absent(field: Field) -> Any:
    """An empty list, which some writers leave out. Raises DataError if the field holds no lists."""
    if isinstance(field, Strings):
        return field.check([])
    if isinstance(field, Array) and field.shape[:1] == (None,):
        return field.blank
    raise DataError("the sample lacks it; check its name, or declare it Nullable")


def stored_value(field: Field, value: Any, numbers_are_text: bool) -> Any:
    """Another tool's value in the form that `field` stores. Nothing is cast unless it stays equal.

    `value` is None if the sample lacks it.
    """
    if isinstance(field, Nullable):
        return None if value is None else stored_value(field.field, value, numbers_are_text)
    if value is None:
        return _in_place_of_absent(field)
    if isinstance(value, Encoded):
        value = value.for_field(field)
    if isinstance(value, list) and not isinstance(field, Strings):
        raise DataError("it has several strings, which only an inferred schema can read")
    if isinstance(field, Text) and isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise DataError("it is not UTF-8 text; read it as Bytes") from None
    if isinstance(field, Array | Scalar):
        if isinstance(value, bytes):
            value = _numbers(field, value, numbers_are_text)
        value = _shaped(field, value)
    return field.check(value)


def _numbers(field: Array | Scalar, data: bytes, are_text: bool) -> Any:
    """The numbers in a `.npy`, TIFF or PNG file, a tensor, a number written out, or raw bytes."""
    if data.startswith(npy.MAGIC):
        return npy.load(io.BytesIO(data), len(data))
    if data.startswith(codec.TIFF_STARTS):
        with _tiff(data) as raster:
            _field_of_raster(raster)  # Refuses a size past the limit.
            return raster.read()
    if data.startswith(codec.PNG_START):
        return read_values(data)
    if len(data) != field.dtype.itemsize:  # One raw number could spell a tensor by chance.
        tensor = parse_tensor(data)
        if tensor is not None:
            return tensor
        if is_string_tensor(data):
            raise DataError("it is a serialised tensor of strings; read it as Bytes")
    is_written = isinstance(field, Scalar) and (are_text or len(data) != field.dtype.itemsize)
    if is_written and _WRITTEN_NUMBER.fullmatch(data):
        try:
            return float(data) if field.dtype.kind == "f" else int(data)
        except ValueError:
            raise DataError(f"{data!r} is not a number of type {field.dtype}") from None
    if len(data) % field.dtype.itemsize:
        raise DataError(f"{len(data)} bytes do not make {field.dtype} values")
    return np.frombuffer(data, field.dtype)


def _shaped(field: Array | Scalar, value: Any) -> Any:
    """The value, with a flat list given the field's shape if that leaves no doubt."""
    shape = field.shape if isinstance(field, Array) else ()
    if isinstance(value, list) or np.ndim(value) > 1 or np.ndim(value) == len(shape):
        return value
    known = math.prod(size for size in shape if size is not None)
    if None not in shape and np.size(value) == known:
        return np.reshape(value, shape)
    if shape.count(None) == 1 and known and not np.size(value) % known:
        varying = np.size(value) // known
        return np.reshape(value, [varying if size is None else size for size in shape])
    return value
