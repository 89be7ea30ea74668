"""The encodings of MDS columns: the field that each suggests, and how its bytes are decoded."""

import itertools
import math
import re
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.limits import require_within
from shardkit.core.fields import Array, Bytes, Field, Image, Scalar, Text
from shardkit.formats.mds.header import WORD, words
from shardkit.formats.values import (
    HEAD_BYTES,
    LongInteger,
    RicherImage,
    Strings,
    describe_array,
    describe_file,
    is_named_like_values,
    upright_size,
)
from shardkit.pixels import codec
from shardkit.pixels.values import describe_values

_DTYPES = {
    8: "uint8",
    9: "int8",
    16: "uint16",
    17: "int16",
    18: "float16",
    32: "uint32",
    33: "int32",
    34: "float32",
    64: "uint64",
    65: "int64",
    66: "float64",
}
"""By the byte that stands for them in an array that states its own dtype."""
_ARRAY = re.compile(rf"ndarray(?::({'|'.join(_DTYPES.values())})(?::([\d, ]+))?)?:?")


class Encoding:
    """Bytes that are left as they are, and the base of the encodings that mean more."""

    field: Field | None = Bytes()
    """The field of every value, or None if `describe` has to look at each."""
    is_text = False
    """Whether the bytes are text, whatever they mean."""
    note = ""
    """What to tell the user, worded to follow the column's name."""

    def describe(self, name: str, data: bytes) -> Field:
        """The field that a value of the column `name` suggests."""
        assert self.field
        return self.field

    def decode(self, data: bytes, field: Field) -> Any:
        """The value in a form that `field` can take."""
        return data

    def image_size(self, data: bytes) -> tuple[int, int]:
        """The height and width of a value that is an image."""
        return upright_size(data)


class _AsItIs(Encoding):
    def __init__(self, field: Field, note: str = "") -> None:
        self.field, self.note, self.is_text = field, note, field == Text()


class _Png(Encoding):
    field = None

    @override
    def describe(self, name: str, data: bytes) -> Field:
        return describe_file(name, data[:HEAD_BYTES], lambda: data)


class _WrittenFloat(Encoding):
    field, is_text = Scalar("float64"), True

    @override
    def decode(self, data: bytes, field: Field) -> float:
        try:
            return float(data)
        except ValueError:
            raise DataError(f"{data[:40]!r} is not a number") from None


class _WrittenInteger(Encoding):
    field, is_text = None, True

    @override
    def describe(self, name: str, data: bytes) -> Field:
        return Scalar("int64") if -(2**63) <= self.decode(data, Scalar()) < 2**63 else LongInteger()

    @override
    def decode(self, data: bytes, field: Field) -> int:
        try:
            return int({b"True": b"1", b"False": b"0"}.get(data, data))  # A bool is an int too.
        except ValueError:
            raise DataError(f"{data[:40]!r} is not an integer") from None


class _Numbers(Encoding):
    """An array's elements, after its dtype and its shape unless the column states those."""

    def __init__(self, dtype: str | None, shape: tuple[int, ...] | None) -> None:
        self._dtype, self._shape = dtype, shape
        self.field = None if shape is None else describe_array(np.dtype(dtype), shape)

    @override
    def describe(self, name: str, data: bytes) -> Field:
        values = self.decode(data, Bytes())
        return describe_array(values.dtype, values.shape)

    @override
    def decode(self, data: bytes, field: Field) -> NDArray[Any]:
        dtype, shape, start = self._dtype, self._shape, 0
        try:
            if dtype is None:
                dtype, start = _DTYPES[data[0]], 1
            if shape is None:
                rank, size_code = divmod(data[start], 4)
                sizes = np.frombuffer(data, f"<u{2**size_code}", rank, start + 1)
                shape, start = tuple(sizes.tolist()), start + 1 + sizes.nbytes
            return np.frombuffer(data[start:], dtype).reshape(shape)
        except (ValueError, KeyError, IndexError, OverflowError):
            raise DataError(f"its {len(data)} bytes are not the array that they state") from None


