"""Datasets that are written one sample at a time."""

import io
import tarfile
import tracemalloc

import numpy as np
import PIL.Image
import pytest

import shardkit
from shardkit import (
    Array,
    Bytes,
    DataError,
    Image,
    Nullable,
    SampleError,
    Scalar,
    Text,
    UsageError,
    Writer,
)
from tests.support.cli import python
from tests.support.sources import Mixed, assert_same_sample, encoded, folder_bytes, picture


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def write(output, samples, **options):
    with Writer(output, **options) as writer:
        for sample in samples:
            writer.write(sample)
    return shardkit.open(output)


def numbered(start, stop):
    return [{"__key__": f"k{number}", "value": number} for number in range(start, stop)]


def shard_bytes(folder):
    return {path.name: path.read_bytes() for path in folder.glob("shard-*")}


def test_a_stream_gives_the_shards_and_statistics_of_a_conversion(format, out, tmp_path):
    source = Mixed(11)
    data = write(out, source, format=format, schema=source.schema, shard_samples=4)
    shardkit.convert(source, tmp_path / "whole", format, shard_samples=4, workers=1)

    assert data.shard_counts == [4, 4, 3]
    assert shard_bytes(out) == shard_bytes(tmp_path / "whole")
    assert data.stats == shardkit.open(tmp_path / "whole").stats
    assert not shardkit.verify(out, deep=True, workers=1).findings
    assert not (out / ".shardkit-staging").exists()


def test_jpeg_bytes_pass_through_as_an_image(out):
    jpeg = encoded(picture(0, 16, 24))
    with Writer(out, attrs={"classes": ["cat", "dog"]}) as writer:
        writer.write({"__key__": "a", "image": jpeg, "label": 1})

    with tarfile.open(out / "shard-000000.tar") as tar:
        assert {m.name: tar.extractfile(m).read() for m in tar} == {"a.jpg": jpeg, "a.cls": b"1"}
    assert shardkit.open(out).attrs["classes"] == ["cat", "dog"]
    assert "Wrote 1 sample" in str(writer.result)


def png(pixels):
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


CLASS_NUMBERS = np.arange(6, dtype="uint8").reshape(2, 3)
DEPTHS = CLASS_NUMBERS.astype("uint16") * 1000


@pytest.mark.parametrize(
    ("name", "values", "field"),
    [
        ("x", [1, 2], Scalar("int64")),
        ("x", [1, 2.5], Scalar("float64")),
        ("x", [np.float32(1)], Scalar("float32")),
        ("x", [None, "a"], Nullable(Text())),
        ("x", [None, None], Nullable(Text())),
        ("x", [b"raw"], Bytes()),
        ("x", [[1, 2], [3]], Array("int64", [None])),
        ("x", [[], [[1, 2]], []], Array("int64", [None, 2])),
        ("image", [png(CLASS_NUMBERS)], Image()),
        ("image", [PIL.Image.fromarray(CLASS_NUMBERS)], Image()),
        ("image", [png(DEPTHS)], Bytes()),
        ("image", [PIL.Image.fromarray(DEPTHS)], Array("uint16", [2, 3])),
        ("mask", [png(CLASS_NUMBERS)], Bytes()),
        ("mask", [PIL.Image.fromarray(CLASS_NUMBERS)], Array("uint8", [2, 3])),
    ],
)
def test_inferred_fields(name, values, field, out):
    assert dict(write(out, [{name: value} for value in values]).schema) == {name: field}


@pytest.mark.parametrize("compression", [None, "blosc"])
def test_earlier_shards_are_widened_for_later_samples(format, compression, out):
    frame = np.arange(400, dtype="uint8")
    early = {"score": 1, "boxes": [], "note": None, "frame": frame}
    late = {"score": 0.5, "boxes": [[1.5, 2]], "note": "x", "frame": frame.astype("int16") - 9}
    samples = [early] * 5 + [late]
    data = write(out, samples, format=format, compression=compression, shard_samples=2)

    assert data.shard_counts == [2, 2, 2]
    assert [sample["score"] for sample in data] == [1, 1, 1, 1, 1, 0.5]
    assert [sample["boxes"].shape for sample in data] == [(0, 2)] * 5 + [(1, 2)]
    assert [sample["note"] for sample in data] == [None] * 5 + ["x"]
    assert [s["frame"].tolist() for s in data] == [s["frame"].tolist() for s in samples]
    assert data.keys() == [f"{number:09d}" for number in range(6)]
    assert not shardkit.verify(out, deep=True, workers=1).findings


def test_values_are_copied_when_they_are_written(out):
    buffer = np.zeros(3, "int32")
    with Writer(out) as writer:
        for number in range(3):
            buffer[:] = number
            writer.write({"x": buffer})
    assert [sample["x"][0] for sample in shardkit.open(out)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"value": "two"}, "in earlier samples it is Scalar"),
        ({"other": 2}, "differ in the fields"),
        ({"value": {"a": 1}}, "json.dumps"),
        ((2,), "fields="),
    ],
)
def test_a_bad_sample_is_refused_at_once_and_the_writer_goes_on(bad, message, out):
    with Writer(out) as writer:
        writer.write({"value": 1})
        with pytest.raises(SampleError, match=f"sample 1: .*{message}"):
            writer.write(bad)
        writer.write({"value": 3})
    assert [sample["value"] for sample in shardkit.open(out)] == [1, 3]


