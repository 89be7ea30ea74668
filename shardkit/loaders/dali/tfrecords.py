"""DALI's TFRecord reader, made safe for records that lack a feature or hold a wrong one.

DALI fills whatever a record does not give with uninitialised memory. So files from other tools
are checked once. Where a feature is absent from some records, it is read from a small repaired
copy by a second reader with the same options and seed, which goes through the same order.
"""

import functools
import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike
from nvidia.dali import fn, tfrecord, types

from shardkit.base.errors import DataError, UsageError
from shardkit.core.fields import Array, Field, Scalar
from shardkit.formats.base import Layout
from shardkit.formats.protobuf import encode_varint
from shardkit.formats.tfrecord import framing
from shardkit.formats.tfrecord.example import find_features
from shardkit.formats.tfrecord.features import SHAPE_SUFFIX, Kind, kind_of
from shardkit.formats.tfrecord.writer import example_record
from shardkit.loaders.dali.indexes import index_for
from shardkit.storage.derived import derived
from shardkit.storage.reading import OpenFile

_log = logging.getLogger(__name__)

ListType = Literal["bytes", "float32", "int64"]

_KINDS = {"bytes": Kind.BYTES, "float32": Kind.FLOAT, "int64": Kind.INT64}
_DALI_LISTS = {
    Kind.BYTES: (tfrecord.string, ""),
    Kind.FLOAT: (tfrecord.float32, 0.0),
    Kind.INT64: (tfrecord.int64, 0),
}


@dataclass(frozen=True)
class FixedLength:
    """A feature with the same number of values in each record; "bytes" is one string, as uint8.

    A record without it takes `default`, and with no default it is an error. `view_as` gives the
    dtype of the raw elements in a string, and `shape_from` names an int64 feature with its shape.
    """

    dtype: ListType
    shape: Sequence[int] = ()
    default: Any = None
    view_as: str | None = None
    shape_from: str | None = None


@dataclass(frozen=True)
class VariableLength:
    """A list of numbers of any length, empty where a record lacks it.

    `row=(4,)` gives boxes as (n, 4). `shape_from` names an int64 feature with the whole shape.
    """

    dtype: Literal["float32", "int64"]
    row: Sequence[int] = ()
    shape_from: str | None = None


Spec = FixedLength | VariableLength


def dali_type(dtype: DTypeLike) -> Any:
    """DALI's type for a NumPy dtype. A complex one raises UsageError."""
    if np.dtype(dtype).kind == "c":
        raise UsageError("DALI has no complex type; leave the field out, or use DaliLoader")
    return types.to_dali_type(np.dtype(dtype).type)


def schema_nodes(
    files: list[Path], indexes: list[Path], layout: Layout, options: dict[str, Any]
) -> dict[str, Any]:
    """Nodes for shardkit's own files, whose records are known to be whole."""
    specs = {}
    for name, field in layout.schema.items():
        specs[layout.names[name]] = _spec_of(field, layout.names[name])
    found = _shaped(specs, _read(files, _with_shapes(specs), options, indexes))
    return {
        name: _as_declared(found[layout.names[name]], field)
        for name, field in layout.schema.items()
    }


def _spec_of(field: Field, stored_name: str) -> Spec:
    if not isinstance(field, Array | Scalar):
        return FixedLength("bytes")
    kind = kind_of(field)
    shape_from = None if field.dense else stored_name + SHAPE_SUFFIX
    if kind == Kind.BYTES:
        return FixedLength("bytes", view_as=field.dtype.name, shape_from=shape_from)
    return VariableLength("int64" if kind == Kind.INT64 else "float32", shape_from=shape_from)


def _as_declared(node: Any, field: Field) -> Any:
    """The node of a dense field, with the field's shape and dtype. Others are already right."""
    if not field.dense:
        return node
    shape, dtype = field.dense
    node = fn.reshape(node, shape=list(shape)) if shape else node[0]
    if kind_of(field) != Kind.INT64 or dtype == np.int64:
        return node
    if dtype == np.uint64:
        return fn.reinterpret(node, dtype=dali_type(dtype))
    return fn.cast(node, dtype=dali_type(dtype))


def feature_nodes(
    files: list[Path], features: Mapping[str, Spec], options: dict[str, Any]
) -> dict[str, Any]:
    """Nodes for the features that the user lists, from files that are checked against them."""
    specs = _with_shapes(features)
    lacking: set[str] = set()
    never = set(specs)
    for file in files:
        scan = functools.partial(_presence, file, specs)
        absent, present = json.loads(derived([file], f"presence {specs}", scan).read_bytes())
        lacking.update(absent)
        never.difference_update(present)
    for name in sorted(never):
        _log.warning("No record has the feature %r; check its name", name)
    whole = {name: spec for name, spec in specs.items() if name not in lacking}
    repaired = {name: spec for name, spec in specs.items() if name in lacking}
    nodes = _read(files, whole, options) if whole else {}
    if repaired:
        copies = [
            derived([file], f"repaired {repaired}", functools.partial(_repair, file, repaired))
            for file in files
        ]
        if whole:
            options = options | {"name": None}  # The first reader has the name.
        nodes |= _read(copies, repaired, options)
    return _shaped(features, nodes)


