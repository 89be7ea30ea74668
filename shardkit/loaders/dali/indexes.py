"""The index files that DALI's readers need."""

from pathlib import Path

from shardkit.formats import detect, recordio
from shardkit.storage.cache import cached


def index_for(shard: Path) -> Path:
    """An index made from the shard itself, once, and kept in the cache folder.

    DALI trusts an index blindly, and crashes on one that is stale or belongs to a cut file.
    """
    make_index = detect(shard).make_index
    assert make_index
    return cached([shard], "index", lambda: make_index(shard)[0])


def recordio_index(files: list[Path]) -> Path:
    """DALI takes one index for all the files, with offsets that count through them."""

    def make() -> bytes:
        offsets, start = [], 0
        for file in files:
            offsets += [start + offset for offset in recordio.record_offsets(file)]
            start += file.stat().st_size
        return b"".join(b"%d\t%d\n" % entry for entry in enumerate(offsets))

    return cached(files, "recordio index", make)
