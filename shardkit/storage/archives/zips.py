"""The directory of a ZIP, and the content of its members."""

import functools
import itertools
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator

from shardkit.base.errors import DataError
from shardkit.base.limits import require_within
from shardkit.storage.archives.directory import DEFLATED, STORED, Directory, DirectoryBuilder, Entry
from shardkit.storage.reading import File

SIGNATURE = b"PK\x03\x04"

_METHODS = {zipfile.ZIP_STORED: STORED, zipfile.ZIP_DEFLATED: DEFLATED}
_OTHER_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard", 95: "xz", 98: "PPMd"}
_IS_ENCRYPTED, _IS_UTF8 = 1, 1 << 11
_UNICODE_PATH = 0x7075
_HEADER = struct.Struct("<4s22xHH")  # Before a member: the lengths of its name and extra fields.
_LONGEST_HEADER = _HEADER.size + 2 * 0xFFFF
_RAW_DEFLATE = -zlib.MAX_WBITS
_PIECE_BYTES = 1 << 18


def read_directory(file: File) -> Directory:
    """List a ZIP. Raises DataError if it is cut short, or has members that cannot be read."""
    try:
        with zipfile.ZipFile(file.stream()) as archive:
            members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
        raise DataError(
            f"{file.path} is cut short, damaged or not a ZIP ({error}); download or copy it again"
        ) from None
    read = functools.partial(read_member, file, path=file.path)
    builder = DirectoryBuilder(file.path, read)
    ends = itertools.chain((member.header_offset for member in members[1:]), [file.size])
    for member, end in zip(members, ends, strict=False):
        name = _name_of(member)
        if name.endswith("/"):
            builder.add_folder(name)
            continue
        _require_readable(file, member, name)
        # Only the header before a member says how long it is. With this span, one read has both.
        span = min(end - member.header_offset, _LONGEST_HEADER + member.compress_size)
        method = _METHODS[member.compress_type]
        entry = Entry(member.header_offset, span, member.file_size, method, member.CRC)
        if stat.S_ISLNK(member.external_attr >> 16):
            builder.add_symbolic_link(name, os.fsdecode(read(entry)))
        else:
            builder.add_file(name, entry)
    return builder.build()


def _require_readable(file: File, member: zipfile.ZipInfo, name: str) -> None:
    if member.flag_bits & _IS_ENCRYPTED:
        raise DataError(f"{file.path} is encrypted; unpack it with its password")
    if member.compress_type not in _METHODS:
        method = _OTHER_METHODS.get(member.compress_type, f"method {member.compress_type}")
        raise DataError(
            f"{file.path} holds {name} compressed with {method}, and only stored and deflated "
            "members are read; unpack it"
        )
    is_outside = not 0 <= member.header_offset <= file.size - member.compress_size
    if member.volume or is_outside or member.file_size >> 63:
        raise DataError(
            f"{file.path} lacks the data of {name}; download it again, or if it is the last part "
            "of a split ZIP, join the parts with `zip -s 0 LAST.zip --out whole.zip`"
        )


def _name_of(member: zipfile.ZipInfo) -> str:
    """A member's name with forward slashes.

    One that is not marked as UTF-8 is in code page 437 by the standard, which is how `zipfile`
    reads it. But macOS and Linux write UTF-8 without the mark.
    """
    name = member.orig_filename
    if not (name.isascii() or member.flag_bits & _IS_UTF8):
        written = name.encode("cp437")
        name = _utf8(_unicode_path(member.extra, written)) or _utf8(written) or name
    return name if "/" in name else name.replace("\\", "/")


def _utf8(name: bytes) -> str | None:
    try:
        return name.decode()
    except UnicodeDecodeError:
        return None


def _unicode_path(extra: bytes, written: bytes) -> bytes:
    """The UTF-8 name that Windows tools add to one in a local code page, or nothing."""
    # The field starts with its version, and the checksum of the name that it replaces.
    start_of_field = struct.pack("<BI", 1, zlib.crc32(written))
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + length], extra[4 + length :]
        if kind == _UNICODE_PATH and field.startswith(start_of_field):
            return field.removeprefix(start_of_field)
    return b""


def read_member(file: File, entry: Entry, path: object) -> bytes:
    """The content of the member at `path`, in one read. Raises DataError if it fails its CRC."""
    require_within("sample_bytes", entry.size, "the file's size")
    span = file.read(entry.offset, entry.span)
    start = _header_length(span, path)
    if entry.method == STORED:
        content = span[start : start + entry.size]
    else:
        try:
            inflater = zlib.decompressobj(_RAW_DEFLATE)
            content = inflater.decompress(memoryview(span)[start:], entry.size + 1)
        except zlib.error:
            raise _damaged(path) from None
    if len(content) != entry.size or zlib.crc32(content) != entry.crc:
        raise _damaged(path)
    return content


def data_offset(file: File, entry: Entry, path: object) -> int:
    """Where a member's data starts, after its header."""
    return entry.offset + _header_length(file.read(entry.offset, _HEADER.size), path)


def inflated_pieces(file: File, entry: Entry, path: object) -> Iterator[bytes]:
    """The content of a deflated member of any size. The CRC is checked after the last piece."""
    inflater, crc, size = zlib.decompressobj(_RAW_DEFLATE), 0, 0
    position, end = data_offset(file, entry, path), entry.offset + entry.span
    while not inflater.eof and size <= entry.size:
        packed = inflater.unconsumed_tail
        if not packed and position < end:
            packed = file.read(position, min(_PIECE_BYTES, end - position))
            position += len(packed)
        try:
            piece = inflater.decompress(packed, _PIECE_BYTES)
        except zlib.error:
            raise _damaged(path) from None
        if not (packed or piece):
            break
        crc, size = zlib.crc32(piece, crc), size + len(piece)
        yield piece
    if size != entry.size or crc != entry.crc:
        raise _damaged(path)


def _header_length(start: bytes, path: object) -> int:
    if len(start) < _HEADER.size or not start.startswith(SIGNATURE):
        raise _damaged(path)
    _, name_length, extra_length = _HEADER.unpack_from(start)
    return int(_HEADER.size + name_length + extra_length)


def _damaged(path: object) -> DataError:
    return DataError(f"{path} fails its CRC check; download or copy the archive again")
