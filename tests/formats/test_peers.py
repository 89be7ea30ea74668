"""The real webdataset, TensorFlow, DALI and FFCV read our shards and see the right values."""

import subprocess
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings

import shardkit
from shardkit import Array, Bytes, Image, Scalar
from tests.support import needs, peers, strategies
from tests.support.sources import FAST_DCT_ERROR, Listed, Mixed, assert_same, encoded, picture

by_reader = pytest.mark.parametrize(
    ("extra", "format", "read"),
    [
        ("webdataset", "tar", peers.with_webdataset),
        ("tensorflow", "tfrecord", peers.with_tensorflow),
        ("dali", "tar", peers.with_dali_tar),
        ("dali", "tfrecord", peers.with_dali_tfrecord),
    ],
)


def assert_read(found, source, pixel_tolerance=0):
    assert len(found) == len(source)
    for sample, expected in zip(found, source, strict=True):
        assert sample.get("__key__", expected["__key__"]) == expected["__key__"]
        for name, field in source.schema.items():
            assert_same(field, sample[name], expected[name], pixel_tolerance)


@by_reader
def test_every_field_kind(mixed, extra, format, read):
    needs.extra(extra)
    assert_read(read(mixed[format]), Mixed(23))


@by_reader
def test_awkward_keys(tmp_path, extra, format, read):
    needs.extra(extra)
    source = Listed(
        {"n": Scalar()}, [{"__key__": key, "n": n} for n, key in enumerate(strategies.UTF8_KEYS)]
    )
    shardkit.convert(source, tmp_path, format)
    assert_read(read(tmp_path), source)


@by_reader
@settings(max_examples=40)
@given(source=strategies.sources(keys=strategies.UTF8_KEYS))
def test_any_schema(tmp_path_factory, extra, format, read, source):
    needs.extra(extra)
    folder = tmp_path_factory.mktemp("peer")
    shardkit.convert(source, folder, format, shard_samples=4, workers=1)
    assert_read(read(folder), source)


def _one_image_size(source):
    """FFCV's default decoder takes no other."""
    samples = [dict(sample) for sample in source]
    for name in (name for name, field in source.schema.items() if field == Image()):
        for number, sample in enumerate(samples):
            pixels = picture(number, 16, 24)
            sample[name] = [encoded(pixels), pixels, encoded(pixels, "PNG")][number % 3]
    return Listed(source.schema, samples)


@pytest.mark.parametrize(
    ("order", "os_cache"), [("SEQUENTIAL", False), ("RANDOM", True), ("QUASI_RANDOM", False)]
)
def test_ffcv_in_each_mode(tmp_path, order, os_cache):
    needs.extra("ffcv")
    from ffcv.loader import OrderOption

    source = _one_image_size(Mixed(90))
    for number, sample in enumerate(source.samples):
        sample["blob"] *= number**2 // 8  # The page size has to grow several times.
    shardkit.convert(source, tmp_path, "beton", shard_samples=90)
    found = peers.with_ffcv(tmp_path, order=OrderOption[order], os_cache=os_cache)
    labels = [int(sample["label"]) for sample in found]
    assert (labels == sorted(labels)) == (order == "SEQUENTIAL")
    assert_read(sorted(found, key=lambda sample: sample["label"]), source, FAST_DCT_ERROR)


@settings(max_examples=8)
@given(
    source=strategies.sources(keys=strategies.UTF8_KEYS).filter(
        lambda source: len(source.schema) > 2
    )
)
def test_ffcv_reads_any_schema(tmp_path_factory, source):
    needs.extra("ffcv")
    folder, source = tmp_path_factory.mktemp("ffcv"), _one_image_size(source)
    shardkit.convert(source, folder, "beton", shard_samples=6, workers=1)
    assert_read(peers.with_ffcv(folder, os_cache=False), source, FAST_DCT_ERROR)


def test_ffcv_reads_every_dtype(tmp_path):
    needs.extra("ffcv")
    dtypes = [*strategies.REAL, "complex64", "complex128"]
    sample = {"__key__": "k"} | {dtype: np.array([0, 1, 1], dtype) for dtype in dtypes}
    source = Listed({dtype: Array(dtype, (3,)) for dtype in dtypes}, [sample])
    shardkit.convert(source, tmp_path, "beton")
    assert_read(peers.with_ffcv(tmp_path), source)


def test_ffcv_reads_a_100_mb_sample_through_its_page_cache(tmp_path):
    needs.extra("ffcv")
    blobs = [b"first", np.random.default_rng(0).bytes(10**8), b""]
    source = Listed({"x": Bytes()}, [{"__key__": str(len(x)), "x": x} for x in blobs])
    shardkit.convert(source, tmp_path, "beton", shard_samples=3)
    assert_read(peers.with_ffcv(tmp_path, os_cache=False), source)


def test_image_datasets_use_the_usual_names_and_untouched_jpegs(photos, real_data):
    with tarfile.open(photos["tar"] / "shard-000000.tar") as tar:
        image, label = tar.getmembers()[:2]
        assert tar.extractfile(image).read() == (real_data / "photos" / image.name).read_bytes()
        assert label.name == image.name.replace(".jpg", ".cls")
    names = {format: shardkit.open(path).manifests[0].names for format, path in photos.items()}
    assert names["tfrecord"] == {"image": "image/encoded", "label": "image/class/label"}
    assert names["beton"] == {"image": "image", "label": "label"}


def test_gnu_tar_unpacks_awkward_keys_inside_the_folder(tmp_path):
    samples = [{"__key__": key, "n": b"x"} for key in strategies.AWKWARD_KEYS]
    shardkit.convert(Listed({"n": Bytes()}, samples), tmp_path / "out")
    (tmp_path / "files").mkdir()
    command = ["tar", "xf", tmp_path / "out/shard-000000.tar", "-C", tmp_path / "files"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    assert len(list((tmp_path / "files").rglob("*.n"))) == len(samples)
