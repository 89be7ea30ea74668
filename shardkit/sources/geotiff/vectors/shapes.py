"""A vector file that has been read once: an index in memory, and the geometries on a disk."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.crs import CRS

from shardkit.base.errors import DataError
from shardkit.base.extras import needs
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.execution.workers import Report, run_tasks
from shardkit.sources.geotiff.gdal import gdal_settings
from shardkit.sources.geotiff.vectors.finding import stored_in
from shardkit.sources.geotiff.vectors.index import Bounds, BoxIndex
from shardkit.sources.geotiff.vectors.reading import Choice, read_batches
from shardkit.storage.paths import locate, states_of
from shardkit.storage.process_cache import ProcessCache
from shardkit.storage.shared_copy import SharedCopy

with needs("vector"):
    import shapely

_FILES_IN_A_TASK = 256
_OPEN_FILES = 32
_SMALL_FILE_BYTES = 1 << 22
_FIRST_COLLECTION = int(shapely.GeometryType.MULTIPOINT)
_BULGE = 0.1
"""An edge that is straight in one CRS is bent in another, by less than this share of its length."""


class Shapes:
    """The single polygons, lines and points of a file, numbered in its order.

    Attributes:
        crs: Empty if the file states none.
        bounds: Of them all.
        features: How many features the file has.
        without_geometry: How many of those have none.
        distinct: The property's values, sorted: numbers, or objects that are text.
        codes: For each shape, the place of its value in `distinct`, or -1 if it has none.
        geometries: Their WKB, one after the other.
    """

    def __init__(self, file: str, choice: Choice) -> None:
        self.crs, self.features, self.without_geometry = "", 0, 0
        boxes, sizes, values = [np.empty((0, 4))], [np.zeros(1, np.int64)], []

        def chunks() -> Iterator[bytes]:
            for batch in read_batches(file, choice):
                parts, owners = _single_parts(batch.geometries)
                self.crs = batch.crs
                self.features += len(batch.geometries)
                self.without_geometry += len(batch.geometries) - len(np.unique(owners))
                encoded = shapely.to_wkb(parts)
                boxes.append(shapely.bounds(parts))
                sizes.append(np.fromiter(map(len, encoded), np.int64))
                values.append(batch.values[owners])
                yield from encoded

        self.geometries = SharedCopy(chunks())
        self._offsets = np.cumsum(np.concatenate(sizes))
        self.distinct, self.codes = _coded(values)
        all_boxes = np.concatenate(boxes)
        if not np.isfinite(all_boxes).all():
            raise DataError(f"{file} has coordinates that are not finite; export it again")
        lows, highs = all_boxes[:, :2], all_boxes[:, 2:]
        self.bounds = (*lows.min(0, initial=math.inf), *highs.max(0, initial=-math.inf))
        margins = _BULGE * (highs - lows).max(axis=1, keepdims=True)
        lows -= margins
        highs += margins
        self._index = BoxIndex(all_boxes)

    def near(self, areas: Sequence[Bounds]) -> Indices:
        """The numbers of the shapes that may lie in these areas, ascending."""
        found = [self._index.query(bounds) for bounds in areas]
        return np.unique(np.concatenate([np.empty(0, np.int64), *found]))

    def sizes(self, numbers: Indices) -> Indices:
        """The bytes that some shapes take."""
        return self._offsets[numbers + 1] - self._offsets[numbers]

    def read(self, numbers: Indices) -> NDArray[np.object_]:
        """Some shapes, as shapely's geometries."""
        offsets, sizes = self._offsets[numbers].tolist(), self.sizes(numbers).tolist()
        encoded = np.array(self.geometries.read_many(offsets, sizes), object)
        geometries: NDArray[np.object_] = shapely.from_wkb(encoded)
        return geometries


def _single_parts(encoded: NDArray[np.object_]) -> tuple[NDArray[np.object_], Indices]:
    """The parts of some geometries, and the number of the geometry that each is from."""
    with np.errstate(invalid="ignore"):
        parts = shapely.from_wkb(encoded, on_invalid="fix")  # It closes open rings.
    owners = np.arange(len(parts))
    while (shapely.get_type_id(parts) >= _FIRST_COLLECTION).any():
        parts, places = shapely.get_parts(parts, return_index=True)
        owners = owners[places]
    is_there = ~(shapely.is_missing(parts) | shapely.is_empty(parts))
    return parts[is_there], owners[is_there]


