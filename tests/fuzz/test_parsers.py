"""Whatever bytes a parser gets, it gives only shardkit's own errors, soon and in little memory."""

import os
import random
import tracemalloc
from pathlib import Path

import pytest

from tests.fuzz.mutations import mutated
from tests.fuzz.targets import targets

MUTATIONS = int(os.environ.get("MUTATIONS", "40"))
NAMES = [
    *("tar", "tar of small members", "gzip", "tfrecord", "example", "beton", "recordio", "datum"),
    *("tar index", "tfrecord index", "recordio index", "manifest", "own tar", "own tfrecord"),
    *("own beton", "npy", "image", "restart markers", "labels", "coco"),
    *("mds", "mds zstd", "mds index", "mixer", "tensor"),
]


@pytest.fixture(scope="module")
def parsers(tmp_path_factory):
    return targets(tmp_path_factory.mktemp("parsers"))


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
