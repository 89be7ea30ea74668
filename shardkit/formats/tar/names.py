"""Keys and field names as member names that tar, webdataset and DALI all read alike."""

import re
from urllib.parse import unquote_to_bytes

from shardkit.core.fields import Array, Image, Scalar, Text
from shardkit.core.schema import Schema
from shardkit.formats.base import decode_text, distinct, encode_text, is_class_label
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
    """Member extensions. An image has two, in DALI's notation for alternatives: `jpg;png`."""
    names, taken = {}, {KEY_EXTENSION.decode()}
    for name in sorted(schema, key=lambda n: n != "image" and not is_class_label(schema, n)):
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
    """A name that is a fitting extension already, as in another tool's tar, stays as it is."""
    field = schema[name]
    # webdataset lower-cases extensions, and gives a leading underscore a meaning.
    slug = re.sub(r"[^a-z0-9_.-]+", "_", name.lower()).lstrip("_.") or "field"
    stem, _, last = slug.rpartition(".")
    if isinstance(field, Image):
        is_named = name == "image" or last in codec.EXTENSIONS
        return stem if is_named else slug, IMAGE_EXTENSIONS.split(";")
    if is_class_label(schema, name):
        return "", ["cls"]
    if isinstance(field, Scalar) and field.dtype.kind in "iu" and last in ("cls", "cls2"):
        return stem, [last]
    if isinstance(field, Array | Scalar):
        return stem if last == "npy" else slug, ["npy"]
    if isinstance(field, Text):
        return (stem, [last]) if last in ("txt", "json") else (slug, ["txt"])
    is_decoded = last in (*INTEGER_EXTENSIONS, *TEXT_EXTENSIONS, *_DECODED)
    return (slug, ["bin"]) if is_decoded or not 0 < len(last) <= _LONGEST_SUFFIX else (stem, [last])


def is_integer_text(extension: str) -> bool:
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
    hidden = part.startswith((".", "__"))
    return b"".join(
        percent_encode(encode_text(character))
        if character in unsafe or not character.isprintable() or (hidden and place == 0)
        else character.encode()
        for place, character in enumerate(part)
    )


def percent_encode(data: bytes) -> bytes:
    return b"".join(b"%%%02X" % byte for byte in data)


def unescape_key(stem: bytes) -> str:
    return decode_text(unquote_to_bytes(stem) if b"%" in stem else stem)


def stand_in(stem: bytes, limit: int, position: int) -> bytes:
    """A name within `limit` bytes for a key that is too long, empty, or that of its neighbour."""
    tag = b"~" + checksum(b"%d %b" % (position, stem)).encode()
    start = stem[: limit - len(tag)].decode(errors="ignore").encode()
    return start.replace(b".", b"_").replace(b"%", b"_") + tag
