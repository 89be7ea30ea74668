"""How a schema's fields become the features of a `tf.train.Example`."""

from enum import IntEnum
from typing import NamedTuple

from shardkit.core.fields import Array, Field, Image, Scalar
from shardkit.core.schema import KEY, Schema
from shardkit.formats.base import Layout, conventional_first, distinct, is_class_label

SHAPE_SUFFIX = "/shape"

_LONGEST_NAME = 200


class Kind(IntEnum):
    """The three kinds of list, by their field numbers in `tf.train.Feature`."""

    BYTES = 1
    FLOAT = 2
    INT64 = 3


class Feature(NamedTuple):
    """One feature of every record: it holds the value of `field`, or that value's shape."""

    name: str
    kind: Kind
    field: str
    is_shape: bool = False


def kind_of(field: Field) -> Kind:
    """The kind of list that holds a field.

    What has no exact list type, such as float64, is stored as its little-endian bytes.
    """
    if isinstance(field, Scalar) and field.dtype.kind in "biu":
        return Kind.INT64
    if isinstance(field, Scalar | Array) and field.dtype == "float32":
        return Kind.FLOAT
    return Kind.BYTES


def stored_names(schema: Schema) -> dict[str, str]:
    """Each field's feature name. An image and its label get those of ImageNet's TFRecords."""
    names, taken = {}, {KEY}
    for name in conventional_first(schema):
        wanted = name.encode(errors="replace").decode()
        if isinstance(schema[name], Image):
            wanted = wanted.removesuffix("/encoded") + "/encoded"
        elif is_class_label(schema, name):
            wanted = "image/class/label"
        ends = ("", SHAPE_SUFFIX) if isinstance(schema[name], Array) else ("",)
        names[name] = distinct(wanted, taken, _LONGEST_NAME, ends)
    return {name: names[name] for name in schema}


def features_of(layout: Layout) -> list[Feature]:
    """The features in the order they are written: small ones first, for one short read."""
    small = [Feature(KEY, Kind.BYTES, KEY)]
    large: list[Feature] = []
    for name, field in layout.schema.items():
        feature = Feature(layout.names[name], kind_of(field), name)
        if isinstance(field, Array):
            small.append(Feature(feature.name + SHAPE_SUFFIX, Kind.INT64, name, is_shape=True))
        if isinstance(field, Scalar):
            small.append(feature)
        else:
            large.append(feature)
    return small + large
