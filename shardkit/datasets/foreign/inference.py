"""One schema for all that the surveys of some files found."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.core.fields import Array, Bytes, Field, Image, Nullable, Scalar, Text
from shardkit.core.schema import Schema
from shardkit.datasets.foreign.survey import Seen, Survey, widest
from shardkit.formats import FILE_TYPES
from shardkit.formats.values import RicherImage, Strings
from shardkit.storage.paths import Location

_PICTURES = ("jpg", "jpeg", "png", "webp")


@dataclass
class Reading:
    """How the values in a file become samples."""

    schema: Schema
    fields: dict[str, Field]
    """What checks each value. It differs from the schema for lists of strings."""
    names: dict[str, list[str]]
    """What each field may be called in a sample."""
    image_sizes: dict[str, list[int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def given(cls, schema: Schema) -> "Reading":
        return cls(schema, dict(schema), {name: name.split(";") for name in schema})


def infer_reading(surveys: Mapping[Location, Survey], raw: Collection[str]) -> Reading:
    seen: dict[str, Seen] = {}
    for survey in surveys.values():
        for name, suggested in survey.fields.items():
            seen.setdefault(name, Counter()).update(suggested)
    where = next(iter(surveys))
    if not seen:
        raise DataError(f"{where} holds samples with nothing in them; check the path")
    if unknown := set(raw) - seen.keys():
        raise UsageError(f"there is no field {min(unknown)!r}; the fields are {', '.join(seen)}")
    records = FILE_TYPES[surveys[where].kind].records
    ordered = list(seen) if records.has_field_order else sorted(seen)
    names = {name: [name] for name in ordered}
    pictures = [name for name in _PICTURES if name in seen and name not in raw]
    notes = []
    if len(pictures) > 1 and not any(survey.has_two_pictures for survey in surveys.values()):
        names[pictures[0]] = pictures
        notes.append(
            f"The field {pictures[0]!r} also holds the {' and '.join(pictures[1:])} images"
        )
        for other in pictures[1:]:
            seen[pictures[0]].update(seen[other])
            del names[other]

    total, fields, sizes = sum(survey.readable for survey in surveys.values()), {}, {}
    for name, alternatives in names.items():
        try:
            chosen = Bytes() if name in raw else _choose(name, seen[name], notes)
        except DataError as error:
            raise DataError(
                f"{where}: {error}; give a schema, or keep it as bytes with raw"
            ) from None
        fields[name] = (
            _allowing_absence(chosen, records.omits_empty_lists)
            if seen[name].total() < total
            else chosen
        )
        found = {
            tuple(s.image_sizes.get(n, ()))
            for s in surveys.values()
            for n in alternatives
            if n in s.fields
        }
        if chosen == Image() and len(found) == 1 and found != {()}:
            sizes[name] = list(found.pop())
    schema = Schema({name: _public(each) for name, each in fields.items()})
    return Reading(schema, fields, names, sizes, notes)


def _choose(name: str, seen: Seen, notes: list[str]) -> Field:
    """By the majority. A value that does not fit the choice is an error when it is read."""

    def count(*kinds: type) -> int:
        return sum(n for each, n in seen.items() if isinstance(each, kinds))

    if not (known := [each for each in seen if each]):
        notes.append(f"No value of {name!r} could be decoded, so it is read as bytes")
        return Bytes()
    if count(Strings):
        are_text = all(each in (Text(), Strings(True)) for each in known)
        notes.append(
            f"{name!r} is a list of strings, read as {'JSON' if are_text else 'a BytesList'}"
        )
        return Strings(are_text)
    if count(Image) and count(Image) >= count(Text, Bytes, Array):
        if richer := count(RicherImage, Array):
            notes.append(
                f"{name!r} has {plural(richer, 'image')} with alpha, a palette or 16 bits, read as "
                "8-bit RGB; raw keeps a field's bytes"
            )
        return Image()
    if count(Array, Scalar) <= count(Text, Bytes, Image):
        return Text() if all(isinstance(each, Text | Scalar) for each in known) else Bytes()
    numeric = [each for each in known if isinstance(each, Array | Scalar)]
    dtype = np.result_type(*(each.dtype for each in numeric))
    if not count(Array):
        return Scalar(dtype)
    arrays = [
        Array(dtype, each.shape, each.dims) if isinstance(each, Array) else Array(dtype, (1,))
        for each in numeric
    ]
    if len({len(array.shape) for array in arrays}) > 1:
        raise DataError(f"the arrays in {name!r} differ in their number of dimensions")
    return widest(arrays)


def _allowing_absence(chosen: Field, omits_empty_lists: bool) -> Field:
    if isinstance(chosen, Strings):
        return chosen
    if omits_empty_lists and isinstance(chosen, Array) and chosen.shape == (None,):
        return chosen
    return Nullable(chosen)


def _public(chosen: Field) -> Field:
    return (Text() if chosen.are_text else Bytes()) if isinstance(chosen, Strings) else chosen
