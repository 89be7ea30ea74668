"""DALI's TFRecord reader, made safe for records that lack a feature or hold a wrong one.

DALI fills whatever a record does not give with uninitialised memory. So files from other tools
are checked once. Where a feature is absent from some records, it is read from a small repaired
copy by a second reader with the same options and seed, which goes through the same order.
DALI reads no more than one string of a feature, so the copy also holds lists of strings, each as
one string of padded rows with its shape.
"""

import functools
import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from nvidia.dali import fn, tfrecord, types

from shardkit.base.errors import DataError, UsageError
from shardkit.core.fields import Array, Field, Scalar
from shardkit.formats.base import Layout
from shardkit.formats.protobuf import encode_varint
from shardkit.formats.tfrecord import framing
from shardkit.formats.tfrecord.example import Found, find_features
from shardkit.formats.tfrecord.features import SHAPE_SUFFIX, Kind, kind_of
from shardkit.formats.tfrecord.writer import example_record
from shardkit.loaders.dali.features import KINDS, FixedLength, Spec, VariableLength, as_spec
from shardkit.loaders.dali.indexes import (
    index_for,
    index_of_records,
    listed_records,
    require_one_each,
)
from shardkit.storage.derived import derived
from shardkit.storage.reading import OpenFile

_log = logging.getLogger(__name__)

_DALI_LISTS = {
    Kind.BYTES: (tfrecord.string, ""),
    Kind.FLOAT: (tfrecord.float32, 0.0),
    Kind.INT64: (tfrecord.int64, 0),
}
_ROWS_SHAPE = "/shardkit/shape"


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
    files: list[Path],
    features: Mapping[str, Any],
    options: dict[str, Any],
    indexes: Sequence[Path] | None = None,
) -> dict[str, Any]:
    """Nodes for the features that the user lists, from files that are checked against them.

    The user's own `indexes` choose which records are read, and in what order.
    """
    wanted = {name: as_spec(name, feature) for name, feature in features.items()}
    specs = _with_shapes(wanted)
    if indexes:
        require_one_each(files, indexes)
    chosen = list(map(listed_records, files, indexes or ()))
    lacking = _survey(files, specs)
    repaired = {n: spec for n, spec in specs.items() if n in lacking or _is_string_list(spec)}
    whole = {name: spec for name, spec in specs.items() if name not in repaired}
    nodes = (
        _read(files, whole, options, list(map(index_of_records, files, chosen))) if whole else {}
    )
    if repaired:
        copies = [
            derived([file], f"repaired {repaired}", functools.partial(_repair, file, repaired))
            for file in files
        ]
        if whole:
            options = options | {"name": None}  # The first reader has the name.
        stored = _with_shapes(_as_in_copy(repaired))
        nodes |= _read(copies, stored, options, list(map(index_of_records, copies, chosen)))
    return _shaped(_as_in_copy(wanted), nodes)


def _survey(files: list[Path], specs: Mapping[str, Spec]) -> set[str]:
    """Check the files, log what looks like a mistake, and give the features that a record lacks."""
    lacking: set[str] = set()
    cut: set[str] = set()
    never = set(specs)
    for file in files:
        scan = functools.partial(_presence, file, specs)
        absent, present, several = json.loads(derived([file], f"survey {specs}", scan).read_bytes())
        lacking.update(absent)
        never.difference_update(present)
        cut.update(several)
    for name in sorted(never):
        _log.warning("No record has the feature %r; check its name", name)
    for name in sorted(cut):
        _log.warning(
            "Some records have several strings in the feature %r, and only the first is read; "
            "VariableLength('bytes') reads them all",
            name,
        )
    return lacking


def _is_string_list(spec: Spec) -> bool:
    if spec.dtype != "bytes":
        return False
    return isinstance(spec, VariableLength) or math.prod(spec.shape) != 1


def _as_in_copy(specs: Mapping[str, Spec]) -> dict[str, Spec]:
    """The features as a repaired copy holds them."""
    stored = dict(specs)
    for name, spec in specs.items():
        if _is_string_list(spec):
            stored[name] = FixedLength("bytes", shape_from=name + _ROWS_SHAPE)
    return stored


