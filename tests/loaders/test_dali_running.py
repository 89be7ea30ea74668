"""How long DaliLoader keeps its pipeline, and the inputs that DALI reads in place."""

import contextlib
import gc
import itertools
import os
import pickle
import subprocess
import sys
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import shardkit
from shardkit import Array, Image, SampleError
from shardkit.loaders import Loader
from shardkit.transforms import Resize
from tests.support import needs
from tests.support.sources import Listed, Numbers, encoded, keys, picture, rows

needs.extra("dali")

import torch
from nvidia.dali import Pipeline, fn

from shardkit.loaders.dali import DaliLoader
from shardkit.loaders.dali.staging import PinnedStaging, Staging


class Counting:
    """A `graph` that changes nothing, and notes each pipeline that is made."""

    def __init__(self):
        self.pipelines = []

    def __call__(self, nodes):
        self.pipelines.append(Pipeline.current())
        return {}


def numbers(batches):
    found = rows(batches)
    assert [f"n{row['number']}" for row in found] == [row["__key__"] for row in found]
    return [int(row["number"]) for row in found]


@pytest.mark.parametrize("depth", [1, 3])
def test_one_pipeline_serves_whole_left_and_resumed_loops(depth):
    def history(loader):
        seen = [numbers(loader), numbers(itertools.islice(loader, 1))]
        state = loader.state_dict()
        seen += [numbers(itertools.islice(loader, len(loader))), numbers(loader)]
        loader.load_state_dict(state)
        return [*seen, numbers(loader)]

    graph, options = Counting(), {"prefetch_queue_depth": depth, "num_threads": 3}
    loader = DaliLoader(
        Numbers(30), 4, device="cpu", graph=graph, pipeline_options=options, last_batch="partial"
    )
    assert history(loader) == history(Loader(Numbers(30), 4, last_batch="partial"))
    (pipeline,) = graph.pipelines
    assert (pipeline.prefetch_queue_depth, pipeline.num_threads) == (depth, 3)


def test_loops_that_overlap_do_not_share_a_pipeline():
    loader = DaliLoader(Numbers(20), 2, device="cpu", shuffle=False)
    list(loader)
    first = iter(loader)
    start = numbers([next(first)])
    assert numbers(loader) == start + numbers(first) == numbers(loader) == list(range(20))


def test_new_transforms_get_a_new_pipeline_and_a_copy_gets_its_own(mixed):
    data = shardkit.open(mixed["tar"]).select("image")
    loader = DaliLoader(data, 8, device="cpu")
    list(loader)
    loader.set_transforms({"image": Resize((4, 4))})
    assert [batch["image"].shape for batch in loader] == [(8, 4, 4, 3)] * 3
    copy = pickle.loads(pickle.dumps(loader))
    for found, expected in zip(copy, loader, strict=True):
        assert torch.equal(found["image"], expected["image"])


def test_a_pipeline_that_failed_is_replaced_even_if_the_loop_had_been_left():
    png = encoded(picture(0, 16, 16), "PNG")
    images = [png, png, png[:100] + bytes(50) + png[150:], png]  # Only decoding shows the damage.
    samples = [{"__key__": str(number), "image": each} for number, each in enumerate(images)]
    graph = Counting()
    loader = DaliLoader(
        Listed({"image": Image()}, samples), 1, device="cpu", shuffle=False, graph=graph
    )
    assert keys(itertools.islice(loader, 2)) == ["0", "1"]
    batches = iter(loader)
    assert keys([next(batches), next(batches)]) == ["0", "1"]
    with pytest.raises(SampleError, match="sample 2"):
        next(batches)
    assert keys(batches) == ["3"]
    assert len(graph.pipelines) == 3


def test_the_threads_go_with_the_loader(mixed):
    def threads():
        time.sleep(0.05)  # A joined thread stays in /proc for a moment.
        return set(os.listdir("/proc/self/task"))

    data = shardkit.open(mixed["tar"])
    list(DaliLoader(data, 8, device="cpu"))  # Libraries start threads of their own once.
    before = threads()
    gc.disable()
    try:
        loader = DaliLoader(data, 8, device="cpu")
        list(loader)
        assert threads() - before
        del loader
        assert not threads() - before
    finally:
        gc.enable()


