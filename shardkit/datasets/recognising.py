"""Telling a folder that shardkit wrote from a folder of other tools' files."""

import json
import re

from shardkit.storage.paths import MANIFEST_NAME, STAGING_NAME, Location
from shardkit.storage.reading import open_file
from shardkit.storage.urls import Url


def is_dataset(folder: Location) -> bool:
    """Whether `convert` wrote a folder, or began to. Other tools have a manifest.json too."""
    if not (folder / MANIFEST_NAME).exists():
        return can_be_listed(folder) and (folder / STAGING_NAME).exists()
    head = open_file(folder / MANIFEST_NAME).head(200)
    if re.match(rb'\s*\{\s*"version":\s*\d+,\s*"samples":', head):
        return True
    return any(
        (folder / f"shard-000000.{end}").exists() for end in ("tar", "tfrecord", "beton")
    ) and not _is_someone_elses(folder)


def _is_someone_elses(folder: Location) -> bool:
    try:
        return not {"schema", "names"} & set(json.loads((folder / MANIFEST_NAME).read_bytes()))
    except (ValueError, TypeError, RecursionError):
        return False


def can_be_listed(folder: Location) -> bool:
    return not (isinstance(folder, Url) and folder.is_web)
