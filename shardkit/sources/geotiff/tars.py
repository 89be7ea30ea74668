"""Listing a tar of scenes as far as it is whole, with no unpacked copy of a compressed one."""

import tarfile
import zlib
from typing import NamedTuple

from shardkit.base.errors import DataError
from shardkit.storage.reading import File

_END_MARKER = bytes(2 * tarfile.BLOCKSIZE)


class TarContents(NamedTuple):
    """What a tar holds."""

    members: list[tarfile.TarInfo]
    """The files that are there in full."""
    is_compressed: bool
    fault: str | None
    """Why the tar could not be read to its end."""


def read_tar(path: str, file: File) -> TarContents:
    """List a tar's files as far as it is whole. Raises if it holds a link."""
    members: list[tarfile.TarInfo] = []
    is_compressed = file.head(2) == b"\x1f\x8b"
    stream = file.stream(buffer=1 << 22 if is_compressed else 1 << 12)
    try:
        with tarfile.open(fileobj=stream, mode="r:gz" if is_compressed else "r:") as tar:
            fault = _collect_members(path, tar, members)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        fault = str(error)
    return TarContents(members, is_compressed, fault)


def _collect_members(path: str, tar: tarfile.TarFile, members: list[tarfile.TarInfo]) -> str | None:
    """Add each whole file to `members`. Return what is wrong with the tar's end, if anything."""
    while member := tar.next():
        if member.isfile():
            tar.fileobj.seek(member.offset_data + member.size - 1)
            if not tar.fileobj.read(1):
                return f"it ends inside {member.name}"
            members.append(member)
        elif member.issym() or member.islnk():
            raise DataError(
                f"{path} ({member.name}) is a link; make the tar with --dereference "
                "--hard-dereference"
            )
    # tarfile takes a cut between members, or a damaged header, for the end.
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(len(_END_MARKER)) != _END_MARKER:
        return f"no end marker at offset {tar.offset}"
    return None