def _with_shapes(features: Mapping[str, Spec]) -> dict[str, Spec]:
    """The features, together with those that hold their shapes."""
    for name, spec in features.items():
        is_reshaped = spec.shape_from or (
            spec.view_as if isinstance(spec, FixedLength) else spec.row
        )
        if _is_string_list(spec) and is_reshaped:
            raise UsageError(
                f"feature {name!r} is a list of strings, which come as rows of uint8; "
                "leave out row, view_as and shape_from"
            )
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
        kind = _DALI_LISTS[KINDS[spec.dtype]]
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
    file: Path, specs: Mapping[str, Spec]
) -> Iterator[tuple[bytes, dict[str, Found | None]]]:
    """Check each record, and give its bytes and where its features lie: None if absent."""
    with OpenFile(file).mapped() as whole:
        offset = 0
        for number, size in enumerate(framing.record_sizes(file, whole)):
            try:
                data = whole[offset + framing.HEADER_BYTES : offset + size - framing.FOOTER_BYTES]
                found = find_features(data, 0, len(data))
                record: dict[str, Found | None] = dict.fromkeys(specs)
                for name, spec in specs.items():
                    feature = found.get(name)
                    kind, length = (feature.kind, feature.length(data)) if feature else (None, 0)
                    _check(name, spec, kind, length, specs)
                    if kind:
                        record[name] = feature
            except DataError as error:
                raise DataError(f"{file}, record {number} at offset {offset}: {error}") from None
            yield data, record
            offset += size


def _check(
    name: str, spec: Spec, kind: Kind | None, length: int, specs: Mapping[str, Spec]
) -> None:
    if kind is None:
        if isinstance(spec, FixedLength) and spec.default is None:
            raise DataError(f"feature {name!r} is absent; check its name, or give it a default")
        if any(other.shape_from == name for other in specs.values()):
            raise DataError(f"the shape feature {name!r} is absent; check its name")
    elif kind != KINDS[spec.dtype]:
        raise DataError(f"feature {name!r} is a {kind.name.lower()} list, not {spec.dtype}")
    elif _is_cut(spec, length):
        return
    elif isinstance(spec, FixedLength) and length != math.prod(spec.shape):
        raise DataError(
            f"feature {name!r} has {length} values, not {math.prod(spec.shape)}; "
            "mend its shape, or use VariableLength"
        )
    elif isinstance(spec, VariableLength) and length % math.prod(spec.row):
        raise DataError(f"feature {name!r} has {length} values, which are not rows of {spec.row}")


def _is_cut(spec: Spec, length: int) -> bool:
    """Whether only the first of a feature's strings is read, as DALI does."""
    return spec.dtype == "bytes" and not _is_string_list(spec) and length > 1


def _presence(file: Path, specs: Mapping[str, Spec]) -> bytes:
    """The features that some record lacks, that some record has, and that some record has cut."""
    absent, present, cut = set(), set(), set()
    for _, record in _records(file, specs):
        for name, found in record.items():
            if found is None:
                absent.add(name)
                continue
            present.add(name)
            if _is_cut(specs[name], len(found.spans)):
                cut.add(name)
    return json.dumps([sorted(absent), sorted(present), sorted(cut)]).encode()


def _repair(file: Path, specs: Mapping[str, Spec]) -> bytes:
    """A TFRecord file with only these features, and their defaults where a record lacks them."""
    defaults = {name: _packed_default(spec) for name, spec in specs.items()}
    pieces = []
    for data, record in _records(file, specs):
        values = []
        for name, found in record.items():
            spec = specs[name]
            if not _is_string_list(spec):
                packed = found.packed(data) if found else defaults[name]
                values.append((name, KINDS[spec.dtype], packed))
            elif found:
                values += _as_rows(name, spec, [data[start:end] for start, end in found.spans])
            else:
                count = math.prod(spec.shape) if isinstance(spec, FixedLength) else 0
                values += _as_rows(name, spec, [defaults[name]] * count)
        pieces += example_record(values)
    return b"".join(pieces)


def _as_rows(name: str, spec: Spec, strings: list[bytes]) -> list[tuple[str, Kind, bytes]]:
    """Strings as two features: one string of rows padded with zeros, and their shape."""
    width = max(map(len, strings), default=0)
    counts = spec.shape if isinstance(spec, FixedLength) else [len(strings)]
    rows = b"".join(string.ljust(width, b"\0") for string in strings)
    shape = b"".join(map(encode_varint, [*counts, width]))
    return [(name, Kind.BYTES, rows), (name + _ROWS_SHAPE, Kind.INT64, shape)]


def _packed_default(spec: Spec) -> bytes:
    if isinstance(spec, VariableLength):
        return b""
    if spec.dtype == "bytes":
        return spec.default.encode() if isinstance(spec.default, str) else bytes(spec.default)
    values = np.broadcast_to(np.array(spec.default, spec.dtype), spec.shape).ravel()
    if spec.dtype == "float32":
        return values.tobytes()
    return b"".join(map(encode_varint, values.tolist()))
