"""The other files that a raster's pixels depend on: its sidecars, and all that lies under a VRT."""

import functools
import logging
import os
import posixpath
import re
from pathlib import Path
from typing import Any

from rasterio.errors import RasterioError

from shardkit.base.errors import ShardkitError
from shardkit.base.units import plural
from shardkit.sources.geotiff import remote
from shardkit.sources.geotiff.files import RasterFile
from shardkit.sources.geotiff.gdal import gdal_settings
from shardkit.sources.geotiff.opening import open_raster
from shardkit.storage import paths

_log = logging.getLogger(__name__)

# GDAL also lists satellites' metadata files, which change no sample.
_SIDECARS = (".msk", ".aux", ".aux.xml", ".hdr", ".ige", ".prj")
_OVERVIEWS = (".ovr", ".rrd")  # Only a VRT that shrinks its part reads them.
_IN_ARCHIVE = re.compile(r"/vsi(?:zip|tar|gzip)/\{?(?P<path>[^}]+)")
_URL_STARTS = {"/vsis3/": "s3://", "/vsigs/": "gs://", "/vsicurl/": ""}
_MOST_URLS = 1000  # Each is asked for its state again for every shard.


def parts_of(file: RasterFile, opened: Any) -> tuple[str, ...]:
    """The paths and URLs of the files that an open raster depends on, at any depth, each once."""
    if opened.driver != "VRT":
        has_own = not file.container and file.page == 1
        return tuple(_sidecars(file, opened, with_overviews=False)) if has_own else ()
    seen = {_identity(file.path)}
    parts: list[str] = []
    level = _unseen(_named_in_vrt(file, opened), seen)
    while level:
        parts += level
        below = []
        for rasters, companions in paths.for_each(functools.partial(_look_inside, file), level):
            below += rasters
            parts += companions
        level = _unseen(below, seen)
    return tuple(dict.fromkeys(parts))


def _unseen(parts: list[str], seen: set[str]) -> list[str]:
    """Those of the parts that are not in `seen`, to which they are added."""
    new = []
    for part in parts:
        identity = _identity(part)
        if identity not in seen:
            seen.add(identity)
            new.append(part)
    return new


def _identity(path: str) -> str:
    """What tells a file from the others. Through a linked folder, a cycle has endless names."""
    if paths.is_remote(path):
        return path
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _look_inside(vrt: RasterFile, part: str) -> tuple[list[str], list[str]]:
    """The rasters that a VRT's part names in turn, and the other files that belong to it."""
    file, archives = RasterFile(part, part, part, snapshot=vrt.snapshot), _archives_around(part)
    if not (archives or paths.is_remote(part) or os.path.exists(part)):
        return [], []  # It is missing, or on a server that only GDAL reads.
    try:
        with gdal_settings(), open_raster(file) as opened:
            if opened.driver == "VRT":
                return _named_in_vrt(file, opened), archives
            return [], archives or _sidecars(file, opened, with_overviews=True)
    except RasterioError:  # It may be raw bytes. If it is damaged, the read will say so.
        return [], archives
    finally:
        remote.raise_pending_failure()


def _archives_around(part: str) -> list[str]:
    """The local archive that holds a part such as /vsizip/a.zip/b.tif, if there is one."""
    if match := _IN_ARCHIVE.match(part):
        inside = Path(match["path"])
        return [str(path) for path in (inside, *inside.parents) if os.path.isfile(path)]
    return []


def _sidecars(file: RasterFile, opened: Any, with_overviews: bool) -> list[str]:
    # These make GDAL look for the sidecars that matter, so that the list needs no new requests.
    _ = opened.mask_flag_enums
    if with_overviews and opened.count:
        opened.overviews(1)
    with remote.no_new_requests():
        names = opened.files[1:]
    suffixes = _SIDECARS + _OVERVIEWS if with_overviews else _SIDECARS
    wanted = [
        name for name in names if name.lower().endswith(suffixes) or remote.WORLD_FILE.search(name)
    ]
    return [_path_of(name, file, opened) for name in wanted]


def _named_in_vrt(file: RasterFile, opened: Any) -> list[str]:
    names = opened.files[1:]
    urls = list(filter(None, map(_as_url, names)))
    if not urls or _can_watch(urls):
        return [_as_url(name) or _path_of(name, file, opened) for name in names]
    _log.warning(
        "Cannot tell whether the %s under %s changed; after a change, use a new folder",
        plural(len(urls), "remote file"),
        file,
    )
    return [_path_of(name, file, opened) for name in names]


def _as_url(name: str) -> str | None:
    """The URL of a part that GDAL fetches by itself, or None for any other."""
    for start, scheme in _URL_STARTS.items():
        if name.startswith(start):
            return scheme + name.removeprefix(start)
    return name if name.startswith(("http://", "https://")) else None


def _can_watch(urls: list[str]) -> bool:
    """Whether they are few, and open to shardkit, which has other credentials than GDAL."""
    if len(urls) > _MOST_URLS:
        return False
    try:
        paths.states_of(urls[:1])
    except ShardkitError:
        return False
    return True


def _path_of(name: str, file: RasterFile, opened: Any) -> str:
    """The path or URL of a file that GDAL lists for `file`."""
    folder = f"{posixpath.dirname(opened.name)}/"
    if paths.is_remote(file.path) and name.startswith(folder):
        return paths.as_text(remote.beside(file, name.removeprefix(folder)))
    if archive := _IN_ARCHIVE.match(name):  # In /vsizip//data/a.zip, both slashes matter.
        return name[: archive.start("path")] + os.path.normpath(name[archive.start("path") :])
    return os.path.normpath(name)
