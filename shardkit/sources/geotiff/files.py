"""Finding raster files in folders, tars and ZIPs, and leaving their sidecars alone."""

import os
import posixpath
import re
import tarfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shardkit.base.errors import DataError
from shardkit.base.messages import without_secrets
from shardkit.pixels.codec import TIFF_STARTS
from shardkit.sources.geotiff.tars import read_tar
from shardkit.storage import paths, trees
from shardkit.storage.archives import BOUNDARY, folder_name
from shardkit.storage.archives.layout import unwrapped
from shardkit.storage.reading import open_file
from shardkit.storage.snapshots import Snapshot
from shardkit.storage.urls import Url

SCENE_SUFFIXES = (".tif", ".tiff", ".gtif", ".gtiff", ".vrt", ".jp2")
LABEL_SUFFIXES = (*SCENE_SUFFIXES, ".png")

_SIDECARS = (".msk", ".ovr", ".aux.xml", ".aux", ".tfw", ".tifw", ".j2w", ".pgw", ".wld", ".prj")
_TAR_SUFFIX = re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)


@dataclass(frozen=True)
class RasterFile:
    """Where one raster is: in a file of its own or in an archive, on a disk or behind a URL."""

    path: str
    """What GDAL opens."""
    shown: str
    """What messages call it."""
    name: str
    """Its path below the inputs' common folder, with no suffix. An archive counts as a folder."""
    container: str | None = None
    """The tar or the local ZIP that it lies in."""
    spans: tuple[tuple[str, int, int], ...] = ()
    """In a remote tar: the name, offset and size of itself and of its sidecars."""
    snapshot: Snapshot | None = field(default=None, compare=False, repr=False)
    """For a remote one, the states of the files that its header was read from."""
    member: str = ""
    """Its path in that archive."""
    relative: tuple[str, str] = ("", "")
    """Its path, suffix and all, below its own input and below the inputs' common folder."""
    page: int = 1

    @property
    def address(self) -> str:
        """Its whole path or URL, with an archive as one of the folders."""
        outer = paths.without_query(self.container or self.path)
        return f"{outer}/{self.member}" if self.container else outer

    @property
    def stored_in(self) -> list[str]:
        """The files that can affect what is read from it, with sidecars that may not exist."""
        if self.container:
            return [self.container]
        address = paths.without_query(self.path)
        stem, query = posixpath.splitext(address)[0], self.path.removeprefix(address)
        names = [address, f"{address}.msk", f"{address}.aux.xml", f"{stem}.tfw"]
        return [name + query for name in names]

    def lacks(self, path: str) -> bool:
        """Whether a remote sidecar was absent when the header was read, and so is never read."""
        return bool(self.snapshot and self.snapshot.lacks(Url.parse(path)))

    def __str__(self) -> str:
        return self.shown


@dataclass
class Listing:
    """The rasters that were found, the names of the other files, and the faults of damaged tars."""

    files: list[RasterFile] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class _Found(NamedTuple):
    """A file at or below the inputs."""

    path: str
    name: str
    """Its path below the inputs' common folder."""
    in_input: str
    """Its path below the folder that was given; empty if it was given itself."""


def find_rasters(inputs: paths.Inputs, suffixes: tuple[str, ...] = SCENE_SUFFIXES) -> Listing:
    """List the rasters among the inputs, sorted so that the order of the inputs plays no part.

    A raster has one of `suffixes`, or outside a tar starts like a TIFF. Raises if there is none.
    """
    listing = Listing()
    for found in _with_zips_opened(_all_files(inputs), suffixes):
        path, name, _ = found
        lower = name.lower()
        if _TAR_SUFFIX.search(name):
            _list_tar(found, suffixes, listing)
        elif lower.endswith(_SIDECARS):
            continue
        elif lower.endswith(suffixes) or _starts_like_tiff(path):
            listing.files.append(_raster_file(found))
        else:
            listing.others.append(name)
    if not listing.files:
        given = paths.listed(inputs)[0]
        wanted = f"{given}: no raster found; looked for {', '.join(suffixes)}, and archives of them"
        raise DataError(listing.faults[0] if listing.faults else wanted)
    listing.files = _without_suffixes(listing.files, suffixes)
    return listing


def _all_files(inputs: paths.Inputs) -> list[_Found]:
    """The files at or below the inputs, sorted by their absolute paths."""
    in_input: dict[str, str] = {}
    roots = []
    for path in paths.expand(inputs):
        absolute = paths.absolute(path)
        if path.is_dir():
            roots.append(absolute)
            in_input.update((f"{absolute}/{name}", name) for name in trees.walk(path))
        else:
            roots.append(posixpath.dirname(paths.without_query(absolute)))
            in_input.setdefault(absolute, "")
    root = without_secrets(paths.common_folder(roots))
    return [
        _Found(file, str(paths.locate(file)).removeprefix(root), in_input[file])
        for file in sorted(in_input)
    ]


