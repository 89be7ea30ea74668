"""State that a forked child must not share with its parent."""

import pickle
import threading

from shardkit.base.forks import PerProcess
from shardkit.storage.process_cache import ProcessCache
from tests.support.cli import python

IN_A_CHILD = """
import os, signal, traceback

def in_a_child(action):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            action()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def test_a_child_gets_a_free_lock_and_leaves_its_parents_values_open():
    python(
        "-c",
        IN_A_CHILD
        + """
import gc, threading, weakref
from shardkit.base.forks import PerProcess
from shardkit.storage.process_cache import ProcessCache

class Handle: pass
lock, caches = PerProcess(threading.Lock), [ProcessCache(1)]
parents = weakref.ref(caches[0].get("file", Handle))

def child():
    assert lock.get().acquire(blocking=False)
    assert caches.pop().get("file", Handle) is not parents()
    gc.collect()
    assert parents()

with lock.get():
    in_a_child(child)
assert caches[0].get("file", Handle) is parents()
""",
    )


def test_a_pickled_copy_starts_afresh():
    numbers, cache = PerProcess(list), ProcessCache(2)
    numbers.get().append(1)
    cache.get("key", threading.Lock)
    assert pickle.loads(pickle.dumps(numbers)).get() == []
    assert pickle.loads(pickle.dumps(cache)).get("key", lambda: "new") == "new"


def test_threads_that_ask_together_get_one_value():
    together, found = threading.Barrier(2), []
    value = PerProcess(lambda: [together.wait(30)])
    threads = [threading.Thread(target=lambda: found.append(value.get())) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found[0] is found[1]


def test_a_child_shares_no_worker_and_no_batch_memory_with_its_parents_loader():
    python(
        "-c",
        IN_A_CHILD
        + """
import numpy as np, psutil, shardkit
from shardkit.loaders import Loader

class Planes(shardkit.Source):
    schema = shardkit.Schema(plane=shardkit.Array("int64", (1 << 15,)))
    def __len__(self): return 8
    def __getitem__(self, index): return {"plane": np.full(1 << 15, index)}

loader = Loader(Planes(), 2, threads=1, processes=True, shuffle=False)
held = [batch["plane"] for batch in loader]

def child():
    held.clear()
    planes = [batch["plane"] for batch in loader]
    assert np.concatenate(planes)[:, 0].tolist() == list(range(8))
    for plane in planes:
        plane[:] = -1
    assert psutil.Process().children()

in_a_child(child)
assert np.concatenate(held)[:, 0].tolist() == list(range(8))
assert len(list(loader)) == 4
""",
    )
