"""One schema for all that the surveys of some files found."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.core.fields import Array, Bytes, Field, Image, Nullable, Scalar, Text
from shardkit.core.schema import Schema
from shardkit.datasets.foreign.survey import PICTURE_NAMES, Seen, Survey, widest
from shardkit.formats import FILE_TYPES
from shardkit.formats.values import LongInteger, RicherImage, Strings
from shardkit.storage.paths import Location


@dataclass
class Reading:
    """How the values in a file become samples."""

    schema: Schema
    fields: dict[str, Field]
    """What checks each value. It differs from the schema for lists of strings."""
    names: dict[str, list[str]]
    """What each field may be called in a sample."""
    image_sizes: dict[str, list[int]] = field(default_factory=dict)
    """The height and width of each image field that has one size throughout."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def given(cls, schema: Schema) -> "Reading":
        """The reading by a user's schema, where a name like `jpg;png` gives alternatives."""
        return cls(schema, dict(schema), {name: name.split(";") for name in schema})


def infer_reading(surveys: Mapping[Location, Survey], raw: Collection[str]) -> Reading:
    """The reading that fits most samples of some files of one type. Fields in `raw` stay bytes.

    Its notes report each guess that a user might not expect.
    """
    seen = _seen_in_all(surveys.values())
    where = next(iter(surveys))
    if not seen:
        raise DataError(f"{where} holds samples with nothing in them; check the path")
    unknown = set(raw) - seen.keys()
    if unknown:
        raise UsageError(f"there is no field {min(unknown)!r}; the fields are {', '.join(seen)}")
    records = FILE_TYPES[surveys[where].kind].records
    ordered = list(seen) if records.has_field_order else sorted(seen)
    names = {name: [name] for name in ordered}
    notes: list[str] = []
    pictures = [name for name in PICTURE_NAMES if name in seen and name not in raw]
    if len(pictures) > 1 and not any(survey.has_two_pictures for survey in surveys.values()):
        _merge_pictures(pictures, names, seen, notes)

    readable = sum(survey.readable for survey in surveys.values())
    fields, image_sizes = {}, {}
    for name, alternatives in names.items():
        try:
            chosen = Bytes() if name in raw else _choose(name, seen[name], notes)
        except DataError as error:
            raise DataError(
                f"{where}: {error}; give a schema, or keep it as bytes with raw"
            ) from None
        size = _common_image_size(surveys.values(), alternatives)
        if size and chosen == Image():
            image_sizes[name] = size
        if seen[name].total() < readable:
            chosen = _allowing_absence(chosen, records.omits_empty_lists)
        fields[name] = chosen
    schema = Schema({name: _public(each) for name, each in fields.items()})
    return Reading(schema, fields, names, image_sizes, notes)


def _seen_in_all(surveys: Iterable[Survey]) -> dict[str, Seen]:
    seen: dict[str, Seen] = {}
    for survey in surveys:
        for name, suggested in survey.fields.items():
            seen.setdefault(name, Counter()).update(suggested)
    return seen


def _merge_pictures(
    pictures: list[str], names: dict[str, list[str]], seen: dict[str, Seen], notes: list[str]
) -> None:
    """Make one field, under the first name, of images that differ only in their type of file."""
    first, *others = pictures
    names[first] = pictures
    notes.append(f"The field {first!r} also holds the {' and '.join(others)} images")
    for other in others:
        seen[first].update(seen[other])
        del names[other]


def _common_image_size(surveys: Iterable[Survey], alternatives: list[str]) -> list[int] | None:
    """The height and width that all images under these names share, if they do."""
    sizes = []
    for survey in surveys:
        sizes += [survey.image_sizes.get(name) for name in alternatives if name in survey.fields]
    return sizes[0] if all(size == sizes[0] for size in sizes) else None


def _choose(name: str, seen: Seen, notes: list[str]) -> Field:
    """The field that most samples suggest. A value that does not fit it fails when it is read."""

    def count(*kinds: type) -> int:
        return sum(samples for each, samples in seen.items() if isinstance(each, kinds))

    suggested = [each for each in seen if each]
    if not suggested:
        notes.append(f"No value of {name!r} could be decoded, so it is read as bytes")
        return Bytes()
    if count(Strings):
        are_text = all(each in (Text(), Strings(True)) for each in suggested)
        form = "JSON" if are_text else "a BytesList"
        notes.append(f"{name!r} is a list of strings, read as {form}")
        return Strings(are_text)
    if count(LongInteger):
        notes.append(f"{name!r} has integers of over 64 bits, so it is read as text")
        return Text()
    if count(Image) and count(Image) >= count(Text, Bytes, Array):
        richer = count(RicherImage, Array)
        if richer:
            notes.append(
                f"{name!r} has {plural(richer, 'image')} with alpha, a palette or 16 bits, read as "
                "8-bit RGB; raw keeps a field's bytes"
            )
        return Image()
    if count(Array, Scalar) <= count(Text, Bytes, Image):
        return Text() if all(isinstance(each, Text | Scalar) for each in suggested) else Bytes()
    return _holding_all(name, [each for each in suggested if isinstance(each, Array | Scalar)])


def _holding_all(name: str, numeric: list[Array | Scalar]) -> Array | Scalar:
    """The narrowest field for all these. Among arrays, a scalar is an array of one number."""
    dtype = np.result_type(*(each.dtype for each in numeric))
    if all(isinstance(each, Scalar) for each in numeric):
        return Scalar(dtype)
    arrays = [
        Array(dtype, each.shape, each.dims) if isinstance(each, Array) else Array(dtype, (1,))
        for each in numeric
    ]
    if len({len(array.shape) for array in arrays}) > 1:
        raise DataError(f"the arrays in {name!r} differ in their number of dimensions")
    return widest(arrays)


def _allowing_absence(chosen: Field, omits_empty_lists: bool) -> Field:
    """The field for a value that some samples lack: Nullable, unless absent means an empty list."""
    if isinstance(chosen, Strings):
        return chosen
    if omits_empty_lists and isinstance(chosen, Array) and chosen.shape == (None,):
        return chosen
    return Nullable(chosen)


def _public(chosen: Field) -> Field:
    """The field that the schema shows. A list of strings is read as one Text or Bytes value."""
    if not isinstance(chosen, Strings):
        return chosen
    return Text() if chosen.are_text else Bytes()
