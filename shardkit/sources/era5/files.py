"""Finding the inputs, and telling what each is by its content."""

import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Literal

from shardkit.base.errors import DataError
from shardkit.base.limits import require_within
from shardkit.sources.zarr_stores import GROUP_MARKS, is_zarr
from shardkit.storage import paths, trees
from shardkit.storage.process_cache import ProcessCache
from shardkit.storage.reading import File, LocalCopy
from shardkit.storage.snapshots import Snapshot

Kind = Literal["netcdf", "zarr", "grib"]

_CHUNK_BYTES = 1 << 20
_copies: ProcessCache[LocalCopy] = ProcessCache(8)
_DATA_SUFFIXES = (".nc", ".nc4", ".netcdf", ".grib", ".grb", ".grib2", ".grb2", ".zip")


@dataclass(frozen=True, eq=False)
class InputFile:
    """One NetCDF file, GRIB file or Zarr store, which may be remote or inside a ZIP."""

    path: str
    kind: Kind
    member: str | None = None
    """Its name inside the ZIP at `path`, if it is in one."""
    snapshot: Snapshot = field(default_factory=Snapshot, repr=False)

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else self.path

    def on_disk(self) -> tuple[str, LocalCopy | None]:
        """A local path, and the temporary copy that must be held while that is in use."""
        if not self.member and not paths.is_remote(self.path):
            return self.path, None
        copy = _copies.get(self, lambda: LocalCopy(self._content()))
        return copy.path, copy

    def _content(self) -> Iterator[bytes | memoryview]:
        if not self.member:
            yield from self.snapshot.open(self.path).chunks()
            return
        try:
            with (
                _archive(self.snapshot.open(self.path)) as archive,
                archive.open(self.member) as member,
            ):
                require_within("unpacked_bytes", archive.getinfo(self.member).file_size, str(self))
                while chunk := member.read(_CHUNK_BYTES):
                    yield chunk
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise DataError(f"{self} is damaged ({error}); download it again") from None


def _archive(file: File) -> zipfile.ZipFile:
    return zipfile.ZipFile(file.stream(buffer=_CHUNK_BYTES))


def _kind(file: IO[bytes]) -> Kind | None:
    head = file.read(8)
    if head.startswith((b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")):
        return "netcdf"
    return "grib" if head.startswith(b"GRIB") else None


def find_files(inputs: paths.Inputs) -> tuple[list[InputFile], list[str]]:
    """The data files, and the names of the other files, which are passed over.

    Both are sorted, so the order of the inputs plays no part. A file that was named directly, or
    has the suffix of a data file, must be one.
    """
    is_required: dict[str, bool] = {}
    for path in paths.expand(inputs):
        if path.is_dir() and not is_zarr(path):
            for name in trees.walk(path, GROUP_MARKS):
                is_required[paths.absolute(path / name)] = False
        else:  # A glob also catches the indexes that cfgrib leaves.
            is_required[paths.absolute(path)] = path.suffix != ".idx"
    files, others = [], []
    for name in sorted(is_required):
        found = list(_inside(name))
        if found:
            files += found
        elif is_required[name] or name.lower().endswith(_DATA_SUFFIXES):
            raise DataError(
                f"{name} is not NetCDF, GRIB, Zarr or a whole ZIP of them; "
                "if it is a download that failed or was cut short, fetch it again"
            )
        else:
            others.append(posixpath.basename(name))
    if not files:
        raise DataError(f"{paths.listed(inputs)[0]}: no NetCDF, GRIB or Zarr data found there")
    return files, others


def _inside(path: str) -> Iterator[InputFile]:
    """The data at a path: the file or store itself, the members of a ZIP, or nothing."""
    if paths.locate(path).is_dir():
        yield InputFile(path, "zarr")
        return
    snapshot = Snapshot()
    file = snapshot.open(path)
    stream = file.stream()
    kind = _kind(stream)
    if kind:
        yield InputFile(path, kind, snapshot=snapshot)
    elif zipfile.is_zipfile(stream):
        with _archive(file) as archive:
            for name in sorted(archive.namelist()):
                with archive.open(name) as member:
                    kind = _kind(member)
                if kind:
                    yield InputFile(path, kind, name, snapshot)
