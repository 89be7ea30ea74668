"""The directory of a tar, from its headers. `tarfile` would take minutes for a million of them."""

import os
import zlib
from collections.abc import Iterator

from shardkit.base.errors import DataError
from shardkit.storage.archives.directory import BARE, Directory, DirectoryBuilder
from shardkit.storage.reading import File, OpenFile, Slices

_BLOCK = 512
_END = bytes(_BLOCK)
_LONGEST_PADDING = 1 << 22
_LONGEST_EXTENSION = 1 << 24
_NAME, _SIZE, _CHECKSUM, _TYPE = slice(0, 100), slice(124, 136), slice(148, 156), slice(156, 157)
_TARGET, _MAGIC, _PREFIX = slice(157, 257), slice(257, 263), slice(345, 500)

_FILES = (b"0", b"\0", b"7")
_HARD_LINK, _SYMBOLIC_LINK, _FOLDER, _SPARSE = b"1", b"2", b"5", b"S"
_GNU_EXTENSIONS = {b"L": b"path", b"K": b"linkpath"}
_EXTENSIONS = (b"x", b"X", *_GNU_EXTENSIONS)

_Stated = dict[bytes, bytes]
"""What extension headers say of the member that follows them, under the names that pax uses."""


def read_directory(file: File) -> Directory:
    """List a tar of the v7, ustar, GNU or pax kind. Raises DataError unless it is whole."""
    builder = DirectoryBuilder(file.path, lambda entry: file.read(entry.offset, entry.size))
    for header, stated, offset, size in _members(file):
        kind, name = header[_TYPE], os.fsdecode(stated.get(b"path") or _name_in(header))
        if kind == _SPARSE or (stated and any(key.startswith(b"GNU.sparse") for key in stated)):
            raise DataError(f"{file.path} holds {name} as a sparse file; unpack it")
        if kind == _FOLDER or name.endswith("/"):
            builder.add_folder(name)
        elif kind in _FILES:
            builder.add_file(name, (offset, size, size, BARE, 0))
        elif kind in (_HARD_LINK, _SYMBOLIC_LINK):
            add = builder.add_hard_link if kind == _HARD_LINK else builder.add_symbolic_link
            add(name, os.fsdecode(stated.get(b"linkpath") or _text(header[_TARGET])))
    return builder.build()


def _members(file: File) -> Iterator[tuple[bytes, _Stated, int, int]]:
    """Each member's header, what was stated before that, and the offset and size of its data."""
    is_on_disk = isinstance(file.innermost, OpenFile)
    ahead = Slices(file)  # In a store, a request for each header would cost more than the data.
    position, stated = 0, _Stated()
    while position + _BLOCK <= file.size:
        start = position + _BLOCK
        header = file.read(position, _BLOCK) if is_on_disk else ahead[position:start]
        if header == _END:
            _require_only_padding(file, position)
            return
        try:
            size = _checked_size(header)
            if header[_TYPE] in _EXTENSIONS:
                if size > min(_LONGEST_EXTENSION, file.size - start):
                    break
                content = file.read(start, size) if is_on_disk else ahead[start : start + size]
                stated |= _extension(header[_TYPE], content)
            else:
                size = _not_negative(int(stated.get(b"size", size)))
                yield header, stated, start, size
                stated = {}
        except ValueError:
            cause = f"has a damaged header at offset {position}" if position else "is not a tar"
            raise DataError(f"{file.path} {cause}; download or copy it again") from None
        position = start + size + -size % _BLOCK
    raise DataError(f"{file.path} is cut short, or is not a tar; download or copy it again")


def _require_only_padding(file: File, end: int) -> None:
    """A hole in a download looks like the end, and so does the seam of two joined tars."""
    rest = file.size - end
    if rest > _LONGEST_PADDING or file.read(end, rest).strip(b"\0"):
        raise DataError(
            f"{file.path} has an end marker {rest:,} bytes before its end; download it again, "
            "or if it is several tars joined, unpack it with `tar --ignore-zeros -xf`"
        )


def _checked_size(header: bytes) -> int:
    """The size that a header states. Raises ValueError if it fails its checksum."""
    # The low half of an Adler-32 is one more than the sum of the bytes, of up to 256 of them.
    total = (zlib.adler32(header[:256]) & 0xFFFF) + (zlib.adler32(header[256:]) & 0xFFFF) - 2
    if total - sum(header[_CHECKSUM]) + 8 * ord(" ") != _number(header[_CHECKSUM]):
        raise ValueError
    return _number(header[_SIZE])


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for 8 GiB and more.
        return int.from_bytes(field[1:], "big")
    return _not_negative(int(field.strip(b"\0 ") or b"0", 8))


def _not_negative(number: int) -> int:
    if number < 0:
        raise ValueError
    return number


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _name_in(header: bytes) -> bytes:
    name = _text(header[_NAME])
    has_prefix = header[_PREFIX.start] and header[_MAGIC] == b"ustar\0"
    return _text(header[_PREFIX]) + b"/" + name if has_prefix else name


def _extension(kind: bytes, content: bytes) -> _Stated:
    """What an extension header states. A pax record is like b"18 path=cat/1.jpg\\n"."""
    if kind in _GNU_EXTENSIONS:
        return {_GNU_EXTENSIONS[kind]: _text(content)}
    stated, start = {}, 0
    while start < len(content) and content[start]:
        space = content.index(b" ", start)
        end = start + int(content[start:space])
        if end <= space:
            raise ValueError
        key, _, value = content[space + 1 : end - 1].partition(b"=")
        stated[key], start = value, end
    return stated
