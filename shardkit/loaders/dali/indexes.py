"""The index files that DALI's readers need."""

from pathlib import Path

from shardkit.formats import detect, recordio
from shardkit.storage.derived import derived
from shardkit.storage.reading import OpenFile


def index_for(shard: Path) -> Path:
    """An index made from the shard itself, once, and kept in the cache folder.

    DALI trusts an index blindly, and crashes on one that is stale or belongs to a cut file.
    """
    file = OpenFile(shard)
    indexing = detect(file).indexing
    assert indexing
    return derived([shard], "index", lambda: indexing.make(file)[0])


def recordio_index(files: list[Path]) -> Path:
    """One index for all the files, with offsets that count through them, as DALI takes it."""

    def make() -> bytes:
        offsets, start = [], 0
        for file in files:
            offsets += [start + offset for offset in recordio.record_offsets(OpenFile(file))]
            start += file.stat().st_size
        return recordio.format_index(offsets)

    return derived(files, "recordio index", make)
