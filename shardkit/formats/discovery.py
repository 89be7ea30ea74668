"""Telling other tools' shards from the files that lie beside them."""

import re
from collections.abc import Sequence
from pathlib import Path

from shardkit.errors import DataError
from shardkit.formats import detect
from shardkit.storage import paths

INDEX_NAME = re.compile(r".*[._](idx|index|tfindex)")
SHARD_NAME = re.compile(r".*\.(tar|tgz|tfrec|tfrecords?|rec|beton)(\.\w+)?|.*-\d+-of-\d+")

_INDEX_TEXT = re.compile(rb"(v1\.\d|\d+)[ \t]\d+\r?\n")
_NEVER_SHARDS = (".jpg", ".jpeg", ".png", ".json", ".txt", ".csv")


def holds_index(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(64)
    return bool(_INDEX_TEXT.match(head) or (not head and INDEX_NAME.fullmatch(path.name)))


def shard_files(found: Sequence[Path]) -> list[Path]:
    """Folders give their shards. Indexes among other files, as `data/*` names them, are left."""
    files: list[Path] = []
    for path in found:
        if path.is_dir():
            files += filter(_is_shard, (path / name for name in paths.walk(path)))
        elif len(found) == 1 or not holds_index(path):
            files.append(path)
    return list(dict.fromkeys(files))


def _is_shard(path: Path) -> bool:
    """By name too, so that a damaged shard is reported and not passed over."""
    if path.suffix.lower() in _NEVER_SHARDS or holds_index(path):
        return False
    try:
        return bool(SHARD_NAME.fullmatch(path.name) or (path.stat().st_size and detect(path)))
    except DataError:
        return False
