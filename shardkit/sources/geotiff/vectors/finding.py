"""Telling vector files by their names and first bytes, with no library for them."""

import posixpath
import re
from collections.abc import Sequence

from shardkit.storage import paths, trees
from shardkit.storage.reading import open_file

JSON_SUFFIXES = (".geojson", ".geojsonl", ".geojsons", ".json")
VECTOR_SUFFIXES = (*JSON_SUFFIXES, ".gpkg", ".shp", ".fgb")

_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
_GEOJSON = re.compile(rb'"features"\s*:|"type"\s*:\s*"(?:Feature|(?:Multi)?Polygon)')
_SNIFFED_BYTES = 4096


def suffix_of(file: str) -> str:
    """A file's suffix in lower case, without any query of a URL."""
    return posixpath.splitext(paths.without_query(file))[1].lower()


def files_at(inputs: paths.Inputs) -> list[str]:
    """The files at or below some inputs, sorted. A ZIP that is given counts as a folder."""
    files: set[str] = set()
    for path in paths.expand(inputs):
        if path.suffix.lower() == ".zip" or path.is_dir():
            folder = paths.as_folder(path)
            files.update(paths.absolute(folder / name) for name in trees.walk(folder))
        else:
            files.add(paths.absolute(path))
    return sorted(files)


def vector_files(files: Sequence[str]) -> list[str]:
    """Those of some files that hold features. Plain .json files do if the first starts so."""
    found = [file for file in files if suffix_of(file) in VECTOR_SUFFIXES]
    plain = [file for file in found if suffix_of(file) == ".json"]
    if len(plain) == len(found) > 0 and _GEOJSON.search(open_file(plain[0]).head(_SNIFFED_BYTES)):
        return plain
    return [file for file in found if suffix_of(file) != ".json"]


def stored_in(file: str) -> list[str]:
    """A vector file and the files beside it that belong to it, which need not exist."""
    address = paths.without_query(file)
    query = file.removeprefix(address)
    stem, suffix = posixpath.splitext(address)
    if suffix.lower() == ".shp":
        parts = map(str.upper, _SHAPEFILE_PARTS) if suffix.isupper() else _SHAPEFILE_PARTS
        return [file, *(stem + part + query for part in parts)]
    if suffix.lower() == ".gpkg" and not paths.is_remote(file):
        return [file, f"{file}-wal"]  # It holds the latest edits while QGIS has the file open.
    return [file]
