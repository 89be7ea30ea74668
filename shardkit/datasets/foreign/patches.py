"""Giving Earth Engine's patches their shape and place. In the files, a band is a flat list."""

import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from shardkit.base.errors import DataError, StorageError
from shardkit.base.units import plural
from shardkit.core.fields import Array, Bytes, Field, Text
from shardkit.core.schema import Schema
from shardkit.datasets.foreign.indexes import IndexPlaces
from shardkit.datasets.foreign.inference import Reading
from shardkit.datasets.foreign.mixers import PLACE_FIELDS, Export, Mixer, PatchPlaces
from shardkit.datasets.foreign.survey import Survey
from shardkit.formats.records import Record
from shardkit.formats.tfrecord import TFRECORD
from shardkit.storage import paths
from shardkit.storage.inflating import InflatedFile
from shardkit.storage.paths import Location
from shardkit.storage.reading import open_file

_GIVE_SCHEMA = f"give a schema with the bands' shapes, and the fields {', '.join(PLACE_FIELDS)}"


class _Part(NamedTuple):
    """One file of an export."""

    file: Location
    number: int | None
    samples: int


class _Exported(NamedTuple):
    """The files of an export that are being opened, and its mixer."""

    mixer: Mixer
    scene: str
    parts: list[_Part]


class _Size(NamedTuple):
    """The height and width of the patches, with their buffer."""

    height: int
    width: int


def place_patches(
    surveys: Mapping[Location, Survey],
    reading: Reading,
    is_given: bool,
    raw: Collection[str],
    places: IndexPlaces,
) -> dict[Location, PatchPlaces]:
    """Where each file's patches lie, if mixers say so. `reading` gets their shapes and a note.

    A schema that `is_given` stays as it is, and gets only the fields of a place that it lists.
    """
    first_file, first_survey = next(iter(surveys.items()))
    asks_for_place = not is_given or not PLACE_FIELDS.keys().isdisjoint(reading.schema)
    if first_survey.kind != TFRECORD.name or not asks_for_place:
        return {}
    outcome = "Earth Engine's mixer is not used"
    try:
        exports = _exports(surveys)
        if not exports:
            return {}
        mixer, example = exports[0].mixer, _first_record(first_file, first_survey, places)
        if is_given:
            size = _given_size(reading.schema)
        else:
            size = _shape_bands(reading, example, mixer, raw)
            outcome = "The patches have no transform or CRS"
        placed = _places(exports, size, taken=example)
    except StorageError:
        raise
    except DataError as error:
        if is_given:
            raise DataError(f"{first_file}: the patches cannot be placed: {error}") from None
        reading.notes.append(f"{outcome}: {error}")
        return {}
    if not is_given:
        _set_fields(reading, PLACE_FIELDS)
    return placed


def _exports(surveys: Mapping[Location, Survey]) -> list[_Exported]:
    """The files by export, or none if no file has a mixer. Raises DataError if only some do."""
    parts: dict[Export, list[_Part]] = {}
    for file, survey in surveys.items():
        if named := Export.of(file):
            export, number = named
            parts.setdefault(export, []).append(_Part(file, number, survey.count))
    if not parts:
        return []
    first = next(iter(parts))
    if paths.is_remote(first.folder) and not first.mixer():  # Each guess is a request.
        return []
    root = paths.common_folder(str(file.parent) for file in surveys)
    mixers = {export: export.mixer() for export in parts}
    exports = [
        _Exported(mixer, export.scene_name(root), parts[export])
        for export, mixer in mixers.items()
        if mixer
    ]
    without = surveys.keys() - {part.file for export in exports for part in export.parts}
    if exports and without:
        raise DataError(f"{min(map(str, without))} has no mixer; open each export on its own")
    if len({(export.mixer.height, export.mixer.width) for export in exports}) > 1:
        raise DataError("the exports differ in the size of their patches; open each on its own")
    return exports


def _first_record(path: Location, survey: Survey, places: IndexPlaces) -> Record:
    file = open_file(path)
    if survey.unpacked_size is not None:
        file = InflatedFile(file, survey.unpacked_size)
    return TFRECORD.records(file, places.index_of(file, TFRECORD)).read(file, 0)


def _given_size(schema: Schema) -> _Size:
    shapes = (field.dense[0] for field in schema.values() if field.dense)
    sizes = {_Size(*shape[-2:]) for shape in shapes if len(shape) >= 2}
    if len(sizes) != 1:
        raise DataError("the schema's bands need one height and width; give them those")
    return sizes.pop()


