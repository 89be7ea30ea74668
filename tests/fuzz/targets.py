"""Each parser that shardkit has of its own, with a good input to mutate."""

import gzip
import json
import shutil
import tarfile
from contextlib import suppress
from hashlib import md5

import numpy as np
from numcodecs import Zstd

import shardkit
from recipes.imagenet_readers import legacy
from shardkit import Array, ShardkitError
from shardkit.formats.caffe import parse_datum
from shardkit.formats.tfrecord.framing import frame
from shardkit.formats.values import describe_bytes
from shardkit.loaders import Loader
from shardkit.pixels import codec
from shardkit.pixels.preparing import Preparation
from shardkit.sources import Arrays, Coco, ImageFolder
from tests.support.foreign import npy, write_tar
from tests.support.needs import ROOT
from tests.support.sources import Listed, encoded, picture

VERSION_1 = ROOT / "tests/version_1"
JPEG, PNG = encoded(picture(0, 16, 16)), encoded(picture(0, 4, 4)[..., 0], "PNG")
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "height": 16, "width": 16}],
    "annotations": [{"image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4], "iscrowd": 0}],
    "categories": [{"id": 2, "name": "x"}],
}
MIXER = {
    "projection": {"crs": "EPSG:4326", "affine": {"doubleMatrix": [1, 0, 5, 0, -1, 5]}},
    "patchDimensions": [2, 2],
    "patchesPerRow": 2,
    "totalPatches": 2,
}


def each_of(*actions):
    """shardkit's own errors are the only ones allowed."""
    for action in actions:
        with suppress(ShardkitError):
            action()


def use(path):
    def load():
        data = shardkit.open(path, streaming=True)
        for sample in np.arange(min(len(data), 5)).tolist():
            each_of(lambda sample=sample: data[sample])
        next(iter(Loader(data, 2, threads=1, prefetch=1)))

    each_of(load, lambda: shardkit.verify(path, workers=1), lambda: str(shardkit.info(path)))


def mds_shard():
    """Two equal samples, with a column for each encoding that has a parser."""

    def words(*numbers):
        return np.array(numbers, "<u4").tobytes()

    pixels = words(2, 1, 3) + b"RGB" + bytes(6)
    values = {
        "ndarray": bytes([16, 2 << 2, 1, 2]) + bytes(4),
        "ndarray:int8:2": b"ab",
        "str_int": b"-12",
        "str_float": b"1.5",
        "png": PNG,
        "pil": pixels,
        "list[pil]": words(0, 1, len(pixels)) + pixels,
    }
    config = {"column_encodings": [*values], "column_names": [*"abcdefg"], "version": 2}
    text = json.dumps(config | {"column_sizes": [None] * len(values)}).encode()
    sample = words(*map(len, values.values())) + b"".join(values.values())
    return words(2, *(16 + len(text) + n * len(sample) for n in range(3))) + text + 2 * sample


def targets(folder):
    """Names to a good input, and a function that puts any bytes through the parser."""

    def as_file(name, run=use, wrap=bytes):
        def target(data):
            (path := folder / name).parent.mkdir(exist_ok=True)
            path.write_bytes(wrap(data))
            run(path)

        return target

    def in_dataset(format, name):
        copy = shutil.copytree(VERSION_1 / format, folder / f"own {format} {name}")
        good = (copy / name).read_bytes()
        wrap = bytes if name.endswith("json") else lambda data: data[: len(good)].ljust(len(good))
        return good, as_file(copy / name, lambda path: use(copy), wrap)

    def beside(name, shard):
        (folder / name).mkdir()
        (path := folder / name / "x").write_bytes(shard)
        shardkit.index(path)

        def run(index):
            path.touch()  # Or what was learnt of it would be kept.
            use(path)

        return (folder / name / "x.idx").read_bytes(), as_file(f"{name}/x.idx", run)

    def image(data):
        each_of(lambda: Preparation(8).prepare(data), lambda: codec.decode(codec.to_stored(data)))

    def mds_listing():
        (folder / "mds index").mkdir()
        (path := folder / "mds index/x.mds").write_bytes(mds)
        listed = {"basename": path.name, "bytes": len(mds), "hashes": {"md5": md5(mds).hexdigest()}}
        entry = {"format": "mds", "samples": 2, "raw_data": listed, "zip_data": None}

        def run(listing):
            path.touch()
            use(listing.parent)

        return json.dumps({"shards": [entry]}).encode(), as_file("mds index/index.json", run)

    def mixer():
        (folder / "mixer").mkdir()
        flat = Listed({"b": Array("float32", (4,))}, [{"b": np.ones(4, "float32")}] * 2)
        shardkit.convert(flat, folder / "flat", "tfrecord", workers=1)
        shutil.copy(folder / "flat/shard-000000.tfrecord", folder / "mixer/x.tfrecord")
        return json.dumps(MIXER).encode(), as_file("mixer/x.json", lambda path: use(path.parent))

    mds = mds_shard()
    members = {"a.jpg": JPEG, "a.cls": b"1", "a.seg.png": PNG, "é" * 60 + ".npy": npy([1.5])}
    tar = write_tar(folder / "seed", members, tarfile.PAX_FORMAT).read_bytes()[:7168]
    small = write_tar(folder / "seed", {f"{n}.cls": b"1" for n in range(17)}).read_bytes()
    records, beton = (
        (VERSION_1 / f / f"shard-000000.{f}").read_bytes() for f in ("tfrecord", "beton")
    )
    legacy.write_recordio(folder / "seed.rec", [(JPEG, 1), (b"1234" + legacy.MAGIC, 2)])
    recordio = (folder / "seed.rec").read_bytes()
    (folder / "images").mkdir()
    (folder / "images/a.jpg").write_bytes(JPEG)
    return {
        "tar": (tar, as_file("tar/x")),
        "tar of small members": (small, as_file("small/x")),
        "gzip": (gzip.compress(records, mtime=0), as_file("gzip/x")),
        "tfrecord": (records, as_file("tfrecord/x")),
        "example": (
            records[12 : 12 + int.from_bytes(records[:8], "little")],
            as_file("example/x", wrap=lambda data: b"".join(frame([data]))),
        ),
        "beton": (beton, as_file("beton/x")),
        "recordio": (recordio, as_file("recordio/x")),
        "mds": (mds, as_file("mds/x.mds")),
        "mds zstd": (Zstd().encode(mds), as_file("mds zstd/x.mds.zstd")),
        "mds index": mds_listing(),
        "mixer": mixer(),
        "tensor": (
            b"\x08\x04\x12\x08\x12\x02\x08\x02\x12\x02\x08\x03\x22\x06abcdef",
            lambda data: each_of(lambda: describe_bytes("x", data)),
        ),
        "tar index": beside("tar index", small),
        "tfrecord index": beside("tfrecord index", records),
        "recordio index": beside("recordio index", recordio),
        "manifest": in_dataset("tar", "manifest.json"),
        **{f"own {f}": in_dataset(f, f"shard-000000.{f}") for f in ("tar", "tfrecord", "beton")},
        "datum": (
            b"\x08\x03\x10\x01\x18\x01\x22\x03abc\x28\x05",
            lambda data: each_of(lambda: parse_datum(data)),
        ),
        "npy": (
            npy(np.ones((2, 3), "uint8")),
            as_file("npy/x.npy", lambda path: each_of(lambda: Arrays(path.parent)[0])),
        ),
        "image": (JPEG, image),
        "restart markers": (
            encoded(picture(0, 16, 16), subsampling=0, restart_marker_blocks=1),
            image,
        ),
        "labels": (
            b'file;label\r\n"a.jpg";3\n',
            as_file(
                "list", lambda path: each_of(lambda: ImageFolder(folder / "images", labels=path)[0])
            ),
        ),
        "coco": (
            json.dumps(COCO).encode(),
            as_file("x.json", lambda path: each_of(lambda: Coco(path)[0])),
        ),
    }