def _coded(batches: list[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The distinct values, and the place of each value among them."""
    values = np.concatenate(batches) if batches else np.empty(0, np.uint8)
    if values.dtype != object:
        is_there = ~np.isnan(values)
        codes = np.full(len(values), -1, np.int32)
        distinct, codes[is_there] = np.unique(values[is_there], return_inverse=True)
        return distinct.astype(np.uint8) if distinct.dtype == bool else distinct, codes
    texts = ["" if value is None else str(value).strip() for value in values]
    names = sorted(set(texts) - {""})
    places = {name: place for place, name in enumerate(names)}
    return np.array(names, object), np.array([places.get(text, -1) for text in texts], np.int32)


_read_again: ProcessCache[Shapes] = ProcessCache(_OPEN_FILES)


class VectorFile:
    """What is known of a vector file. It can be pickled, and is small for a small file.

    A large file's shapes are kept, and shared with the workers on this machine. Others are read
    again where they are needed, since there may be one for each of a million scenes.
    """

    def __init__(self, path: str, choice: Choice) -> None:
        self._key = path, choice, repr(states_of(stored_in(path)))
        shapes = Shapes(path, choice)
        self.path, self.bounds = path, shapes.bounds
        self.crs = shapes.crs if _is_plausible(shapes.crs, shapes.bounds) else ""
        self.features, self.without_geometry = shapes.features, shapes.without_geometry
        self.distinct = shapes.distinct
        self.is_empty = not len(shapes.codes)
        self.without_value = int(np.count_nonzero(shapes.codes < 0))
        self._kept = shapes if shapes.geometries.size > _SMALL_FILE_BYTES else None
        _read_again.get(self._key, lambda: shapes)

    def __str__(self) -> str:
        return str(locate(self.path))

    @property
    def key(self) -> object:
        """What tells this reading of this file from all others."""
        return self._key

    def shapes(self) -> Shapes:
        """Its shapes, which are read again if this process cannot reach them."""
        if self._kept and self._kept.geometries.is_reachable:
            return self._kept
        path, choice, _ = self._key
        return _read_again.get(self._key, lambda: Shapes(path, choice))


def _is_plausible(crs: str, bounds: Bounds) -> bool:
    """Whether coordinates can be in a CRS. GDAL takes any GeoJSON that states none for degrees."""
    west, south, east, north = bounds
    may_be_degrees = max(-west, east) <= 361 and max(-south, north) <= 91
    return bool(crs) and (may_be_degrees or not CRS.from_user_input(crs).is_geographic)


def on_files(files: Sequence[VectorFile]) -> Iterator[str]:
    """Notes on files with no CRS, and on features that lack a geometry or a value."""
    without_crs = [file for file in files if not (file.crs or file.is_empty)]
    if without_crs:
        yield (
            f"Took the coordinates of {plural(len(without_crs), 'vector file')} with no CRS to be "
            f"the scenes', such as those of {without_crs[0]}"
        )
    for counts, noun, lack in (
        ([file.without_geometry for file in files], "feature", "no geometry, and left out"),
        ([file.without_value for file in files], "shape", "no value, and so with no label"),
    ):
        if any(counts):
            example = files[int(np.argmax(counts))]
            yield f"With {lack}: {plural(sum(counts), noun)}, such as in {example}"


def read_vector_files(files: Sequence[str], choice: Choice, faults: list[str]) -> list[VectorFile]:
    """The files that can be read, at least one. For each other, `faults` gets a message."""
    tasks = [files[at : at + _FILES_IN_A_TASK] for at in range(0, len(files), _FILES_IN_A_TASK)]
    read = functools.partial(_read_task, choice)
    results = run_tasks(read, tasks, workers=None, report=lambda items, size: None)
    found = [each for result in results for each in result]
    messages = [each for each in found if isinstance(each, str)]
    if len(messages) == len(found):
        raise DataError(messages[0])
    faults += messages
    return [each for each in found if isinstance(each, VectorFile)]


def _read_task(choice: Choice, files: Sequence[str], report: Report) -> list[VectorFile | str]:
    found: list[VectorFile | str] = []
    with gdal_settings():
        for file in files:
            try:
                found.append(VectorFile(file, choice))
            except DataError as error:
                found.append(str(error))
    return found
