"""Caffe's LMDB databases of Datums, read only."""

import math
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.extras import needs
from shardkit.base.forks import PerProcess, this_process
from shardkit.core.fields import Array, Field, Image, Scalar
from shardkit.core.schema import KEY
from shardkit.formats import protobuf
from shardkit.formats.base import FileType, damaged
from shardkit.formats.records import Record, Records
from shardkit.formats.values import describe_bytes
from shardkit.storage import paths
from shardkit.storage.pinning import Stamp
from shardkit.storage.reading import File, OpenFile

_MAGIC = b"\xde\xc0\xef\xbe"
_CHANNELS, _HEIGHT, _WIDTH, _DATA, _LABEL, _FLOATS, _ENCODED = range(1, 8)

# LMDB allows one handle on a file in a process, so a child must close the one that it inherits.
_databases: dict[str, tuple[object, Any]] = {}
_opening = PerProcess(threading.Lock)


def _database(lmdb: Any, path: str, file: OpenFile) -> Any:
    """This process's handle on an open file. It takes the place of one on another version."""
    state = this_process(), Stamp.of(file.descriptor)
    if path in _databases and _databases[path][0] != state:
        _databases.pop(path)[1].close()
    if path not in _databases:
        # By its descriptor, since the path may lead to another file by now.
        opened = f"/dev/fd/{file.descriptor}"
        database = lmdb.open(opened, subdir=False, readonly=True, lock=False, max_spare_txns=0)
        if (database.info()["last_pgno"] + 1) * database.stat()["psize"] > file.size:
            database.close()  # Reading would end in SIGBUS.
            raise damaged(path, file.size, "the LMDB file is cut short")
        _databases[path] = state, database
    return _databases[path][1]


@contextmanager
def _transaction(file: File) -> Iterator[Any]:
    with needs("lmdb"):
        import lmdb
    path = str(paths.local(paths.locate(file.path), "LMDB").resolve())
    assert isinstance(file, OpenFile)
    file.confirm()
    try:
        with _opening.get():
            database = _database(lmdb, path, file)
        with database.begin() as transaction:
            yield transaction
    except lmdb.Error as error:
        raise DataError(
            f"{path} cannot be read ({error}); close it elsewhere, or copy it again"
        ) from None
    finally:
        file.confirm()


def parse_datum(value: bytes) -> Record:
    """The values in a Caffe Datum.

    `image` is a file's bytes, or pixels as (H, W, C) RGB. Floats are `data`, as (C, H, W).
    """
    numbers, content, floats = {}, b"", []
    for number, kind, start, end in protobuf.fields(value, 0, len(value)):
        if kind == protobuf.VARINT:
            numbers[number] = protobuf.decode_varint(value[start:end])
        elif number == _DATA:
            content = value[start:end]
        elif number == _FLOATS:
            floats.append(value[start:end])
    record: Record = {}
    shape = [numbers.get(axis, 0) for axis in (_CHANNELS, _HEIGHT, _WIDTH)]
    channels, count, float_bytes = shape[0], math.prod(shape), b"".join(floats)
    if content and not numbers.get(_ENCODED) and len(content) == count:
        pixels = np.frombuffer(content, np.uint8).reshape(shape).transpose(1, 2, 0)
        record["image"] = pixels[..., ::-1] if channels == 3 else pixels  # Caffe stores BGR.
    elif content:
        record["image"] = content
    elif float_bytes and len(float_bytes) == 4 * count:
        record["data"] = np.frombuffer(float_bytes, "<f4").reshape(shape)
    else:
        raise DataError("it is not a Caffe Datum with an image")
    if _LABEL in numbers:
        record["label"] = np.array(numbers[_LABEL], np.uint64).view(np.int64)
    return record


class _Records(Records):
    def __init__(self, file: File, index: bytes) -> None:
        with _transaction(file) as transaction:
            self._keys: list[bytes] = list(transaction.cursor().iternext(values=False))
        self.count = len(self._keys)

    @override
    def read(self, file: File, row: int, names: Collection[str] | None = None) -> Record:
        with _transaction(file) as transaction:
            record = parse_datum(transaction.get(self._keys[row]) or b"")
        return {KEY: self._keys[row].decode(errors="surrogateescape"), **record}

    @override
    def describe(self, file: File, row: int) -> dict[str, Field]:
        record = self.read(file, row)
        fields: dict[str, Field] = {}
        image = record.get("image")
        if image is None:
            fields["data"] = Array("float32", record["data"].shape, ("channel", "y", "x"))
        elif isinstance(image, bytes):
            fields["image"] = describe_bytes("image", image)
        elif image.shape[2] == 3:
            fields["image"] = Image()
        else:
            fields["image"] = Array("uint8", image.shape, ("y", "x", "channel"))
        if "label" in record:
            fields["label"] = Scalar("int64")
        return fields

    @override
    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        return 0, 0


LMDB = FileType("lmdb", lambda head: head[16:20] == _MAGIC, _Records, None)