class _Pixels(Encoding):
    """A width, a height, the length of Pillow's mode, that mode, and the pixels."""

    field = None

    def _image(self, data: bytes) -> PIL.Image.Image:
        try:
            width, height, mode_bytes = words(data, 0, 3).tolist()
            start = 3 * WORD + mode_bytes
            require_within("pixels", width * height, "the image's pixels")
            if width * height > 8 * len(data):  # No mode takes less than a bit a pixel.
                raise ValueError("it is cut short")
            mode = data[3 * WORD : start].decode()
            return PIL.Image.frombytes(mode, (width, height), data[start:])
        except (ValueError, OverflowError) as error:
            raise DataError(f"the image is damaged ({error})") from None

    @override
    def describe(self, name: str, data: bytes) -> Field:
        image = self._image(data)
        has_one_band = len(image.getbands()) == 1
        is_picture = image.mode in ("1", "L") and not is_named_like_values(name)
        if has_one_band and not is_picture:
            return Array(*describe_values(image), ("y", "x"))
        return RicherImage() if image.has_transparency_data else Image()

    @override
    def decode(self, data: bytes, field: Field) -> NDArray[Any]:
        image = self._image(data)
        if not isinstance(field, Image):
            return np.asarray(image)
        if image.mode in ("P", "PA"):
            raise DataError("the writer dropped the image's palette; read it as an Array")
        try:
            return codec.from_pillow(image)
        except ValueError as error:
            raise DataError(f"the image has no RGB form ({error})") from None

    @override
    def image_size(self, data: bytes) -> tuple[int, int]:
        image = self._image(data)
        return image.height, image.width


class _Images(Encoding):
    """Perhaps some unused bytes, then a count, the size of each image, and the images."""

    field = None
    note = (
        "holds lists of images, which are decoded to 8-bit RGB (N, H, W, 3) unless a sample's "
        "differ in size; raw keeps a field's bytes"
    )

    def __init__(self, of_each: Encoding, unused_bytes: int) -> None:
        self._of_each, self._count_at = of_each, unused_bytes

    def _parts(self, data: bytes) -> list[bytes]:
        sizes_at = self._count_at + WORD
        count = int.from_bytes(data[self._count_at : sizes_at], "little")
        sizes = words(data, sizes_at, count).tolist()
        bounds = list(itertools.accumulate(sizes, initial=sizes_at + WORD * count))
        if bounds[-1] != len(data):
            raise DataError("the sizes in its list of images are damaged")
        return [data[start:end] for start, end in itertools.pairwise(bounds)]

    @override
    def describe(self, name: str, data: bytes) -> Field:
        parts = self._parts(data)
        sizes = set(map(self._of_each.image_size, parts))
        if len(sizes) > 1:
            return Strings(are_text=False)
        shape = (len(parts), *min(sizes, default=(0, 0)), 3)
        require_within("sample_bytes", math.prod(shape), "the size of its images")
        return Array("uint8", shape, ("frame", "y", "x", "channel"))

    @override
    def decode(self, data: bytes, field: Field) -> NDArray[Any] | list[bytes]:
        images = [self._of_each.decode(part, Image()) for part in self._parts(data)]
        if isinstance(field, Strings):
            return list(map(codec.to_file, images))
        frames = [codec.decode(Image().check(image)) for image in images]
        if len({frame.shape for frame in frames}) > 1:
            raise DataError("its images differ in size; read it as Bytes")
        return np.stack(frames) if frames else np.zeros((0, 0, 0, 3), np.uint8)


_BY_NAME = {
    "bytes": Encoding(),
    "pkl": _AsItIs(Bytes(), "is pickled. It stays bytes, since unpickling can run any code"),
    "str": _AsItIs(Text()),
    "json": _AsItIs(Text()),
    "str_decimal": _AsItIs(Text()),
    "str_int": _WrittenInteger(),
    "str_float": _WrittenFloat(),
    "int": _Numbers("int64", ()),
    **{dtype: _Numbers(dtype, ()) for dtype in _DTYPES.values()},
    "jpeg": _AsItIs(Image()),
    "png": _Png(),
    "pil": _Pixels(),
    "list[jpeg]": _Images(Encoding(), WORD),
    "list[png]": _Images(Encoding(), WORD),
    "list[pil]": _Images(_Pixels(), WORD),
    "jpeg_array": _Images(Encoding(), 0),
    "jpegarray": _Images(Encoding(), 0),
}


def encoding_named(name: str) -> Encoding:
    """The encoding of a column. One that is not known leaves the bytes as they are, with a note."""
    if name in _BY_NAME:
        return _BY_NAME[name]
    if match := _ARRAY.fullmatch(name):
        dtype, sizes = match.groups()
        shape = tuple(map(int, re.findall(r"\d{1,20}", sizes))) if sizes else None
        return _Numbers(dtype, shape)
    return _AsItIs(Bytes(), f"has the unknown encoding {name!r}, and stays bytes")
