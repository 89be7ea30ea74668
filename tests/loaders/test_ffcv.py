import itertools
import os
import shutil
import threading

import numpy as np
import pytest

import shardkit
from shardkit import DataError, SampleError, UsageError
from shardkit.loaders import Loader
from tests.support import needs
from tests.support.sources import (
    FAST_DCT_ERROR,
    Mixed,
    Numbers,
    assert_same_sample,
    keys,
    picture,
    rows,
)

needs.extra("ffcv")

from ffcv import fields
from ffcv.fields.decoders import CenterCropRGBImageDecoder, NDArrayDecoder
from ffcv.pipeline.operation import Operation
from ffcv.transforms import ToTensor, ToTorchImage
from ffcv.writer import DatasetWriter
from numba.core import event

from shardkit.loaders.ffcv import ChunkedLoader


@pytest.fixture
def numbers(tmp_path):
    """Chunks of 10, 10 and 3. With nothing to decode, FFCV has nothing to compile."""
    shardkit.convert(Numbers(23), tmp_path / "numbers", "beton", shard_samples=10, workers=1)
    return tmp_path / "numbers"


def test_every_field_kind_in_our_order_and_no_compiling_after_the_first_batch(mixed):
    loader = ChunkedLoader(mixed["beton"], 2, prefetch=1)
    same_order = Loader(shardkit.open(mixed["tar"]), 2, shuffle="block")
    threads = set(threading.enumerate())
    next(iter(loader))
    assert set(threading.enumerate()) == threads
    same_order.set_epoch(1)
    with event.install_recorder("numba:compile") as compilations:
        batches = list(loader)
    assert compilations.buffer == []
    assert keys(batches) == keys(same_order)
    for row in rows(batches):
        assert_same_sample(Mixed.schema, row, Mixed(23)[int(row["label"])], FAST_DCT_ERROR)


def test_your_own_pipelines(mixed):
    crop = [
        CenterCropRGBImageDecoder((16, 16), 1),
        ToTensor(),
        ToTorchImage(convert_back_int16=False),
    ]
    pipelines = dict.fromkeys(Mixed.schema.keys() - {"label"}) | {
        "image": crop,
        "half": [NDArrayDecoder(), ToTensor()],
    }
    batches = list(ChunkedLoader(mixed["beton"], 2, pipelines=pipelines, prefetch=1))
    assert list(batches[0]) == ["__key__", "image", "label", "half", "__valid__"]
    assert np.array_equal(batches[0]["half"][0], Mixed(23)[int(batches[0]["label"][0])]["half"])
    assert batches[0]["image"].shape == (2, 3, 16, 16)
    assert len({row["image"].numpy().tobytes() for row in rows(batches)}) == 23
    with pytest.raises(UsageError, match="no field 'imag'"):
        ChunkedLoader(mixed["beton"], 2, pipelines={"imag": crop})


def test_betons_that_ffcv_wrote(tmp_path):
    def sample(n):
        return (
            picture(n, 8, 8),
            n,
            n / 2,
            np.full(3, n, "f4"),
            np.arange(1 + n % 3, dtype="u1"),
            {"n": [n]},
        )

    for part, numbers in enumerate([range(5), range(5, 7)]):
        kinds = {
            "image": fields.RGBImageField("raw"),
            "number": fields.IntField(),
            "half": fields.FloatField(),
            "vector": fields.NDArrayField(np.dtype("f4"), (3,)),
            "blob": fields.BytesField(),
            "meta": fields.JSONField(),
        }
        writer = DatasetWriter(str(tmp_path / f"part{part}.beton"), kinds, 1 << 21, num_workers=1)
        writer.from_indexed_dataset(list(map(sample, numbers)))
    found = sorted(rows(ChunkedLoader(f"{tmp_path}/*.beton", 3)), key=lambda row: row["number"])
    assert [row["__key__"] for row in found[4:]] == [
        "part0.beton:4",
        "part1.beton:0",
        "part1.beton:1",
    ]
    for n, row in enumerate(found):
        image, _, half, vector, blob, meta = sample(n)
        assert np.array_equal(row["image"], image)
        assert np.array_equal(row["vector"], vector)
        assert (row["number"], row["half"], row["blob"], row["meta"]) == (
            n,
            half,
            blob.tobytes(),
            meta,
        )


def test_equal_steps_and_resuming_on_more_ranks_than_chunks(numbers):
    def ranks(world_size):
        return [
            ChunkedLoader(numbers, 2, rank=rank, world_size=world_size)
            for rank in range(world_size)
        ]

    first, seen = ranks(2), []
    for loader in first:
        seen += keys(itertools.islice(loader, 2))
    for loader in ranks(5):
        loader.load_state_dict(first[1].state_dict())
        rest = list(loader)
        assert len(rest) == 2
        seen += keys(rest)
    assert sorted(seen) == sorted(f"n{n}" for n in range(23))


def test_rotation_takes_one_chunk_an_epoch(numbers):
    loader = ChunkedLoader(numbers, 4, rotate=True)
    for _ in range(2):
        epochs = [
            (len(loader), sorted(int(row["number"]) for row in rows(loader))) for _ in range(3)
        ]
        assert sorted(epochs) == [(1, [20, 21, 22]), (3, list(range(10))), (3, list(range(10, 20)))]


@pytest.mark.parametrize("with_manifest", [True, False])
def test_bad_chunks_raise_or_are_skipped_and_reported(numbers, with_manifest):
    if not with_manifest:
        (numbers / "manifest.json").unlink()
    chunks = sorted(numbers.glob("*.beton"))
    os.truncate(chunks[1], chunks[1].stat().st_size - 30)
    with pytest.raises(DataError, match=r"(?s)shard-000001.*cut short.*on_error='skip'"):
        ChunkedLoader(numbers, 4)
    loader = ChunkedLoader(numbers, 4, on_error="skip")
    assert sorted(int(row["number"]) for row in rows(loader)) == [*range(10), 20, 21, 22]
    assert ["shard-000001" in message for message in loader.skipped] == [True]
    for chunk in chunks:
        chunk.write_bytes(b"not a beton")
    with pytest.raises(DataError, match="no usable chunk"):
        ChunkedLoader(numbers, 4, on_error="skip")


def test_chunks_with_other_fields_are_refused(numbers, mixed, tmp_path):
    shutil.copy(numbers / "shard-000000.beton", tmp_path / "a.beton")
    shutil.copy(mixed["beton"] / "shard-000000.beton", tmp_path / "b.beton")
    with pytest.raises(DataError, match=r"b\.beton does not have the same fields as .*a\.beton"):
        ChunkedLoader(f"{tmp_path}/*.beton", 2)


class Failing(Operation):
    def declare_state_and_memory(self, previous_state):
        return previous_state, None

    def generate_code(self):
        def fail(values, _):
            raise ZeroDivisionError("in the pipeline")

        return fail


def test_an_error_in_ffcvs_thread_reaches_the_caller(mixed):
    pipelines = dict.fromkeys(Mixed.schema) | {"grid": [NDArrayDecoder(), ToTensor(), Failing()]}
    with pytest.raises(
        SampleError, match=r"shard-00000.\.beton: ZeroDivisionError: in the pipeline"
    ):
        list(ChunkedLoader(mixed["beton"], 2, pipelines=pipelines))
