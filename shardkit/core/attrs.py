"""The `attrs` that shardkit's own sources set: what each is about, and so when it stays true."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit.base.errors import DataError

Attrs = dict[str, Any]
"""JSON values that hold for a whole source."""

STORED = "stored_normalization"
"""The mean and std that were applied to the frames before they were stored."""
TRAINING = "training_normalization"
"""In every split, the mean and std of the "train" split."""

LABEL_FIELDS = ("label", "labels", "mask")
VALUE_FIELDS = ("data", "image", "inputs", "targets")

_DEGREES = 1e-4  # Coordinates in single and in double precision count as equal.


@dataclass(frozen=True)
class Meaning:
    """What one entry of `attrs` says about the samples."""

    fields: tuple[str, ...]
    """The fields that it describes, by the names that shardkit's sources give them."""
    must_agree: bool = False
    """Whether samples would mean different things on two sides of a join if it differed."""


MEANINGS = {
    "classes": Meaning(LABEL_FIELDS, must_agree=True),
    "first_label": Meaning(LABEL_FIELDS, must_agree=True),
    "category_ids": Meaning(LABEL_FIELDS),
    "class_map": Meaning(LABEL_FIELDS, must_agree=True),
    "ignore": Meaning(LABEL_FIELDS, must_agree=True),
    "latitude": Meaning(VALUE_FIELDS, must_agree=True),
    "longitude": Meaning(VALUE_FIELDS, must_agree=True),
    "units": Meaning(VALUE_FIELDS),
    "accumulated_hours": Meaning(VALUE_FIELDS, must_agree=True),
    "band_scaling": Meaning(VALUE_FIELDS, must_agree=True),
    "scales": Meaning(VALUE_FIELDS),
    "offsets": Meaning(VALUE_FIELDS),
    "nodata": Meaning(VALUE_FIELDS),
    "fill": Meaning(VALUE_FIELDS),
    STORED: Meaning(VALUE_FIELDS, must_agree=True),
    TRAINING: Meaning(VALUE_FIELDS),
}


def described_fields(usual_names: Collection[str], fields: Collection[str]) -> set[str]:
    """Those of a source's fields that have the usual names; if none has, it could be any."""
    return set(usual_names).intersection(fields) or set(fields)


def common_attrs(parts: Sequence[Mapping[str, Any]], names: Sequence[str]) -> Attrs:
    """The attrs that all the named parts share. Raises if their samples cannot be mixed."""
    shared = dict(parts[0])
    for name, attrs in zip(names[1:], parts[1:], strict=True):
        shared = {
            key: value
            for key, value in shared.items()
            if key in attrs and _are_alike(key, attrs[key], value)
        }
        for key, meaning in MEANINGS.items():
            is_stated = key in parts[0] or key in attrs
            if meaning.must_agree and is_stated and key not in shared:
                raise DataError(
                    f"{names[0]} and {name} cannot be joined: their {key!r} differ; "
                    "convert them alike, or together"
                )
    return shared


def _are_alike(key: str, a: Any, b: Any) -> bool:
    if key in ("latitude", "longitude") and np.shape(a) == np.shape(b):
        return bool(np.allclose(a, b, rtol=0, atol=_DEGREES))
    # As text, so that NaN equals NaN and a tuple equals a list.
    return repr(np.asarray(a, object).tolist()) == repr(np.asarray(b, object).tolist())
