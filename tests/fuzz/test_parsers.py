"""Whatever bytes a parser gets, it gives only shardkit's own errors, soon and in little memory."""

import os
import random
import re
import tracemalloc
from pathlib import Path

import pytest

from tests.fuzz.targets import targets

MUTATIONS = int(os.environ.get("MUTATIONS", "40"))
NAMES = [
    *("tar", "tar of small members", "gzip", "tfrecord", "example", "beton", "recordio", "datum"),
    *("tar index", "tfrecord index", "recordio index", "manifest", "own tar", "own tfrecord"),
    *("own beton", "npy", "image", "restart markers", "labels", "coco"),
]
TOKENS = [b"", b"0", b"-1", b"99999999999999999999", b"null", b"[]", b"{}", b'"x"', b"1e999", b"\0"]


@pytest.fixture(scope="module")
def parsers(tmp_path_factory):
    return targets(tmp_path_factory.mktemp("parsers"))


def mutated(good, rng):
    data = bytearray(good)
    for _ in range(rng.choice([1, 1, 2, 5])):
        used = [found.start() for found in re.finditer(rb"[^\0]", data)] or [0]
        at, way = rng.choice(used), rng.randrange(6)
        if way == 0:
            del data[at : at + rng.choice([1, 8, len(data)])]
        elif way == 1:
            data[at:at] = data[rng.choice(used) :][: rng.randrange(40)]
        elif way == 2 and (words := list(re.finditer(rb'\d+|"[^"]*"|\[[^]]*\]', bytes(data)))):
            data[slice(*rng.choice(words).span())] = rng.choice(TOKENS)
        else:
            size = rng.choice([1, 1, 4, 8])
            data[at : at + size] = rng.choice([bytes(size), b"\xff" * size, rng.randbytes(size)])
    return bytes(data)


@pytest.mark.timeout(30 + MUTATIONS // 4)
@pytest.mark.parametrize("name", NAMES)
def test_mutations(parsers, name):
    (good, parse), rng = parsers[name], random.Random(name)
    parse(good)
    found = Path(__file__).with_name("found").glob(f"{name.replace(' ', '_')}.*")
    inputs = [*map(Path.read_bytes, found), *(mutated(good, rng) for _ in range(MUTATIONS))]
    tracemalloc.start()
    try:
        for data in inputs:
            parse(data)
        assert tracemalloc.get_traced_memory()[1] < 2**30
    finally:
        tracemalloc.stop()


def test_every_parser_is_listed(parsers):
    assert sorted(parsers) == sorted(NAMES)