def _with_zips_opened(files: list[_Found], suffixes: tuple[str, ...]) -> Iterator[_Found]:
    """The files, with ZIPs replaced by their members.

    One that only lies among rasters is left shut, since they are often what was unpacked from it.
    """
    has_rasters = any(
        found.name.lower().endswith(suffixes) or _TAR_SUFFIX.search(found.name) for found in files
    )
    for found in files:
        if not found.name.lower().endswith(".zip") or (found.in_input and has_rasters):
            yield found
            continue
        folder = unwrapped(paths.locate(found.path))
        for name in trees.walk(folder):
            in_input = posixpath.join(folder_name(found.in_input), name)
            yield _Found(
                paths.absolute(folder / name), f"{folder_name(found.name)}/{name}", in_input
            )


def _raster_file(found: _Found) -> RasterFile:
    path, name, in_input = found
    file = RasterFile(path, path, name, relative=(in_input or posixpath.basename(name), name))
    if paths.is_remote(path):
        return replace(file, snapshot=Snapshot())
    for boundary in BOUNDARY.finditer(path):
        archive, member = path[: boundary.end()], path[boundary.end() + 1 :]
        if os.path.isfile(archive):  # GDAL reads it by itself, and faster than through Python.
            system = "vsizip" if boundary[0].lower() == ".zip" else "vsitar"
            place = f"/{system}/{{{archive}}}/{member}"
            return replace(file, path=place, container=archive, member=member)
    return file


def _starts_like_tiff(path: str) -> bool:
    return open_file(path).head(4) in TIFF_STARTS


def _list_tar(found: _Found, suffixes: tuple[str, ...], listing: Listing) -> None:
    """Add a tar's members to `listing`, named as if it were a folder."""
    path, folder = found.path, _TAR_SUFFIX.sub("", found.name)
    snapshot = Snapshot() if paths.is_remote(path) else None
    members, is_compressed, fault = read_tar(
        path, snapshot.open(path) if snapshot else open_file(path)
    )
    if fault:
        listing.faults.append(
            f"{path} is cut short or damaged after {len(members):,} whole members ({fault}); "
            "copy it again"
        )
    by_name = {posixpath.normpath(member.name).lstrip("/"): member for member in members}
    if len(by_name) < len(members):
        raise DataError(f"{path} holds two members of the same name; make the tar again")
    # Through /vsitar/ GDAL sees the neighbours, but lists the whole tar again in each process.
    has_sidecars = any(name.lower().endswith((*_SIDECARS, ".vrt")) for name in by_name)
    for name, member in by_name.items():
        if any(map(trees.is_hidden, name.split("/"))) or name.lower().endswith(_SIDECARS):
            continue
        if not name.lower().endswith(suffixes):
            listing.others.append(f"{folder}/{name}")
            continue
        spans: tuple[tuple[str, int, int], ...] = ()
        if paths.is_remote(path):
            place, spans = f"{paths.locate(path)}/{name}", _spans(name, by_name)
        elif is_compressed or has_sidecars or not member.size:
            place = f"/vsitar/{{{path}}}/{name}"
        else:
            place = f"/vsisubfile/{member.offset_data}_{member.size},{path}"
        shown = f"{path} ({name})"
        whole = f"{folder}/{name}"
        relative = (posixpath.join(_TAR_SUFFIX.sub("", found.in_input), name), whole)
        listing.files.append(RasterFile(place, shown, whole, path, spans, snapshot, name, relative))


def _spans(name: str, members: Mapping[str, tarfile.TarInfo]) -> tuple[tuple[str, int, int], ...]:
    """The name, offset and size of a member, and of its sidecars such as a.tif.msk and a.tfw."""
    stem = posixpath.splitext(name)[0]
    sidecars = [start + suffix for start in (name, stem) for suffix in _SIDECARS]
    present = [each for each in (name, *sidecars) if each in members]
    return tuple(
        (posixpath.basename(each), members[each].offset_data, members[each].size)
        for each in present
    )


def _without_suffixes(files: list[RasterFile], suffixes: tuple[str, ...]) -> list[RasterFile]:
    """The files with the suffixes taken off their names, except where two names would collide."""
    stems = [
        posixpath.splitext(file.name)[0] if file.name.lower().endswith(suffixes) else file.name
        for file in files
    ]
    uses = Counter([*stems, *(file.name for file in files)])
    return [
        replace(file, name=stem) if uses[stem] == 1 else file
        for file, stem in zip(files, stems, strict=True)
    ]
