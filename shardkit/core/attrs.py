"""The `attrs` that shardkit's own sources set: what each is about, and so when it stays true."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.core.fields import Array, Field, Image, Nullable, Scalar
from shardkit.core.schema import Schema

Attrs = dict[str, Any]
"""JSON values that hold for a whole source."""

STORED = "stored_normalization"
"""The mean and std that were applied to the frames before they were stored."""
TRAINING = "training_normalization"
"""In every split, the mean and std of the "train" split."""
TRAINING_DIFFERENCES = "diff_std_in_training"
"""In every split, the std of the "train" split's one-step differences."""
FROM_TRAINING = (TRAINING, TRAINING_DIFFERENCES)
INPUT_NAMES = "input_names"
"""By channel, its variable's name in the input and its level, if its own name does not tell."""
STEP = "step_seconds"
"""The usual time between samples."""
PROVISIONAL = "provisional"
"""The keys of the samples that final ones will replace, as ERA5 replaces ERA5T."""
MAPPED_SINCE_STORED = "mapped_since_stored_normalization"
"""True if the frames were stored normalised, and it is not known whether they still are."""
CALENDAR = "calendar"
"""The CF calendar in which `time` counts, unless it is the standard one."""
TIME_UNIT = "time_unit"
"""Among a field's own attrs, what its integers count: "s", "ms", "us" or "ns"."""
FIELD_ATTRS = "field_attrs"
"""By field, the attrs that hold for that field alone. See `core/scopes.py`."""
GRID = ("latitude", "longitude", "grid")
"""The attrs that tell where a gridded field's values lie."""

_DEGREES = 1e-4  # Coordinates in single and in double precision count as equal.
_PACKING_ERROR = 2**-14
"""How far two 16-bit packings of one array may differ, as a share of its largest value."""


def label_fields(schema: Schema) -> set[str]:
    """The fields that hold class numbers: by their usual names, or else all that could."""
    usual = schema.keys() & {"label", "labels"}
    return usual or {name for name, field in schema.items() if _may_hold_labels(field)}


def numbered_labels(schema: Schema) -> set[str]:
    """The fields that surely hold class numbers: they have a usual name, and hold integers."""
    return {name for name in schema.keys() & {"label", "labels"} if _may_hold_labels(schema[name])}


def _may_hold_labels(field: Field) -> bool:
    if isinstance(field, Nullable):
        return _may_hold_labels(field.field)
    if isinstance(field, Array):
        return field.dtype.kind in "iu" and not field.channels
    return isinstance(field, Scalar) and field.dtype.kind in "iu"


def gridded_fields(schema: Schema) -> set[str]:
    """The fields that hold pixels or frames: by their usual names, or else all that could."""
    usual = schema.keys() & {"data", "image", "inputs", "targets"}
    return usual or {name for name, field in schema.items() if isinstance(field, Array | Image)}


def layer_fields(schema: Schema) -> set[str]:
    """The fields beside a tile's image that hold bands."""
    with_bands = {n for n, field in schema.items() if isinstance(field, Array) and field.channels}
    return with_bands - {"image"}


@dataclass(frozen=True)
class Meaning:
    """What one entry of `attrs` says about the samples."""

    fields: Callable[[Schema], set[str]]
    """Finds the fields that it describes."""
    must_agree: bool = False
    """Whether samples would mean different things on two sides of a join if it differed."""
    remedy: str = "convert them alike, or together"
    """What to do where it must agree, and does not."""


MEANINGS = {
    "classes": Meaning(label_fields, must_agree=True),
    "classes_by_field": Meaning(label_fields, must_agree=True),
    "first_label": Meaning(label_fields, must_agree=True),
    "category_ids": Meaning(label_fields),
    "class_map": Meaning(label_fields, must_agree=True),
    "ignore": Meaning(label_fields, must_agree=True),
    "latitude": Meaning(gridded_fields, must_agree=True),
    "longitude": Meaning(gridded_fields, must_agree=True),
    "grid": Meaning(gridded_fields, must_agree=True),
    "units": Meaning(gridded_fields),
    INPUT_NAMES: Meaning(gridded_fields),
    "accumulated_hours": Meaning(gridded_fields, must_agree=True),
    "band_scaling": Meaning(
        gridded_fields,
        must_agree=True,
        remedy="convert them alike, or together with --reflectance; or if the two scalings give "
        "the same quantity, join each as .map(dict, fields='image', attrs={'band_scaling': None})",
    ),
    "scales": Meaning(gridded_fields),
    "offsets": Meaning(gridded_fields),
    "nodata": Meaning(gridded_fields),
    "fill": Meaning(gridded_fields),
    "layers": Meaning(layer_fields),
    STORED: Meaning(gridded_fields, must_agree=True),
    TRAINING: Meaning(gridded_fields),
    TRAINING_DIFFERENCES: Meaning(gridded_fields),
    STEP: Meaning(lambda schema: schema.keys() & {"time"}),
    TIME_UNIT: Meaning(lambda schema: set(), must_agree=True),
    # No map drops these two, since their absence means something too.
    CALENDAR: Meaning(lambda schema: set(), must_agree=True),
    MAPPED_SINCE_STORED: Meaning(lambda schema: set(), must_agree=True),
}
OF_LABELS = [name for name, meaning in MEANINGS.items() if meaning.fields is label_fields]


def attrs_about(changed: Collection[str], schema: Schema) -> set[str]:
    """The names of the attrs that a change of some of a source's fields may make untrue."""
    return {name for name, meaning in MEANINGS.items() if meaning.fields(schema) & set(changed)}


def common_attrs(parts: Sequence[Mapping[str, Any]], names: Sequence[str]) -> Attrs:
    """The attrs that all the named parts share. Raises if their samples cannot be mixed."""
    shared = dict(parts[0])
    for name, attrs in zip(names[1:], parts[1:], strict=True):
        shared = {
            key: value
            for key, value in shared.items()
            if key in attrs and are_alike(key, attrs[key], value)
        }
        for key, meaning in MEANINGS.items():
            is_stated = key in parts[0] or key in attrs
            if meaning.must_agree and is_stated and key not in shared:
                remedy = meaning.remedy
                if (key in parts[0]) != (key in attrs):
                    remedy += f", or if map() dropped it from one, pass keep={key!r} or fields="
                raise DataError(
                    f"{names[0]} and {name} cannot be joined: their {key!r} differ; {remedy}"
                )
    if provisional := [key for part in parts for key in part.get(PROVISIONAL, ())]:
        shared[PROVISIONAL] = list(dict.fromkeys(provisional))
    scoped = [part.get(FIELD_ATTRS, {}) for part in parts]
    fields = dict.fromkeys(field for by_field in scoped for field in by_field)
    if fields:
        shared[FIELD_ATTRS] = {
            field: common_attrs([by_field.get(field, {}) for by_field in scoped], names)
            for field in fields
        }
    return shared


def are_alike(key: str, a: Any, b: Any) -> bool:
    """Whether two values of an attr mean the same."""
    if key in ("latitude", "longitude") and np.shape(a) == np.shape(b):
        return bool(np.allclose(a, b, rtol=0, atol=_DEGREES))
    # As text, so that NaN equals NaN and a tuple equals a list.
    return repr(np.asarray(a, object).tolist()) == repr(np.asarray(b, object).tolist())


def arrays_are_alike(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Whether two static arrays are the same, but for how they were packed."""
    slack = np.nanmax(np.abs(a), initial=0) * _PACKING_ERROR
    return np.shape(a) == np.shape(b) and np.allclose(b, a, rtol=0, atol=slack, equal_nan=True)
