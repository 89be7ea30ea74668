"""The shard formats, by name and by content."""

import zlib
from pathlib import Path

from shardkit.errors import DataError, UsageError
from shardkit.formats.base import Format
from shardkit.formats.beton import BETON
from shardkit.formats.tar import TAR
from shardkit.formats.tfrecord import TFRECORD

# The surest signature comes first: a beton has no magic number.
FORMATS = {format.name: format for format in (TAR, TFRECORD, BETON)}

_HEAD_BYTES = 4096
_COMPRESSION = {
    b"\x1f\x8b": ("gzip", "gunzip"),
    b"BZh": ("bzip2", "bunzip2"),
    b"\xfd7zXZ\0": ("xz", "unxz"),
    b"\x28\xb5\x2f\xfd": ("zstd", "unzstd"),
    b"PK\x03\x04": ("zip", "unzip"),
}


def get_format(name: str) -> Format:
    if name not in FORMATS:
        raise UsageError(f"there is no format {name!r}; the formats are {', '.join(FORMATS)}")
    return FORMATS[name]


def detect(path: Path) -> Format:
    """The format of a file, told by its content. Raises DataError if it has none."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head and path.suffix in (".tar", ".beton"):
        raise DataError(f"{path} is empty (it ends at offset 0); copy or write the file again")
    for format in FORMATS.values():
        if format.recognises(head):
            return format
    if compression := _compression(head):
        raise DataError(
            f"{path} is compressed ({compression[0]} header at offset 0), which rules out random "
            f"access; unpack it first with {compression[1]}"
        )
    raise DataError(
        f"{path} is not a tar, TFRecord or beton file, or is cut or damaged in its first header "
        f"(offset 0 holds {head[:12]!r}); check the path, or copy the file again"
    )


def _compression(head: bytes) -> tuple[str, str] | None:
    for magic, names in _COMPRESSION.items():
        if head.startswith(magic):
            return names
    try:
        return ("zlib", "pigz -dz") if zlib.decompressobj().decompress(head, 1) else None
    except zlib.error:
        return None
