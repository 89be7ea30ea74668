"""A loader that ends drops its own downloads, and nobody else's."""

import threading
import time

import shardkit
from shardkit.loaders import Loader
from shardkit.storage.block_cache import BlockCache
from shardkit.storage.blocks import CachedFile
from shardkit.storage.checksums import BLOCK_BYTES
from shardkit.storage.reading import File
from shardkit.storage.urls import REQUESTS_AT_ONCE

REQUESTS = 3 * REQUESTS_AT_ONCE


class SlowStore(File):
    """It answers only once its gate is open."""

    path, size = "store", REQUESTS * BLOCK_BYTES

    def __init__(self):
        self.gate, self.requests = threading.Event(), []

    def read(self, offset, size):
        self.requests.append(offset)
        self.gate.wait(30)
        return bytes(size)


class Remote(shardkit.Source):
    """Each sample that it is told of is one request."""

    schema = shardkit.Schema(number=shardkit.Scalar())
    remote_sample_bytes = BLOCK_BYTES

    def __init__(self, cache_folder):
        self.store, self.announced = SlowStore(), threading.Event()
        cache = BlockCache(cache_folder, 1)
        self.file = CachedFile(self.store, None, set(), cache, str(id(self)))

    def __len__(self):
        return REQUESTS

    def __getitem__(self, index):
        return {"number": index}

    def will_read(self, indices):
        for index in indices.tolist():
            self.file.will_need(index * BLOCK_BYTES, 1)
        self.announced.set()


def started(source):
    batches = iter(Loader(source, 1, shuffle_window=REQUESTS, threads=1))
    next(batches)
    assert source.announced.wait(30)
    return batches


def test_a_loader_that_ends_drops_only_its_own_downloads(tmp_path):
    going_on, ending = Remote(tmp_path), Remote(tmp_path)
    batches = started(going_on)
    stopped_early = started(ending)
    threading.Timer(0.5, ending.store.gate.set).start()
    stopped_early.close()
    assert len(ending.store.requests) <= REQUESTS_AT_ONCE

    going_on.store.gate.set()
    deadline = time.monotonic() + 10
    while len(going_on.store.requests) < REQUESTS and time.monotonic() < deadline:
        time.sleep(0.01)
    batches.close()
    assert len(going_on.store.requests) == REQUESTS
