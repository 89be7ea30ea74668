"""Keys and field names as member names that tar, webdataset and DALI all read alike."""

import re
from urllib.parse import unquote_to_bytes

from shardkit.fields import Array, Image, Scalar, Text
from shardkit.formats.base import decode_text, distinct, encode_text, is_class_label
from shardkit.schema import Schema
from shardkit.storage.reading import checksum

KEY_EXTENSION = b"key.txt"
"""The member that holds the true key when the name could not."""
IMAGE_EXTENSIONS = "jpg;png"

_LONGEST_FIELD_NAME = 40
_PLAIN_KEY = re.compile(r"(?!__)[\w-]+(?:/[\w-]+)*", re.ASCII)


def stored_names(schema: Schema) -> dict[str, str]:
    """Member extensions. An image has two, in DALI's notation for alternatives: `jpg;png`."""
    names, taken = {}, {"key"}
    for name, field in schema.items():
        # webdataset lower-cases extensions, and gives a leading underscore a meaning.
        slug = re.sub(r"[^a-z0-9_-]+", "_", name.lower()).lstrip("_") or "field"
        stem = distinct(slug, taken, _LONGEST_FIELD_NAME)
        if isinstance(field, Image):
            names[name] = IMAGE_EXTENSIONS if name == "image" else f"{stem}.jpg;{stem}.png"
        elif is_class_label(schema, name):
            names[name] = "cls"
        elif isinstance(field, Array | Scalar):
            names[name] = f"{stem}.npy"
        else:
            names[name] = f"{stem}.txt" if isinstance(field, Text) else f"{stem}.bin"
    return names


def escape_key(key: str) -> bytes:
    """Percent-encode what would split a sample, hide it, break an index, or leave the folder."""
    if _PLAIN_KEY.fullmatch(key):
        return key.encode()
    parts = key.split("/")
    if not all(parts):
        parts = [key]
    escaped = [_escape_part(part, part_is_last=False) for part in parts[:-1]]
    return b"/".join([*escaped, _escape_part(parts[-1], part_is_last=True)])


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


def unescape_keys(stems: list[bytes]) -> list[str]:
    if b"%" not in (joined := b" ".join(stems)):
        return joined.decode().split(" ")
    return [decode_text(unquote_to_bytes(stem)) for stem in stems]


def stand_in(stem: bytes, limit: int, position: int) -> bytes:
    """A name within `limit` bytes for a key that is too long, empty, or that of its neighbour."""
    tag = b"~" + checksum(b"%d %b" % (position, stem)).encode()
    start = stem[: limit - len(tag)].decode(errors="ignore").encode()
    return start.replace(b".", b"_").replace(b"%", b"_") + tag


def split_name(name: bytes) -> tuple[bytes, bytes] | None:
    """Key and extension of a member, or None for one that is no part of a sample."""
    base = name.rfind(b"/") + 1
    dot = name.find(b".", base)
    if dot <= base or (name.startswith(b"__") and name.partition(b"/")[0].endswith(b"__")):
        return None
    return name[:dot], name[dot + 1 :]
