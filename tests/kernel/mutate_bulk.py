"""Reads mutated shards and indexes with a sanitized build of the bulk reader.

Its arguments are that build, a folder to work in, and the number of mutations. It prints how many
calls of the C reader succeeded and how many gave up.
"""

import importlib.util
import random
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

import shardkit.storage
from tests.fuzz.mutations import mutated
from tests.support.sources import Mixed


def install(path):
    spec = importlib.util.spec_from_file_location("shardkit.storage._bulk", path)
    shardkit.storage._bulk = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    return shardkit.storage._bulk


def main(bulk, folder, count):
    rng, outcomes, read_samples = random.Random(0), Counter(), bulk.read_samples

    def counted(*arguments):
        outcomes[is_read := read_samples(*arguments)] += 1
        return is_read

    bulk.read_samples = counted
    source = Mixed(4).select("label", "half", "weight", "caption", "blob", "image")
    for format in ("tar", "tfrecord", "beton"):
        shardkit.convert(source, folder / format, format, workers=1)
        shard = folder / format / f"shard-000000.{format}"
        good = shard.read_bytes()
        for _ in range(count):
            shard.write_bytes(mutated(good, rng)[: len(good)].ljust(len(good)))
            with suppress(shardkit.ShardkitError):
                shardkit.open(folder / format).read_columns(np.array([3, 0, 1, 2]))
    lines = (folder / "tar/shard-000000.tar.idx").read_bytes().partition(b"\n")[2]
    for _ in range(10 * count):
        bulk.parse_tar_index(mutated(lines, rng), ((b"jpg", 0), (b"png", 0), (b"cls", 1)), 2)
    bulk.read_files([str(path) for path in folder.rglob("*")], 9000)
    print(outcomes[True], outcomes[False])


if __name__ == "__main__":
    main(install(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
