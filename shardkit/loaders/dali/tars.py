"""DALI's webdataset reader, with labels and arrays decoded."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import fn, math, types

from shardkit.formats.tar.names import IMAGE_EXTENSIONS, KEY_EXTENSION

_MOST_DIGITS = 20
_IMAGE_NAMES = IMAGE_EXTENSIONS.split(";")


def extensions_in(index: Path) -> dict[str, str]:
    """The members of a tar's first sample, with `jpg` and `png` taken as one field."""
    first_sample = index.read_bytes().split(b"\n")[1]  # The line after the header.
    extensions = first_sample.split()[::4]  # Each is followed by an offset, a size and a name.
    names = [extension.decode() for extension in extensions if extension != KEY_EXTENSION]
    found = {name: name for name in names}
    images = [name for name in names if name in _IMAGE_NAMES]
    if len(images) == 1:
        found[images[0]] = IMAGE_EXTENSIONS
    return found


def tar_nodes(
    files: Sequence[Path],
    indexes: Sequence[Path],
    extensions: Mapping[str, str],
    options: dict[str, Any],
) -> dict[str, Any]:
    """A node for each name in `extensions`. `cls` and `npy` members are decoded."""
    outputs = fn.readers.webdataset(
        paths=list(map(str, files)),
        index_paths=list(map(str, indexes)),
        ext=list(extensions.values()),
        **{"missing_component_behavior": "error", **options},
    )
    outputs = outputs if isinstance(outputs, list) else [outputs]
    nodes = dict(zip(extensions, outputs, strict=True))
    for name, extension in extensions.items():
        last = extension.rpartition(".")[2].lower()
        if last == "cls":
            nodes[name] = _integer_from_text(nodes[name])
        elif last == "npy":
            nodes[name] = fn.decoders.numpy(nodes[name])
    return nodes


def _integer_from_text(text: Any) -> Any:
    """Decimal text as an int64, in DALI's own operators. Any other text fails the pipeline."""

    def count(mask: Any) -> Any:
        return fn.reductions.sum(fn.cast(mask, dtype=types.INT64))

    codes = fn.cast(
        fn.pad(text, fill_value=ord(" "), axes=[0], shape=[_MOST_DIGITS]), dtype=types.INT64
    )
    places = types.Constant(np.arange(_MOST_DIGITS, dtype=np.int64))
    is_digit = (codes >= ord("0")) & (codes <= ord("9"))
    last = fn.reductions.max(places * is_digit)
    powers = math.pow(types.Constant(np.int64(10).reshape(())), math.max(last - places, 0))
    number = fn.reductions.sum((codes - ord("0")) * is_digit * powers)
    digits = count(is_digit)
    minus = count((codes == ord("-")) & (places == last - digits))
    in_one_run = count(is_digit & (places > last - digits)) == digits
    nothing_else = count(codes > ord(" ")) == digits + minus
    is_integer = (digits > 0) & (digits < _MOST_DIGITS) & (number >= 0) & in_one_run & nothing_else
    # DALI has no assertion, but an impossible reshape is an error that shows the operator's name.
    signed = fn.reshape(number * (1 - 2 * minus), shape=[1])
    size = fn.reshape(fn.cast(2 - is_integer, dtype=types.INT32), shape=[1])
    checked = fn.reshape(signed, size, name="a cls member is not a whole number")
    return checked[0]
