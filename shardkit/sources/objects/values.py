"""Turning what a program gives as a sample into a dict of plain values."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image

from shardkit.base.errors import DataError
from shardkit.core.fields import Array, Field, plain
from shardkit.core.schema import KEY, Sample


def as_sample(given: object, names: Sequence[str] | None) -> Sample:
    """A dict of NumPy and Python values, from a dict, a named tuple, or a tuple with `names`."""
    sample = {name: _plain_value(value) for name, value in _by_name(given, names).items()}
    if isinstance(sample.get(KEY), int | np.integer):
        sample[KEY] = str(sample[KEY])
    return sample


def _by_name(given: Any, names: Sequence[str] | None) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    if names is None and isinstance(given, tuple) and hasattr(given, "_asdict"):
        return dict(given._asdict())
    if names is None:
        example = '("image", "label")' if isinstance(given, tuple | list) else '"data"'
        raise DataError(
            f"it is a {type(given).__name__}, which gives its values no names; "
            f"name them as in fields={example}, or give dicts"
        )
    is_one_value = not isinstance(given, tuple | list) or (len(names) == 1 and type(given) is list)
    values = [given] if is_one_value else given
    if len(values) != len(names):
        raise DataError(f"it has {len(values)} values, and fields= names {', '.join(names)}")
    return dict(zip(names, values, strict=True))


def _plain_value(value: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        # NumPy has no bfloat16, and float32 holds each of its values.
        wide = value.float() if value.dtype == torch.bfloat16 else value
        return wide.detach().to_dense().cpu().numpy()
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, dict) and value.keys() == {"bytes", "path"} and value["bytes"]:
        return value["bytes"]  # An image that Hugging Face's library has not decoded.
    return value


def is_empty_list(value: object) -> bool:
    """Whether a value is `[]` or its like, which tells neither a dtype nor further axes."""
    is_empty_array = isinstance(value, np.ndarray) and value.shape == (0,)
    return is_empty_array or (isinstance(value, list | tuple) and not value)


def in_form_of(fields: Mapping[str, Field], sample: Sample) -> Sample:
    """A sample whose empty lists and Pillow images are arrays, where the fields ask for those."""
    formed = dict(sample)
    for name in sample.keys() & fields.keys():
        field = plain(fields[name])
        if isinstance(field, Array) and is_empty_list(sample[name]):
            formed[name] = np.zeros([0, *field.blank.shape[1:]], field.dtype)
        elif isinstance(field, Array) and isinstance(sample[name], PIL.Image.Image):
            formed[name] = np.asarray(sample[name])
    return formed
