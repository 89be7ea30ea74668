"""Keys and field names as member names that tar, webdataset and DALI all read alike."""

import re
from urllib.parse import unquote_to_bytes

from shardkit.core.fields import Array, Image, Scalar, Text
from shardkit.core.schema import Schema
from shardkit.formats.base import (
    conventional_first,
    decode_text,
    distinct,
    encode_text,
    is_class_label,
)
from shardkit.pixels import codec
from shardkit.storage.checksums import checksum

KEY_EXTENSION = b"key.txt"
"""The member that holds the true key when the name could not."""
IMAGE_EXTENSIONS = "jpg;png"
INTEGER_EXTENSIONS = ("cls", "cls2", "class", "count", "index", "inx", "id")
TEXT_EXTENSIONS = ("txt", "text", "transcript", "json", "jsn")

_DECODED = ("image", "img", "ten", "tb")  # webdataset would try to decode these too.
_LONGEST_SUFFIX = 7
_LONGEST_FIELD_NAME = 40
_PLAIN_KEY = re.compile(r"(?!__)[\w-]+(?:/[\w-]+)*", re.ASCII)
_PLAIN_KEYS = re.compile(rf"{_PLAIN_KEY.pattern}(?:\n{_PLAIN_KEY.pattern})*", re.ASCII)


def stored_names(schema: Schema) -> dict[str, str]:
    """Each field's member extension. An image has two, as DALI writes alternatives: `jpg;png`."""
    names, taken = {}, {KEY_EXTENSION.decode()}
    for name in conventional_first(schema):
        stem, ends = _extension_parts(schema, name)
        if not stem and taken.isdisjoint(ends):
            taken.update(ends)
            names[name] = ";".join(ends)
        else:
            dotted = [f".{end}" for end in ends]
            stem = distinct(stem or "field", taken, _LONGEST_FIELD_NAME, dotted)
            names[name] = ";".join(stem + end for end in dotted)
    return {name: names[name] for name in schema}


def _extension_parts(schema: Schema, name: str) -> tuple[str, list[str]]:
    """The stem of a field's extension, and the suffixes that may follow it: `mask` and `npy`.

    A name that is a fitting extension already, as in another tool's tar, stays as it is.
    """
    field = schema[name]
    # webdataset lower-cases extensions, and gives a leading underscore a meaning.
    slug = re.sub(r"[^a-z0-9_.-]+", "_", name.lower()).lstrip("_.") or "field"
    stem, _, last = slug.rpartition(".")
    if isinstance(field, Image):
        if name == "image" or last in codec.EXTENSIONS:
            return stem, IMAGE_EXTENSIONS.split(";")
        return slug, IMAGE_EXTENSIONS.split(";")
    if is_class_label(schema, name):
        return "", ["cls"]
    if isinstance(field, Scalar) and field.dtype.kind in "iu" and last in ("cls", "cls2"):
        return stem, [last]
    if isinstance(field, Array | Scalar):
        fits, usual = last == "npy", "npy"
    elif isinstance(field, Text):
        fits, usual = last in ("txt", "json"), "txt"
    else:
        is_decoded = last in (*INTEGER_EXTENSIONS, *TEXT_EXTENSIONS, *_DECODED)
        fits, usual = not is_decoded and 0 < len(last) <= _LONGEST_SUFFIX, "bin"
    return (stem, [last]) if fits else (slug, [usual])


def is_integer_text(extension: str) -> bool:
    """Whether members of this extension hold an integer in decimal digits, as `cls` does."""
    return extension.rpartition(".")[2] in INTEGER_EXTENSIONS


def escape_key(key: str) -> bytes:
    """Percent-encode what would split a sample, hide it, break an index, or leave the folder."""
    if _PLAIN_KEY.fullmatch(key):
        return key.encode()
    parts = key.split("/")
    if not all(parts):
        parts = [key]
    escaped = [_escape_part(part, part_is_last=False) for part in parts[:-1]]
    return b"/".join([*escaped, _escape_part(parts[-1], part_is_last=True)])


def escape_keys(keys: list[str]) -> list[bytes]:
    """`escape_key` for many keys, in one step if none needs escaping."""
    lines = "\n".join(keys)
    if _PLAIN_KEYS.fullmatch(lines) and lines.count("\n") == len(keys) - 1:
        return lines.encode().split(b"\n")
    return list(map(escape_key, keys))


def _escape_part(part: str, part_is_last: bool) -> bytes:
    unsafe = " %\\/." if part_is_last else " %\\/"
    is_hidden = part.startswith((".", "__"))
    pieces = []
    for place, character in enumerate(part):
        if character in unsafe or not character.isprintable() or (is_hidden and place == 0):
            pieces.append(percent_encode(encode_text(character)))
        else:
            pieces.append(character.encode())
    return b"".join(pieces)


def percent_encode(data: bytes) -> bytes:
    """Every byte as `%XX`."""
    return b"".join(b"%%%02X" % byte for byte in data)


def unescape_key(stem: bytes) -> str:
    """The key that `escape_key` turned into this stem."""
    return decode_text(unquote_to_bytes(stem) if b"%" in stem else stem)


def stand_in(stem: bytes, limit: int, position: int) -> bytes:
    """A name within `limit` bytes for a key that is too long, empty, or that of its neighbour."""
    tag = b"~" + checksum(b"%d %b" % (position, stem)).encode()
    start = stem[: limit - len(tag)].decode(errors="ignore").encode()
    return start.replace(b".", b"_").replace(b"%", b"_") + tag