_FORKING = """
import os, signal, sys
from shardkit.loaders.dali import DaliLoader
from tests.support.sources import Numbers

idle = DaliLoader(Numbers(8), 2, device="cpu", shuffle=False)
def read(): return [number for batch in idle for number in batch["number"].tolist()]
left = iter(DaliLoader(Numbers(8), 2, device="cpu"))
next(left)
read()
if not os.fork():
    signal.alarm(30)
    sys.exit(read() != list(range(8)))
assert os.wait()[1] == 0
assert read() == list(range(8))
"""


def test_a_forked_child_loads_and_exits_and_so_does_a_parent_in_mid_loop():
    done = subprocess.run(
        [sys.executable, "-c", _FORKING], cwd=needs.ROOT, capture_output=True, timeout=90
    )
    assert (done.returncode, b"Exception ignored" in done.stderr) == (0, False), done.stderr


def test_inputs_are_not_copied():
    array = np.arange(12).reshape(3, 4)
    assert Staging().staged(array).data_ptr() == array.ctypes.data
    samples = Staging().staged([array[2], array[0, :1]])
    assert [each.data_ptr() for each in samples] == [array[2].ctypes.data, array.ctypes.data]


def test_inputs_live_until_their_outputs_come_and_no_longer():
    alive = weakref.WeakValueDictionary()

    class Watched(DaliLoader):
        def _allocator(self, works):
            count = itertools.count()
            return lambda *form: alive.setdefault(next(count), np.empty(*form))

    for number, batch in enumerate(loader := Watched(Numbers(12), 1, device="cpu", shuffle=False)):
        assert batch["number"] == number
        assert min(alive, default=12) >= min(number + 1, 11)
        assert number == 11 or number + 1 in alive
    next(iter(loader))
    assert not alive


def test_outputs_that_only_pass_through_are_never_overwritten():
    schema = {"x": Array("int32", (50_000,))}
    source = Numbers(40).map(lambda sample: {"x": np.full(50_000, sample["number"])}, schema)

    def graph(nodes):
        return {"x": fn.reshape(nodes["x"], shape=[50, 1000])}

    held = [batch["x"] for batch in DaliLoader(source, 1, device="cpu", shuffle=False, graph=graph)]
    assert [each.unique().tolist() for each in held] == [[number] for number in range(40)]


class TestStagingForAGpu:
    """With ordinary memory and stand-ins for CUDA's events. test_dali_gpu.py has the real ones."""

    def test_what_is_not_pinned_is_packed_into_one_piece(self, monkeypatch):
        pieces, empty = [], torch.empty

        def pinned_empty(*given, pin_memory, **options):
            assert pin_memory
            pieces.append(empty(*given, **options))
            return pieces[-1]

        monkeypatch.setattr(torch, "empty", pinned_empty)
        monkeypatch.setattr(torch.cuda, "device", lambda _: contextlib.nullcontext())
        monkeypatch.setattr(
            "shardkit.loaders.dali.staging.TensorCPU", lambda array, is_pinned: array
        )
        monkeypatch.setattr(
            "shardkit.loaders.dali.staging.TensorListCPU", lambda arrays, **_: arrays
        )
        grid = np.arange(30, dtype="float16").reshape(5, 6)
        for values in ([grid[1:, ::2], grid[:0], grid], grid.T, [grid[:0]], np.array([True])):
            staged = PinnedStaging(0).staged(values)
            (piece,) = pieces
            pieces.clear()
            for found, expected in zip(staged, values, strict=True):
                np.testing.assert_array_equal(found, expected, strict=True)
            last = staged[-1] if isinstance(staged, list) else staged
            assert not last.size or np.shares_memory(last, piece.numpy())

    def test_memory_is_held_until_its_event(self, monkeypatch):
        done, count = set(), itertools.count()

        def record_event():
            number = next(count)
            return SimpleNamespace(
                query=lambda: number in done, synchronize=lambda: done.add(number)
            )

        stream = SimpleNamespace(record_event=record_event)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream)
        staging, alive = PinnedStaging(0), weakref.WeakValueDictionary()
        for number in range(3):
            staging.release_when_read(alive.setdefault(number, np.empty(1)))
        assert (set(alive), done) == ({1, 2}, {0})
        done |= {1, 2}
        staging.release_when_read(alive.setdefault(3, np.empty(1)))
        assert set(alive) == {3}
        staging.release_all()
        assert (set(alive), done) == (set(), {0, 1, 2, 3})
