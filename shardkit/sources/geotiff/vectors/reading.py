"""The features of a vector file, from pyogrio, in batches."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rasterio.crs import CRS

from shardkit.base.errors import DataError, UsageError
from shardkit.base.extras import needs
from shardkit.base.silence import silenced
from shardkit.sources.geotiff.grid import crs_text
from shardkit.sources.geotiff.vectors.finding import JSON_SUFFIXES, stored_in, suffix_of
from shardkit.storage import paths
from shardkit.storage.reading import open_file

with needs("vector"):
    import pyogrio
    import pyogrio.errors
    import pyogrio.raw

_FEATURES_IN_A_BATCH = 50_000


@dataclass(frozen=True)
class Choice:
    """What to take from a vector file."""

    property: str | None
    layer: str | None
    layer_flag: str
    """The option that chooses the layer, for messages."""


class Batch(NamedTuple):
    """Some features, in the order of their file."""

    geometries: NDArray[np.object_]
    """As WKB, with None for a feature that has none."""
    values: NDArray[Any]
    """Of the chosen property, or all 1. NaN and None stand for no value."""
    crs: str


def read_batches(file: str, choice: Choice) -> Iterator[Batch]:
    """A file's features. Raises DataError if it is damaged or lacks the property."""
    with _on_disk(file) as path:
        try:
            yield from _batches(file, path, choice)
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise DataError(
                f"{file} is damaged, cut short or no vector file ({error}); export it again"
            ) from None


def _batches(file: str, path: str, choice: Choice) -> Iterator[Batch]:
    layer = _layer_of(file, path, choice) if suffix_of(file) == ".gpkg" else None
    # GDAL would parse a GeoJSON file from its start for each batch.
    most = None if suffix_of(file) in JSON_SUFFIXES else _FEATURES_IN_A_BATCH
    columns = [choice.property] if choice.property else []
    for start in itertools.count(0, _FEATURES_IN_A_BATCH):
        with silenced():
            meta, _, geometries, fields = pyogrio.raw.read(
                path,
                layer=layer,
                columns=columns,
                force_2d=True,
                skip_features=start,
                max_features=most,
                datetime_as_string=True,
            )
        if not len(geometries):
            return
        if columns and not len(fields):
            raise _no_such_property(file, path, layer, choice)
        values = fields[0] if columns else np.ones(len(geometries), np.uint8)
        crs = crs_text(CRS.from_user_input(meta["crs"])) if meta["crs"] else ""
        for at in range(0, len(geometries), _FEATURES_IN_A_BATCH):
            part = slice(at, at + _FEATURES_IN_A_BATCH)
            yield Batch(geometries[part], values[part], crs)
        if len(geometries) != most:
            return


def _layer_of(file: str, path: str, choice: Choice) -> str:
    """The chosen layer of a GeoPackage, or its only one with geometries."""
    with silenced():
        names = [str(name) for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
    if not names:
        raise DataError(f"{file} has no layer with geometries; export it again")
    if choice.layer in names or (choice.layer is None and len(names) == 1):
        return choice.layer or names[0]
    raise UsageError(f"{file} has the layers {', '.join(names)}; name one with {choice.layer_flag}")


def _no_such_property(file: str, path: str, layer: str | None, choice: Choice) -> DataError:
    with silenced():
        names = ", ".join(pyogrio.read_info(path, layer=layer)["fields"]) or "none"
    return DataError(
        f"{file} has no property {choice.property!r}, and has {names:.300}; give one of them as "
        "--label-property, or leave that out to label every feature 1"
    )


@contextmanager
def _on_disk(file: str) -> Iterator[str]:
    """A local path of a file. One in a store or an archive is copied, with its other parts."""
    parts = stored_in(file)
    states = paths.states_of(parts)
    if suffix_of(file) == ".shp" and states[1] is None:
        raise DataError(f"{file} is only one part of a Shapefile; put its .shx and .dbf beside it")
    if isinstance(paths.locate(file), os.PathLike):
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        copies = [os.path.join(folder, paths.locate(part).name) for part in parts]
        for part, state, copy in zip(parts, states, copies, strict=True):
            if state or part == file:
                with open(copy, "wb") as target:
                    target.writelines(open_file(part).chunks())
        yield copies[0]