def _shape_bands(reading: Reading, example: Record, mixer: Mixer, raw: Collection[str]) -> _Size:
    """Give the flat bands of a reading their shapes, and return their height and width."""
    lengths, of_bytes = {}, set()
    for name, field in reading.fields.items():
        if isinstance(field, Array) and field.dense and len(field.shape) == 1:
            lengths[name] = field.dense[0][0]
        elif isinstance(field, Bytes | Text) and name not in raw and name in example:
            lengths[name] = len(example[name])  # A band of type byte is one string.
            of_bytes.add(name)
    own_area = mixer.height * mixer.width
    lengths = {name: length for name, length in lengths.items() if length >= own_area}
    size = _size_for(set(lengths.values()), mixer)
    bands: dict[str, Field] = {}
    for name, length in lengths.items():
        field, depth = reading.fields[name], length // (size.height * size.width)
        dtype = field.dtype if isinstance(field, Array) else np.dtype("uint8")
        if depth == 1:
            bands[name] = Array(dtype, size, ("y", "x"))
        elif name not in of_bytes:  # Those might as well be wider numbers.
            bands[name] = Array(dtype, (depth, *size), ("channel", "y", "x"))
    _set_fields(reading, bands)
    shaped = f"{plural(len(bands), 'band')} in patches of {_in_words(size, mixer)}"
    reading.notes.append(f"By Earth Engine's {mixer.name}: {shaped}")
    return size


def _size_for(lengths: set[int], mixer: Mixer) -> _Size:
    """The one size, with an equal buffer on all sides, of which each band holds whole layers."""
    fitting, shortest = [], min(lengths, default=0)
    for buffer in itertools.count():
        size = _Size(mixer.height + 2 * buffer, mixer.width + 2 * buffer)
        area = size.height * size.width
        if area > shortest:
            break
        if not any(length % area for length in lengths):
            fitting.append(size)
    if len(fitting) == 1:
        return fitting[0]
    if not fitting:
        raise DataError(
            f"the features do not make patches of {mixer.height} x {mixer.width} with an equal "
            f"buffer on all sides; {_GIVE_SCHEMA}"
        )
    readings = [
        f"{plural(shortest // (size.height * size.width), 'layer')} of {_in_words(size, mixer)}"
        for size in fitting
    ]
    raise DataError(f"{shortest:,} values may be {' or '.join(readings)}; {_GIVE_SCHEMA}")


def _in_words(size: _Size, mixer: Mixer) -> str:
    buffer = (size.height - mixer.height) // 2
    including = f", with a buffer of {buffer} on each side" if buffer else ""
    return f"{size.height} x {size.width}{including}"


def _set_fields(reading: Reading, fields: Mapping[str, Field]) -> None:
    reading.schema = Schema({**reading.schema, **fields})
    reading.fields.update(fields)
    reading.names.update({name: [name] for name in fields})


def _places(
    exports: list[_Exported], size: _Size, taken: Collection[str]
) -> dict[Location, PatchPlaces]:
    """The places of each file's patches. Raises DataError unless they are certain."""
    clashing = PLACE_FIELDS.keys() & taken
    if clashing:
        raise DataError(f"a band is called {min(clashing)!r}; export it under another name")
    placed = {}
    for mixer, scene, parts in exports:
        extra_rows, extra_columns = size.height - mixer.height, size.width - mixer.width
        if min(extra_rows, extra_columns) < 0 or extra_rows % 2 or extra_columns % 2:
            raise DataError(
                f"{size.height} x {size.width} is not {mixer.height} x {mixer.width} with a "
                "buffer on both sides; correct the schema"
            )
        parts = sorted(parts, key=lambda part: part.number or 0)
        _require_from_the_start(parts, mixer)
        first, buffer = 0, (extra_rows // 2, extra_columns // 2)
        for part in parts:
            placed[part.file] = PatchPlaces(mixer, scene, first, buffer)
            first += part.samples
    return placed


def _require_from_the_start(parts: list[_Part], mixer: Mixer) -> None:
    """A patch's place follows from the number of patches before it, so none may be missing."""
    count = sum(part.samples for part in parts)
    numbers = [part.number for part in parts]
    is_whole = count == mixer.total and len(set(numbers)) == len(numbers)
    is_beginning = count < mixer.total and numbers == list(range(len(parts)))
    if not (is_whole or is_beginning):
        raise DataError(
            f"{mixer.name} lists {mixer.total:,} patches, and its files here hold {count:,}; "
            "open all the files of the export, and no others"
        )
