"""Finding the inputs, and telling what each is by its content."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal

from shardkit.errors import DataError
from shardkit.sources.caches import ProcessCache
from shardkit.storage import paths

Kind = Literal["netcdf", "zarr", "grib"]

_ZARR_MARKS = (".zgroup", ".zmetadata", "zarr.json")
_DATA_SUFFIXES = (".nc", ".nc4", ".netcdf", ".grib", ".grb", ".grib2", ".grb2", ".zip")


@dataclass(frozen=True, eq=False)
class InputFile:
    path: str
    kind: Kind
    member: str | None = None
    """Its name inside the ZIP at `path`, if it is in one."""
    _unpacked: ProcessCache[Any] = field(default_factory=lambda: ProcessCache(1), repr=False)

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else self.path

    def local_path(self) -> str:
        """A member of a ZIP is unpacked to a temporary file, which goes with this object."""
        return str(self._unpacked.get(0, self._unpack)) if self.member else self.path

    def _unpack(self) -> "_Unpacked":
        unpacked = _Unpacked()
        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(str(self.member)) as member:
                shutil.copyfileobj(member, unpacked.file)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise DataError(f"{self} is damaged ({error}); download it again") from None
        unpacked.file.flush()
        return unpacked


class _Unpacked:
    def __init__(self) -> None:
        self.file = tempfile.NamedTemporaryFile(prefix="shardkit-")  # noqa: SIM115

    def __str__(self) -> str:
        return self.file.name


def _is_zarr(path: str) -> bool:
    return any(os.path.exists(os.path.join(path, mark)) for mark in _ZARR_MARKS)


def _kind(file: IO[bytes]) -> Kind | None:
    head = file.read(8)
    if head.startswith((b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")):
        return "netcdf"
    return "grib" if head.startswith(b"GRIB") else None


def find_files(inputs: paths.Inputs) -> tuple[list[InputFile], list[str]]:
    """The inputs, sorted so that their given order plays no part, and what was passed over."""
    named: dict[str, bool] = {}
    for path in paths.expand(inputs):
        if path.is_dir() and not _is_zarr(str(path)):
            named |= {os.path.abspath(path / n): False for n in paths.walk(path, _is_zarr)}
        else:
            named[os.path.abspath(path)] = path.suffix != ".idx"
    files, others = [], []
    for name in sorted(named):
        if found := list(_inside(name)):
            files += found
        elif named[name] or name.lower().endswith(_DATA_SUFFIXES):
            raise DataError(
                f"{name} is not NetCDF, GRIB, Zarr or a whole ZIP of them; "
                "if it is a download that failed or was cut short, fetch it again"
            )
        else:
            others.append(Path(name).name)
    if not files:
        raise DataError(f"{paths.listed(inputs)[0]}: no NetCDF, GRIB or Zarr data found there")
    return files, others


def _inside(path: str) -> Iterator[InputFile]:
    if os.path.isdir(path):
        yield InputFile(path, "zarr")
        return
    with open(path, "rb") as file:
        kind = _kind(file)
    if kind:
        yield InputFile(path, kind)
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for name in sorted(archive.namelist()):
                with archive.open(name) as member:
                    if kind := _kind(member):
                        yield InputFile(path, kind, name)
