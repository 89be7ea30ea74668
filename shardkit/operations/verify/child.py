"""The process in which another library reads shards. It prints a line of faults for each."""

import functools
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.core.schema import KEY
from shardkit.formats import identify
from shardkit.formats.beton.structure import SlotType, Structure
from shardkit.formats.records import Record, Records
from shardkit.pixels import codec
from shardkit.storage.inflating import InflatedFile
from shardkit.storage.paths import locate
from shardkit.storage.reading import File, LocalCopy, OpenFile, open_file

_MOST_FAULTS = 20
_FAST_DCT_MEAN_ERROR = 3
_LUMA = (0.299, 0.587, 0.114)


@dataclass
class _Shard:
    """A local file as the other library gets it (`path`, `index`), and as shardkit reads it."""

    path: str
    kind: str
    index: str
    file: File
    records: Records

    @functools.cached_property
    def first(self) -> Record:
        return self.records.read(self.file, 0)


def _webdataset(shard: _Shard) -> Iterator[Record]:
    from webdataset import tariterators

    with open(shard.path, "rb") as stream:
        members = tariterators.tar_file_expander([{"url": shard.path, "stream": stream}])
        yield from tariterators.group_by_keys(members)


def _tensorflow(shard: _Shard) -> Iterator[Record]:
    import tensorflow as tf

    types = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
    for record in tf.data.TFRecordDataset(shard.path, _tensorflow_compression(shard)):
        example = tf.train.Example.FromString(record.numpy())
        wanted = {}
        for name, feature in example.features.feature.items():
            kind = feature.WhichOneof("kind")
            has_no_string = kind == "bytes_list" and not feature.bytes_list.value
            if kind and not has_no_string:
                wanted[name] = tf.io.VarLenFeature(types[kind])
        parsed = tf.io.parse_single_example(record, wanted)
        yield {name: _from_tensorflow(sparse.values.numpy()) for name, sparse in parsed.items()}


def _tensorflow_compression(shard: _Shard) -> str:
    if isinstance(shard.file, OpenFile):
        return ""
    return "GZIP" if OpenFile(shard.path).head(1) == b"\x1f" else "ZLIB"


def _from_tensorflow(values: NDArray[Any]) -> Any:
    """A feature as shardkit reads it: an array of numbers, one string, or a list of several."""
    if values.dtype != object:
        return values
    return values[0] if len(values) == 1 else list(values)


def _dali(shard: _Shard) -> Iterator[Record]:
    from nvidia.dali import Pipeline

    pipeline = Pipeline(batch_size=1, num_threads=1, device_id=None, prefetch_queue_depth=1)
    with pipeline:
        nodes = _dali_nodes(shard)
        pipeline.set_outputs(*nodes.values())
    pipeline.build()
    for _ in range(pipeline.epoch_size("reader")):
        record: Record = {}
        for name, batch in zip(nodes, pipeline.run(), strict=True):
            value = np.array(batch[0])
            record[name] = value.tobytes() if value.dtype == np.uint8 else value
        yield record


def _dali_nodes(shard: _Shard) -> dict[str, Any]:
    """DALI's reader for the fields of the first record. It cannot read lists of strings."""
    from nvidia.dali import fn

    first = {
        name: value
        for name, value in shard.first.items()
        if name != KEY and not isinstance(value, list)
    }
    if shard.kind == "tar":
        outputs = fn.readers.webdataset(
            paths=shard.path,
            index_paths=shard.index,
            ext=list(first),
            case_sensitive_extensions=False,
            name="reader",
        )
        if not isinstance(outputs, list | tuple):
            outputs = [outputs]
        return dict(zip(first, outputs, strict=True))
    if shard.kind == "recordio":
        image, label = fn.readers.mxnet(path=shard.path, index_path=shard.index, name="reader")
        return {"image": image, "label": label}
    features = {name: _dali_feature(value) for name, value in first.items()}
    found = fn.readers.tfrecord(
        path=shard.path, index_path=shard.index, features=features, name="reader"
    )
    return {name: found[name] for name in first}


def _dali_feature(value: Any) -> Any:
    from nvidia.dali import tfrecord

    if isinstance(value, bytes):
        return tfrecord.FixedLenFeature((), tfrecord.string, "")
    type_and_default = {"f": (tfrecord.float32, 0.0), "i": (tfrecord.int64, 0)}
    return tfrecord.VarLenFeature(*type_and_default[value.dtype.kind])


