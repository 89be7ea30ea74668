"""What `tf.io.serialize_tensor` writes: a TensorProto of a dtype, a shape and the elements."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.formats.protobuf import DELIMITED, VARINT, fields, read_varint

# Field numbers of TensorProto, TensorShapeProto and its Dim.
_DTYPE, _SHAPE, _CONTENT, _STRINGS = 1, 2, 4, 8
_DIM, _SIZE = 2, 1

_STRING, _BFLOAT16 = 7, 14
_DTYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    8: "complex64",
    9: "int64",
    10: "bool",
    _BFLOAT16: "uint16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
}
_DTYPE_TAG, _SHAPE_TAG = bytes([_DTYPE << 3 | VARINT]), bytes([_SHAPE << 3 | DELIMITED])


def parse_tensor(data: bytes) -> NDArray[Any] | None:
    """The numbers of a serialised tensor, or None unless every byte of `data` fits one.

    bfloat16, which NumPy lacks, becomes float32 with the same values.
    """
    parts = _parts(data)
    if parts is None or parts.keys() - {_DTYPE, _SHAPE, _CONTENT} or data[1] not in _DTYPES:
        return None
    dtype = np.dtype(_DTYPES[data[1]])
    start, end = parts.get(_CONTENT, (0, 0))
    try:
        shape = _shape(data, *parts[_SHAPE])
        if math.prod(shape) * dtype.itemsize != end - start:
            return None
        values = np.frombuffer(data[start:end], dtype).reshape(shape)
    except (DataError, ValueError):
        return None
    if data[1] == _BFLOAT16:
        return np.asarray(values.astype(np.uint32) << 16).view(np.float32)
    return values


def is_string_tensor(data: bytes) -> bool:
    """Whether some bytes are a serialised tensor of strings."""
    parts = _parts(data)
    return parts is not None and data[1] == _STRING and parts.keys() == {_DTYPE, _SHAPE, _STRINGS}


def _parts(data: bytes) -> dict[int, tuple[int, int]] | None:
    """Where each field lies, if `data` is a whole message that starts as a tensor does."""
    if data[:1] != _DTYPE_TAG or data[2:3] != _SHAPE_TAG:
        return None
    try:
        return {number: (start, end) for number, _, start, end in fields(data, 0, len(data))}
    except DataError:
        return None


def _shape(data: bytes, start: int, end: int) -> list[int]:
    shape = []
    for number, wire_type, dim_start, dim_end in fields(data, start, end):
        if (number, wire_type) != (_DIM, DELIMITED):
            raise DataError("it is not a tensor's shape")
        places = {number: at for number, _, at, _ in fields(data, dim_start, dim_end)}
        # A size of zero is left out.
        shape.append(read_varint(data, places[_SIZE], dim_end)[0] if _SIZE in places else 0)
    return shape
