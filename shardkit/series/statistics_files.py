"""Users' own means and standard deviations, in the layouts that weather models publish."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, UsageError, cause_of
from shardkit.series.names import channel_name, short_name
from shardkit.storage.paths import PathLike, local, locate
from shardkit.storage.text import read_text

Figures = dict[str, float]

_LEVEL_AXES = ("level", "pressure_level", "model_level", "isobaricInhPa")


def read_statistics(path: PathLike) -> tuple[Figures, Figures]:
    """Both from JSON: `{"mean": {"t2m": 278}, "std": ...}`, or `{"t2m": {"mean": ...}}`."""
    content = _json(local(locate(path), "a statistics file"))
    try:
        if "mean" not in content:
            content = {
                key: {n: both[key] for n, both in content.items()} for key in ("mean", "std")
            }
        return _named(path, content["mean"]), _named(path, content["std"])
    except (KeyError, TypeError, AttributeError):
        raise DataError(
            f'{path} does not hold both figures; write it like {{"t2m": {{"mean": 278.5, "std": '
            "21.2}}, or give one file for the means and one for the standard deviations"
        ) from None


def read_figures(given: PathLike, channels: Sequence[str] | None) -> Figures:
    """One number for each channel, from a file whose type is told by its content."""
    path = local(locate(given), "a statistics file")
    with path.open("rb") as file:
        head = file.read(6)
    try:
        if head.startswith((b"CDF", b"\x89HDF")):
            return _named(path, _netcdf(path))
        if head.startswith(b"PK"):
            with np.load(path, allow_pickle=False) as arrays:
                return _named(path, dict(arrays))
        values = np.load(path, allow_pickle=False).ravel() if head == b"\x93NUMPY" else None
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read ({cause_of(error)}); save it again") from None
    if values is None:
        return _named(path, _json(path))
    if len(channels or ()) != len(values):
        raise UsageError(
            f"{path} has {len(values)} values and no names, and {len(channels or ())} channels "
            "were given; list its channels in its order"
        )
    return _named(path, dict(zip(channels or (), values, strict=True)))


def _json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON ({error}); mend it there") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} must hold a JSON object with channel names as its keys")
    return content


def _netcdf(path: Path) -> dict[str, Any]:
    import xarray

    figures = {}
    with xarray.open_dataset(path, engine="netcdf4") as variables:
        for name, variable in variables.data_vars.items():
            axis = next((axis for axis in _LEVEL_AXES if axis in variable.dims), None)
            if axis:
                for level in variable[axis].values:
                    on_level = variable.sel({axis: level})
                    figures[channel_name(str(name), float(level))] = on_level.values
            else:
                figures[str(name)] = variable.values
    return figures


def _named(path: PathLike, values: Mapping[str, Any]) -> Figures:
    figures = {}
    for name, value in values.items():
        try:
            figures[short_name(name.strip())] = float(np.asarray(value).item())
        except (ValueError, TypeError):
            raise DataError(f"{path}: {name!r} must be one number, not {value!r:.60}") from None
    return figures