def _ffcv(shard: _Shard) -> Iterator[Record]:
    import ffcv
    from ffcv.pipeline.compiler import Compiler

    from shardkit.loaders.ffcv.outputs import AnySizeDecoder

    found = Structure(shard.file)
    images = [slot.name for slot in found.slots if slot.type == SlotType.IMAGE]
    pipelines = {name: [AnySizeDecoder()] for name in images}
    # FFCV's own page cache is the mode that depends on the page rules.
    options = {"os_cache": not found.extents, "drop_last": False, "pipelines": pipelines}
    loader = ffcv.Loader(shard.path, batch_size=1, num_workers=1, **options)
    for row, batch in enumerate(loader):
        columns = dict(zip(loader.pipeline_specs, batch, strict=True))
        record: Record = {}
        for slot in found.slots:
            padded = np.array(columns[slot.name][0])
            record[slot.name] = _from_ffcv(padded, slot.type, found.rows[slot.name][row])
        if KEY in record:
            record[KEY] = json.loads(record[KEY])
        yield record
    Compiler.set_enabled(False)  # Compiling takes seconds for each file, and once shows it works.


def _from_ffcv(value: NDArray[Any], slot_type: SlotType, cell: Any) -> Any:
    """A value cut to the size in its row's `cell`, since FFCV pads it to that of the largest."""
    if slot_type == SlotType.IMAGE:
        shape = int(cell["height"]), int(cell["width"]), 3
        return value[: np.prod(shape)].reshape(shape)
    if slot_type == SlotType.BYTES:
        return value[: int(cell["size"])].tobytes()
    if slot_type == SlotType.JSON:
        return value[: int(cell["size"]) - 1].tobytes()  # It ends with a zero byte.
    return value


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, str) and isinstance(theirs, bytes):
        theirs = theirs.decode(errors="surrogateescape")
    if isinstance(ours, bytes) and isinstance(theirs, np.ndarray) and theirs.ndim == 3:
        pixels = codec.decode(ours)
        if pixels.shape != theirs.shape:
            return False
        # By brightness, since FFCV repeats halved chroma where others interpolate it.
        brightness_errors = (pixels.astype(np.int16) - theirs) @ _LUMA
        return bool(np.abs(brightness_errors).mean() < _FAST_DCT_MEAN_ERROR)
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return np.array_equal(ours.ravel(), theirs.ravel(), equal_nan=ours.dtype.kind in "fc")
    if ours is None:
        return isinstance(theirs, bytes) and not theirs  # How DALI gives an absent tar member.
    return type(ours) is type(theirs) and bool(ours == theirs)


def _faults(reader: str, shard: _Shard) -> Iterator[tuple[str, str | None]]:
    """What the library does wrong, each with the sample's key if that is known."""
    count = 0
    try:
        for count, theirs in enumerate(_READERS[reader](shard), 1):
            if count <= shard.records.count:
                ours = shard.records.read(shard.file, count - 1)
                names = theirs.keys() if reader == "dali" else ours.keys() | theirs.keys()
                for name in sorted(names - {"__url__", "__local_path__"}):
                    if not _same(ours.get(name), theirs.get(name)):
                        yield f"reads another {name!r} in sample {count - 1}", ours.get(KEY)
                        break
    except Exception as error:
        yield f"fails after {count:,} samples ({' '.join(str(error).split())[:400]})", None
    else:
        if count != shard.records.count:
            yield f"reads {count:,} samples, and there are {shard.records.count:,}", None


def _check(reader: str, path: str, index: str | None) -> list[tuple[str, str | None]]:
    file: File = open_file(path)
    if not isinstance(file, OpenFile):
        copy = LocalCopy(file.chunks())  # It lasts as long as this variable.
        path = copy.path
    file = OpenFile(path)
    kind, is_packed = identify(file)
    if is_packed:
        file = InflatedFile(file)
    ours = kind.indexing.make(file)[0] if kind.indexing else b""
    with tempfile.NamedTemporaryFile(suffix=".idx", buffering=0) as used:
        used.write(locate(index).read_bytes() if index else ours)
        shard = _Shard(path, kind.name, used.name, file, kind.records(file, ours))
        return list(itertools.islice(_faults(reader, shard), _MOST_FAULTS))


_READERS: dict[str, Callable[[_Shard], Iterator[Record]]] = {
    "webdataset": _webdataset,
    "tensorflow": _tensorflow,
    "dali": _dali,
    "ffcv": _ffcv,
}


def main(reader: str) -> None:
    """Read pairs of a shard and its index from stdin, and print each shard's faults as JSON."""
    results = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The libraries print too.
    for path, index in json.load(sys.stdin):
        print(json.dumps(_check(reader, path, index)), file=results, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
