"""Finding raster files in folders and tars, and leaving their sidecars alone."""

import posixpath
import tarfile
import zlib
from collections import Counter
from dataclasses import dataclass, field, replace

from shardkit.base.errors import DataError
from shardkit.base.messages import without_secrets
from shardkit.pixels.codec import TIFF_STARTS
from shardkit.storage import paths, trees
from shardkit.storage.reading import open_file

SCENE_SUFFIXES = (".tif", ".tiff", ".gtif", ".gtiff", ".vrt", ".jp2")
LABEL_SUFFIXES = (*SCENE_SUFFIXES, ".png")

_SIDECARS = (".msk", ".ovr", ".aux.xml", ".aux", ".tfw", ".tifw", ".j2w", ".pgw", ".wld", ".prj")
_TARS = (".tar", ".tar.gz", ".tgz")
_END_MARKER = bytes(2 * tarfile.BLOCKSIZE)


@dataclass(frozen=True)
class RasterFile:
    path: str
    """What GDAL opens."""
    shown: str
    """What messages call it."""
    name: str
    """Its path below the inputs' common folder, with no suffix. A tar counts as a folder."""
    container: str | None = None
    """The tar that it lies in."""
    spans: tuple[tuple[str, int, int], ...] = ()
    """In a remote tar: the name, offset and size of itself and of its sidecars."""

    @property
    def stored_in(self) -> list[str]:
        """The files that what is read from it can depend on."""
        if self.container:
            return [self.container]
        stem = posixpath.splitext(self.path)[0]
        return [self.path, f"{self.path}.msk", f"{self.path}.aux.xml", f"{stem}.tfw"]

    def __str__(self) -> str:
        return self.shown


@dataclass
class Listing:
    files: list[RasterFile] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def find_rasters(inputs: paths.Inputs, suffixes: tuple[str, ...] = SCENE_SUFFIXES) -> Listing:
    """Sorted by name, so that the order of the inputs plays no part."""
    found, roots = set(), []
    for path in paths.expand(inputs):
        whole, is_folder = paths.absolute(path), path.is_dir()
        roots.append(whole if is_folder else posixpath.dirname(whole))
        found |= {f"{whole}/{name}" for name in trees.walk(path)} if is_folder else {whole}
    root, listing = paths.common_folder(roots), Listing()
    for file in sorted(found):
        name = str(paths.locate(file)).removeprefix(without_secrets(root))
        lower = name.lower()
        if lower.endswith(_TARS):
            _list_tar(file, name[: name.lower().rindex(".t")], suffixes, listing)
        elif lower.endswith(_SIDECARS):
            continue
        elif lower.endswith(suffixes) or _starts_like_tiff(file):
            listing.files.append(RasterFile(file, file, name))
        else:
            listing.others.append(name)
    if not listing.files:
        given = paths.listed(inputs)[0]
        wanted = f"{given}: no raster found; looked for {', '.join(suffixes)}, and tars of them"
        raise DataError(listing.faults[0] if listing.faults else wanted)
    listing.files = _without_suffixes(listing.files, suffixes)
    return listing


def _starts_like_tiff(path: str) -> bool:
    return open_file(path).head(4) in TIFF_STARTS


def _list_tar(path: str, folder: str, suffixes: tuple[str, ...], listing: Listing) -> None:
    members, is_compressed, fault = _whole_members(path)
    if fault:
        listing.faults.append(
            f"{path} is cut short or damaged after {len(members):,} whole members ({fault}); "
            "copy it again"
        )
    names = {posixpath.normpath(member.name).lstrip("/"): member for member in members}
    if len(names) < len(members):
        raise DataError(f"{path} holds two members of the same name; make the tar again")
    # Through /vsitar/ GDAL sees the neighbours, but lists the whole tar again in each process.
    has_sidecars = any(name.lower().endswith((*_SIDECARS, ".vrt")) for name in names)
    for name, member in names.items():
        if any(map(trees.is_hidden, name.split("/"))) or name.lower().endswith(_SIDECARS):
            continue
        if not name.lower().endswith(suffixes):
            listing.others.append(f"{folder}/{name}")
            continue
        place = f"/vsisubfile/{member.offset_data}_{member.size},{path}"
        if is_compressed or has_sidecars or not member.size:
            place = f"/vsitar/{{{path}}}/{name}"
        spans: tuple[tuple[str, int, int], ...] = ()
        if paths.is_remote(path):
            stem = posixpath.splitext(name)[0]
            own = (name, *(start + end for start in (name, stem) for end in _SIDECARS))
            spans = tuple(
                (posixpath.basename(n), names[n].offset_data, names[n].size)
                for n in own
                if n in names
            )
            place = f"{paths.locate(path)}/{name}"
        listing.files.append(RasterFile(place, f"{path} ({name})", f"{folder}/{name}", path, spans))


def _whole_members(path: str) -> tuple[list[tarfile.TarInfo], bool, str | None]:
    """The files that are all there, whether the tar is compressed, and what is wrong with it."""
    members: list[tarfile.TarInfo] = []
    file = open_file(path)
    is_compressed = file.head(2) == b"\x1f\x8b"
    stream = file.stream(buffer=1 << 22 if is_compressed else 1 << 12)
    try:
        with tarfile.open(fileobj=stream, mode="r:gz" if is_compressed else "r:") as tar:
            while member := tar.next():
                if member.isfile():
                    tar.fileobj.seek(member.offset_data + member.size - 1)
                    if not tar.fileobj.read(1):
                        return members, is_compressed, f"it ends inside {member.name}"
                    members.append(member)
                elif member.issym() or member.islnk():
                    raise DataError(
                        f"{path} ({member.name}) is a link; make the tar with --dereference "
                        "--hard-dereference"
                    )
            # tarfile takes a cut between members, or a damaged header, for the end.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(len(_END_MARKER)) != _END_MARKER:
                return members, is_compressed, f"no end marker at offset {tar.offset}"
    except (tarfile.TarError, EOFError, zlib.error) as error:
        return members, is_compressed, str(error)
    return members, is_compressed, None


def _without_suffixes(files: list[RasterFile], suffixes: tuple[str, ...]) -> list[RasterFile]:
    """A suffix stays where two names would collide without it."""
    stems = [
        posixpath.splitext(file.name)[0] if file.name.lower().endswith(suffixes) else file.name
        for file in files
    ]
    uses = Counter([*stems, *(file.name for file in files)])
    return [
        replace(file, name=stem) if uses[stem] == 1 else file
        for file, stem in zip(files, stems, strict=True)
    ]
