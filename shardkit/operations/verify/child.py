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

    packing = (
        ""
        if isinstance(shard.file, OpenFile)
        else "GZIP"
        if OpenFile(shard.path).head(1) == b"\x1f"
        else "ZLIB"
    )
    types = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
    for record in tf.data.TFRecordDataset(shard.path, packing):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        kinds = {
            name: kind
            for name, each in features.items()
            if (kind := each.WhichOneof("kind")) and (kind != "bytes_list" or each.bytes_list.value)
        }
        parsed = tf.io.parse_single_example(
            record, {n: tf.io.VarLenFeature(types[k]) for n, k in kinds.items()}
        )
        values = {name: sparse.values.numpy() for name, sparse in parsed.items()}
        yield {
            n: v if v.dtype != object else v[0] if len(v) == 1 else list(v)
            for n, v in values.items()
        }


def _dali(shard: _Shard) -> Iterator[Record]:
    from nvidia.dali import Pipeline, fn, tfrecord

    names = [
        name for name, value in shard.first.items() if name != KEY and not isinstance(value, list)
    ]
    pipeline = Pipeline(1, 1, None, prefetch_queue_depth=1)
    with pipeline:
        if shard.kind == "tar":
            options = {"paths": shard.path, "index_paths": shard.index, "name": "reader"}
            outputs = fn.readers.webdataset(ext=names, case_sensitive_extensions=False, **options)
        elif shard.kind == "recordio":
            names = ["image", "label"]
            outputs = fn.readers.mxnet(path=shard.path, index_path=shard.index, name="reader")
        else:
            lists = {"f": (tfrecord.float32, 0.0), "i": (tfrecord.int64, 0)}
            features = {
                name: tfrecord.FixedLenFeature((), tfrecord.string, "")
                if isinstance(value := shard.first[name], bytes)
                else tfrecord.VarLenFeature(*lists[value.dtype.kind])
                for name in names
            }
            found = fn.readers.tfrecord(
                path=shard.path, index_path=shard.index, features=features, name="reader"
            )
            outputs = [found[name] for name in names]
        pipeline.set_outputs(*outputs if isinstance(outputs, list | tuple) else [outputs])
    pipeline.build()
    for _ in range(pipeline.epoch_size("reader")):
        values = (np.array(batch[0]) for batch in pipeline.run())
        yield {
            n: v.tobytes() if v.dtype == np.uint8 else v for n, v in zip(names, values, strict=True)
        }


def _ffcv(shard: _Shard) -> Iterator[Record]:
    import ffcv
    from ffcv.pipeline.compiler import Compiler

    from shardkit.loaders.ffcv.outputs import AnySizeDecoder

    found = Structure(shard.file)
    images = [slot.name for slot in found.slots if slot.type == SlotType.IMAGE]
    pipelines = {name: [AnySizeDecoder()] for name in images}
    # FFCV's own page cache is the mode that depends on the page rules.
    options = {"os_cache": not found.extents, "drop_last": False, "pipelines": pipelines}
    loader = ffcv.Loader(shard.path, 1, 1, **options)
    for row, batch in enumerate(loader):
        values: Record = {
            n: np.array(v[0]) for n, v in zip(loader.pipeline_specs, batch, strict=True)
        }
        for slot in found.slots:
            value, cell = values[slot.name], found.rows[slot.name][row]
            if slot.type == SlotType.IMAGE:
                shape = int(cell["height"]), int(cell["width"]), 3
                values[slot.name] = value[: np.prod(shape)].reshape(shape)
            elif slot.type in (SlotType.BYTES, SlotType.JSON):
                values[slot.name] = value[
                    : int(cell["size"]) - (slot.type == SlotType.JSON)
                ].tobytes()
        yield values | ({KEY: json.loads(values[KEY])} if KEY in values else {})
    Compiler.set_enabled(False)  # Compiling takes seconds for each file, and once shows it works.


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, str) and isinstance(theirs, bytes):
        theirs = theirs.decode(errors="surrogateescape")
    if isinstance(ours, bytes) and isinstance(theirs, np.ndarray) and theirs.ndim == 3:
        pixels = codec.decode(ours)
        if pixels.shape != theirs.shape:
            return False
        # By brightness, since FFCV repeats halved chroma where others interpolate it.
        return bool(
            np.abs((pixels.astype(np.int16) - theirs) @ _LUMA).mean() < _FAST_DCT_MEAN_ERROR
        )
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return np.array_equal(ours.ravel(), theirs.ravel(), equal_nan=ours.dtype.kind in "fc")
    if ours is None:
        return isinstance(theirs, bytes) and not theirs  # How DALI gives an absent tar member.
    return type(ours) is type(theirs) and bool(ours == theirs)


def _faults(reader: str, shard: _Shard) -> Iterator[tuple[str, str | None]]:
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
    copy = None if isinstance(file := open_file(path), OpenFile) else LocalCopy(file.chunks())
    path = copy.path if copy else path
    kind, is_packed = identify(file := OpenFile(path))
    file = InflatedFile(file) if is_packed else file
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
    results = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The libraries print too.
    for path, index in json.load(sys.stdin):
        print(json.dumps(_check(reader, path, index)), file=results, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