def _with_shapes(features: Mapping[str, Spec]) -> dict[str, Spec]:
    """The features, checked, together with those that hold their shapes."""
    for name, spec in features.items():
        if not isinstance(spec, Spec) or spec.dtype not in _KINDS:
            raise UsageError(
                f"feature {name!r} must be a FixedLength or VariableLength from "
                f"shardkit.loaders.dali, with a dtype of {', '.join(_KINDS)}; got {spec!r}"
            )
        if spec.dtype == "bytes" and (isinstance(spec, VariableLength) or tuple(spec.shape)):
            raise UsageError(f"feature {name!r}: DALI reads one string; use FixedLength('bytes')")
    shapes = {s.shape_from: VariableLength("int64") for s in features.values() if s.shape_from}
    return {**shapes, **features}


def _read(
    files: list[Path],
    specs: Mapping[str, Spec],
    options: dict[str, Any],
    indexes: Sequence[Path] = (),
) -> dict[str, Any]:
    declared = {}
    for name, spec in specs.items():
        kind = _DALI_LISTS[_KINDS[spec.dtype]]
        if isinstance(spec, FixedLength):
            declared[name] = tfrecord.FixedLenFeature(list(spec.shape), *kind)
        elif spec.row:
            declared[name] = tfrecord.VarLenFeature(list(spec.row), *kind)
        else:
            declared[name] = tfrecord.VarLenFeature(*kind)
    indexes = indexes or [index_for(file) for file in files]
    paths, index_paths = list(map(str, files)), list(map(str, indexes))
    return dict(
        fn.readers.tfrecord(path=paths, index_path=index_paths, features=declared, **options)
    )


def _shaped(features: Mapping[str, Spec], nodes: dict[str, Any]) -> dict[str, Any]:
    shaped = {}
    for name, spec in features.items():
        node = nodes[name]
        if isinstance(spec, FixedLength) and spec.view_as:
            node = fn.reinterpret(node, dtype=dali_type(spec.view_as))
        if spec.shape_from:
            node = fn.reshape(node, fn.cast(nodes[spec.shape_from], dtype=types.INT32))
        shaped[name] = node
    return shaped


def _records(
    file: Path, specs: Mapping[str, Spec], read: bool
) -> Iterator[dict[str, bytes | None]]:
    """Check each record, and give its features: None if absent, and their values if `read`."""
    with OpenFile(file).mapped() as whole:
        offset = 0
        for number, size in enumerate(framing.record_sizes(file, whole)):
            try:
                data = whole[offset + framing.HEADER_BYTES : offset + size - framing.FOOTER_BYTES]
                found = find_features(data, 0, len(data))
                record: dict[str, bytes | None] = dict.fromkeys(specs)
                for name, spec in specs.items():
                    feature = found.get(name)
                    kind, length = (feature.kind, feature.length(data)) if feature else (None, 0)
                    _check(name, spec, kind, length, specs)
                    if feature and kind:
                        record[name] = feature.packed(data) if read else b""
            except DataError as error:
                raise DataError(f"{file}, record {number} at offset {offset}: {error}") from None
            yield record
            offset += size


def _check(
    name: str, spec: Spec, kind: Kind | None, length: int, specs: Mapping[str, Spec]
) -> None:
    if kind is None:
        if isinstance(spec, FixedLength) and spec.default is None:
            raise DataError(f"feature {name!r} is absent; check its name, or give it a default")
        if any(other.shape_from == name for other in specs.values()):
            raise DataError(f"the shape feature {name!r} is absent; check its name")
    elif kind != _KINDS[spec.dtype]:
        raise DataError(f"feature {name!r} is a {kind.name.lower()} list, not {spec.dtype}")
    elif isinstance(spec, FixedLength) and length != math.prod(spec.shape):
        raise DataError(
            f"feature {name!r} has {length} values, not {math.prod(spec.shape)}; "
            "mend its shape, or use VariableLength"
        )
    elif isinstance(spec, VariableLength) and length % math.prod(spec.row):
        raise DataError(f"feature {name!r} has {length} values, which are not rows of {spec.row}")


def _presence(file: Path, specs: Mapping[str, Spec]) -> bytes:
    """The features that some record lacks, and those that some record has."""
    records = _records(file, specs, read=False)
    absent, present = set(), set()
    for record in records:
        for name, value in record.items():
            if value is None:
                absent.add(name)
            else:
                present.add(name)
    return json.dumps([sorted(absent), sorted(present)]).encode()


def _repair(file: Path, specs: Mapping[str, Spec]) -> bytes:
    """A TFRecord file with only these features, and their defaults where a record lacks them."""
    defaults = {name: _packed_default(spec) for name, spec in specs.items()}
    pieces = []
    for record in _records(file, specs, read=True):
        pieces += example_record(
            (name, _KINDS[specs[name].dtype], defaults[name] if value is None else value)
            for name, value in record.items()
        )
    return b"".join(pieces)


def _packed_default(spec: Spec) -> bytes:
    if isinstance(spec, VariableLength):
        return b""
    if spec.dtype == "bytes":
        return spec.default.encode() if isinstance(spec.default, str) else bytes(spec.default)
    values = np.broadcast_to(np.array(spec.default, spec.dtype), spec.shape).ravel()
    if spec.dtype == "float32":
        return values.tobytes()
    return b"".join(map(encode_varint, values.tolist()))
