"""A batch in shared memory stays as it is in a child that was forked while it was held."""

from tests.support.cli import python

SCRIPT = """
import os, numpy as np, shardkit
from shardkit.loaders import Loader

class Rows(shardkit.Source):
    schema = shardkit.Schema(x=shardkit.Array("float32", (8192,)))
    def __len__(self): return 80
    def __getitem__(self, index): return {"x": np.full(8192, index, "float32")}

def is_right(batch):
    return batch["x"][:, 0].tolist() == list(map(int, batch["__key__"]))

loader, descriptors = Loader(Rows(), 8, processes=True, threads=1), []
for _ in range(20):
    *_, held = loader
    waiting, go = os.pipe()
    if not (child := os.fork()):
        os.read(waiting, 1)
        os._exit(not is_right(held))
    del held, _
    assert all(map(is_right, loader))
    os.write(go, b"!")
    assert os.waitpid(child, 0)[1] == 0
    os.close(waiting), os.close(go)
    descriptors.append(len(os.listdir("/proc/self/fd")))
assert descriptors[-1] <= descriptors[0] + 12, descriptors
"""


def test_the_parent_does_not_refill_what_a_child_holds():
    python("-c", SCRIPT)
