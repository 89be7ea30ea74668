"""What to read from other tools' TFRecords, in shardkit's terms or in DALI's."""

import struct
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nvidia.dali import Pipeline, fn, tfrecord

from shardkit.base.errors import UnsupportedVersionError, UsageError
from shardkit.formats import protobuf
from shardkit.formats.tfrecord.features import Kind
from shardkit.formats.tfrecord.framing import format_index
from shardkit.formats.tfrecord.writer import example_record

ListType = Literal["bytes", "float32", "int64"]

KINDS = {"bytes": Kind.BYTES, "float32": Kind.FLOAT, "int64": Kind.INT64}

_DALI_TYPES: dict[int, ListType] = {
    tfrecord.string: "bytes",
    tfrecord.float32: "float32",
    tfrecord.int64: "int64",
}

# Field numbers in DALI's serialised pipelines: of a pipeline, an operator, and an argument.
_OPERATORS = 5
_ARGUMENTS = 4
_NAME, _FLOATS, _INTS, _STRINGS, _BOOLS, _PARTS = 1, 3, 4, 5, 6, 7


@dataclass(frozen=True)
class FixedLength:
    """A feature with the same number of values in each record.

    A record without it takes `default`, and with no default it is an error. "bytes" is one string,
    as uint8; with a shape of several, each string is a row, padded with zeros to the longest.
    `view_as` gives the dtype of the raw elements in a string, and `shape_from` names an int64
    feature with its shape.
    """

    dtype: ListType
    shape: Sequence[int] = ()
    default: Any = None
    view_as: str | None = None
    shape_from: str | None = None


@dataclass(frozen=True)
class VariableLength:
    """A list of any length, empty where a record lacks it.

    `row=(4,)` gives boxes as (n, 4). `shape_from` names an int64 feature with the whole shape.
    Of "bytes", each string is a row of uint8, padded with zeros to the record's longest.
    """

    dtype: ListType
    row: Sequence[int] = ()
    shape_from: str | None = None


Spec = FixedLength | VariableLength


def as_spec(name: str, feature: object) -> Spec:
    """A feature as the user gave it, which may be DALI's `FixedLenFeature` or `VarLenFeature`."""
    if isinstance(feature, tfrecord.Feature):
        return _from_dali(feature)
    if not isinstance(feature, Spec) or feature.dtype not in KINDS:
        raise UsageError(
            f"feature {name!r} must be DALI's FixedLenFeature or VarLenFeature, or a FixedLength "
            f"or VariableLength with a dtype of {', '.join(KINDS)}; got {feature!r}"
        )
    return feature


def _from_dali(feature: Any) -> Spec:
    """DALI's features show nothing to Python, so this reads one back from a serialised pipeline."""
    pipeline = _reader_of(feature, "unread", "unread")
    try:
        (operator,) = _values(pipeline.serialize(), _OPERATORS)
        (element,) = _values(_by_name(_values(operator, _ARGUMENTS))["features"], _PARTS)
        parts = _by_name(_values(element, _PARTS))
        dtype = _DALI_TYPES[_numbers(parts["type"], _INTS)[0]]
        (is_fixed,) = _numbers(parts["has_shape"], _BOOLS)
        shape, default = _numbers(parts["shape"], _INTS), _default(parts["default_value"], dtype)
    except (LookupError, ValueError):
        raise UnsupportedVersionError(
            "shardkit cannot read the features of this version of DALI; use FixedLength and "
            "VariableLength from shardkit.loaders.dali, or install version 2.4 of it"
        ) from None
    if is_fixed:
        return FixedLength(dtype, tuple(shape), default)
    return VariableLength(dtype, () if dtype == "bytes" else _row_of(feature, dtype))


def _row_of(feature: Any, dtype: ListType) -> tuple[int, ...]:
    """A `VarLenFeature`'s partial shape. It is not serialised, but shows in an empty list."""
    record = b"".join(example_record([("feature", KINDS[dtype], b"")]))
    with tempfile.TemporaryDirectory() as folder:
        file, index = Path(folder, "record"), Path(folder, "index")
        file.write_bytes(record)
        index.write_bytes(format_index([len(record)]))
        (batch,) = _reader_of(feature, str(file), str(index)).run()
        return tuple(batch.shape()[0][1:])


def _reader_of(feature: Any, path: str, index_path: str) -> Any:
    pipeline = Pipeline(batch_size=1, num_threads=1, device_id=None)
    with pipeline:
        nodes = fn.readers.tfrecord(path=path, index_path=index_path, features={"feature": feature})
        pipeline.set_outputs(nodes["feature"])
    return pipeline


def _default(argument: bytes, dtype: ListType) -> Any:
    if dtype == "bytes":
        return _values(argument, _STRINGS)[0]
    if dtype == "float32":
        return struct.unpack("<f", _values(argument, _FLOATS)[0])[0]
    return _numbers(argument, _INTS)[0]


def _values(message: bytes, wanted: int) -> list[bytes]:
    fields = protobuf.fields(message, 0, len(message))
    return [message[start:end] for number, _, start, end in fields if number == wanted]


def _numbers(message: bytes, wanted: int) -> list[int]:
    unsigned = protobuf.decode_varints(b"".join(_values(message, wanted)))
    return [number - 2**64 if number >= 2**63 else number for number in unsigned]


def _by_name(arguments: list[bytes]) -> dict[str, bytes]:
    return {_values(argument, _NAME)[0].decode(): argument for argument in arguments}
