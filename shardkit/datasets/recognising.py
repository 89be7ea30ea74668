"""Telling a folder that shardkit wrote from a folder of other tools' files."""

import json
import re

from shardkit.storage.paths import MANIFEST_NAME, STAGING_NAME, Location
from shardkit.storage.reading import open_file
from shardkit.storage.urls import Url

_USUAL_START = re.compile(rb'\s*\{\s*"version":\s*\d+,\s*"samples":')
_FIRST_SHARDS = ("shard-000000.tar", "shard-000000.tfrecord", "shard-000000.beton")
_TELLING_KEYS = {"schema", "names"}
_LARGEST_PARSED_ON_SUSPICION = 1 << 26


def is_dataset(folder: Location) -> bool:
    """Whether `convert` wrote a folder, or began to. Other tools have a manifest.json too.

    A manifest that is damaged, or is a later release's, counts: reading it gives the right error,
    where taking its shards for another tool's would lose what it says of them.
    """
    path = folder / MANIFEST_NAME
    if not path.exists():
        return can_be_listed(folder) and (folder / STAGING_NAME).exists()
    file = open_file(path)
    if _USUAL_START.match(file.head(200)):
        return True
    if any((folder / name).exists() for name in _FIRST_SHARDS):
        keys = _top_level_keys(path)
        return keys is None or not keys.isdisjoint(_TELLING_KEYS)
    # The keys may be in another order, and the shards may have other names.
    if file.size > _LARGEST_PARSED_ON_SUSPICION:
        return False
    keys = _top_level_keys(path) or set()
    return keys >= {"version", "samples", *_TELLING_KEYS}


def _top_level_keys(path: Location) -> set[str] | None:
    """The keys of the JSON object in a file, or None if the file is not JSON."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return None
    return set(content) if isinstance(content, dict) else set()


def can_be_listed(folder: Location) -> bool:
    """Whether a folder's entries can be asked for, which those on a web server cannot."""
    return not (isinstance(folder, Url) and folder.is_web)
