"""Text files as people save them."""

import codecs

from shardkit.base.errors import DataError, UsageError
from shardkit.storage.paths import Location, locate

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Location) -> str:
    """UTF-8, UTF-16 or Windows-1252, with or without a mark. Every line ends with a line feed."""
    path = locate(path)
    if not path.is_file():
        raise UsageError(f"{path}: no such file; check the path")
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{path} is a spreadsheet or an archive; save it as text, such as CSV")
    for encoding in _encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        lines = text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n")
        return lines.replace("\r", "\n").rstrip("\x1a\0")
    raise DataError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")


def _encodings(data: bytes) -> list[str]:
    for mark, name in _MARKS.items():
        if data.startswith(mark):
            return [name]
    # In UTF-16, every other byte of Latin text is zero.
    head = data[:400]
    even_zeros, odd_zeros = head[0::2].count(0), head[1::2].count(0)
    if max(even_zeros, odd_zeros) > len(head) / 8:
        return ["utf-16-le" if odd_zeros > even_zeros else "utf-16-be"]
    return ["utf-8", "cp1252"]