def test_a_given_schema_is_not_widened_and_skipped_samples_are_listed(out):
    samples = [{"__key__": key, "x": x} for key, x in {"a": 1, "b": 300, "c": 2}.items()]
    data = write(out, samples, schema={"x": Scalar("uint8")}, on_error="skip", shard_samples=1)
    assert data.keys() == ["a", "c"]
    (skipped,) = data.manifests[0].skipped
    assert "sample 1 ('b')" in skipped
    assert "300" in skipped


@pytest.mark.parametrize("options", [{}, {"shuffle": True}])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_exception_commits_nothing(error, options, out):
    writer = Writer(out, shard_samples=2, **options)
    for sample in numbered(0, 5):
        writer.write(sample)
    with pytest.raises(error), writer:
        raise error
    assert not out.exists()
    with pytest.raises(UsageError, match="aborted"):
        writer.write({"value": 1})


@pytest.mark.parametrize("option", ["overwrite", "append"])
def test_an_exception_leaves_the_old_dataset(option, out):
    write(out, numbered(0, 3))
    before = folder_bytes(out)
    writer = Writer(out, shard_samples=2, **{option: True})
    for sample in numbered(3, 8):
        writer.write(sample)
    assert len(shardkit.open(out)) == 3
    with pytest.raises(RuntimeError), writer:
        raise RuntimeError
    assert folder_bytes(out) == before


def test_a_killed_writer_leaves_no_dataset_and_none_of_its_shards_is_kept(out):
    script = """
import os, sys, shardkit
writer = shardkit.Writer(sys.argv[1], shard_samples=2)
for number in range(9):
    writer.write({"value": -number})
os._exit(0)
"""
    python("-c", script, out)
    with pytest.raises(DataError, match="unfinished"):
        shardkit.open(out)
    assert [s["value"] for s in write(out, numbered(0, 3), shard_samples=2)] == [0, 1, 2]
    assert len(list(out.glob("*.tar"))) == 2


def test_the_folder_is_checked_before_any_sample_is_made(out):
    with Writer(out) as writer:
        with pytest.raises(UsageError, match="another conversion"):
            Writer(out)
        writer.write({"value": 1})
    with pytest.raises(UsageError, match="overwrite=True"):
        Writer(out)
    assert write(out, numbered(5, 7), overwrite=True).keys() == ["k5", "k6"]


def test_no_samples_make_no_dataset(out):
    with pytest.raises(DataError, match="no samples"):
        write(out, [])
    assert not out.exists()


def test_a_writer_that_is_never_closed_says_so(out):
    writer = Writer(out, shard_samples=1)
    writer.write({"value": 1})
    with pytest.warns(UserWarning, match="was not closed"):
        del writer
    assert not out.exists()


def test_shards_are_about_the_size_asked_for(format, out):
    rng = np.random.default_rng(0)
    samples = ({"x": rng.random(rng.integers(100, 300))} for _ in range(400))
    write(out, samples, format=format, shard_size="100kB")
    sizes = [path.stat().st_size for path in sorted(out.glob(f"*.{format}"))]
    assert len(sizes) > 4
    assert all(70_000 < size < 130_000 for size in sizes[:-1])


def test_memory_stays_flat(out):
    frame = np.zeros(1 << 18, "uint8")
    tracemalloc.start()
    try:
        write(out, ({"x": frame} for _ in range(400)), shard_samples=200)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100 * frame.nbytes


def test_repeated_keys_are_reported(out):
    with pytest.warns(UserWarning, match="2 samples repeated an earlier key"):
        write(out, numbered(0, 3) + numbered(1, 4), shard_samples=2)


def test_shuffling(out):
    values = [sample["value"] for sample in write(out, numbered(0, 20), shuffle=True)]
    assert values != sorted(values) == list(range(20))


def test_appending(out):
    source = Mixed(7)
    samples = list(source)
    write(out, samples[:4], format="beton", schema=source.schema)
    data = write(out, samples[2:], append=True)
    for found, given in zip(data, samples, strict=True):
        assert_same_sample(source.schema, found, given, pixel_tolerance=0)

    before = folder_bytes(out)
    write(out, [], append=True)
    with pytest.raises(SampleError, match="no __key__"):
        write(out, [{k: v for k, v in samples[0].items() if k != "__key__"}], append=True)
    assert folder_bytes(out) == before


def test_time_steps_get_the_differences_across_shards(out):
    frames = np.random.default_rng(0).random((7, 1, 2, 2))
    schema = {"data": Array("float64", (1, 2, 2), channels=["t"]), "time": Scalar("int64")}
    samples = [{"data": frame, "time": 60 * step} for step, frame in enumerate(frames)]
    data = write(out, samples, schema=schema, attrs={"step_seconds": 60}, shard_samples=2)
    assert data.stats["data"]["diff_std"] == pytest.approx([np.diff(frames, axis=0).std()])
