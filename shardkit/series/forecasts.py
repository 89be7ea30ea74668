"""Writing a model's predictions for windows, as they come."""

import dataclasses
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.callers import warn_user
from shardkit.base.errors import DataError, UsageError
from shardkit.core.schema import VALID
from shardkit.series.calendars import Calendar
from shardkit.series.physical import PhysicalFrames
from shardkit.series.selection import MEMBER, TIME, SampleIndex
from shardkit.series.times import format_time
from shardkit.series.variables import Naming
from shardkit.series.windows import Windows
from shardkit.storage import paths
from shardkit.storage.writing import explaining_no_room, make_folder

if TYPE_CHECKING:
    from shardkit.series.forecast_files import ForecastFile
    from shardkit.series.forecast_layout import ForecastLayout

_Forecast = tuple[int, NDArray[np.float32]]
"""A window's index, and its physical forecast of shape (lead, channel, ...)."""


def write_forecasts(
    pairs: Windows,
    batches_and_predictions: Iterable[tuple[Mapping[str, Any], Any]],
    path: paths.PathLike,
    *,
    physical: bool = False,
    names: Naming = "input",
    overwrite: bool = False,
) -> int:
    """Write predictions in physical units, in WeatherBench2's layout, and return their number.

    Each variable has the dimensions `time`, which is the start, `prediction_timedelta`, `level` if
    it has levels, and those of the grid. Filler rows are left out. Only one batch is held at a
    time, and the file gets its name when it is complete.

    Args:
        pairs: The windows that the batches come from.
        batches_and_predictions: Each batch, in any order, with an array or a tensor that is shaped
            and scaled like its `targets`. A batch needs only `time`, `member` and `__valid__`.
        path: A local path that ends in .zarr or .nc.
        physical: The predictions are physical states already, and not scaled like `targets`.
        names: Call the variables as the "input" did, or by ERA5's "short" or "long" names.
        overwrite: Replace an earlier file or store.
    """
    # xarray, Zarr and netCDF take long to import, and a training job needs none of them.
    from shardkit.series.forecast_files import FILES_BY_SUFFIX
    from shardkit.series.forecast_layout import ForecastLayout

    if not isinstance(pairs, Windows):
        raise UsageError(
            f"write_forecasts takes what windows() returned, not a {type(pairs).__name__}; the "
            "batches may still come from a subset of those windows"
        )
    target = paths.locate(path)
    if not isinstance(target, Path) or target.suffix not in FILES_BY_SUFFIX:
        raise UsageError(f"forecasts go to a local path that ends in .zarr or .nc, not to {target}")
    _require_free(target, overwrite)
    layout = ForecastLayout.of(pairs, names)
    forecasts = _Predictions(pairs, physical).forecasts(batches_and_predictions)

    make_folder(target.parent)
    staging = tempfile.TemporaryDirectory(prefix=".shardkit-", dir=target.parent)
    with explaining_no_room(target), staging as folder:
        finished, written = _write(FILES_BY_SUFFIX[target.suffix], Path(folder), layout, forecasts)
        _require_free(target, overwrite)
        if target.exists():
            target.rename(Path(folder, "replaced"))
        finished.rename(target)
    if written < len(pairs):
        warn_user(f"{target} has forecasts for only {written:,} of the {len(pairs):,} windows")
    return written


def _require_free(target: Path, overwrite: bool) -> None:
    if target.exists() and not overwrite:
        raise UsageError(f"{target} exists; pass overwrite=True, and give each rank its own path")
    if target.is_dir() and not any((target / mark).exists() for mark in (".zgroup", "zarr.json")):
        raise UsageError(f"{target} is a folder but no Zarr store; remove it or give another path")


def _write(
    new_file: "type[ForecastFile]",
    folder: Path,
    layout: "ForecastLayout",
    forecasts: Iterable[_Forecast],
) -> tuple[Path, int]:
    """Write a file into a folder. Returns it, and how many forecasts it has."""
    places = layout.axes.places()
    written = []
    with closing(new_file(folder / "all", layout.coordinates(), layout.blanks())) as whole:
        for window, forecast in forecasts:
            for name, values in layout.arranged(forecast):
                whole.write(name, places[window], values)
            written.append(window)
        if not written:
            raise DataError("there was no prediction to write; was their generator used up before?")

        # Which starts have a forecast is known only now. If some have none, the rest are copied.
        fewer = dataclasses.replace(layout, axes=layout.axes.of_samples(written))
        if fewer.axes.samples.shape == layout.axes.samples.shape:
            return folder / "all", len(written)
        with closing(new_file(folder / "some", fewer.coordinates(), fewer.blanks())) as part:
            for window, place in fewer.axes.places().items():
                for name in layout.variables.by_name:
                    part.write(name, place, whole.read(name, places[window]))
    return folder / "some", len(written)


class _Predictions:
    """Turns batches and their predictions into physical forecasts. Raises if they do not fit."""

    def __init__(self, pairs: Windows, are_physical: bool) -> None:
        self._pairs, self._are_physical = pairs, are_physical
        self._index, self._frames = SampleIndex(pairs), PhysicalFrames(pairs.parent)
        counts = len(pairs.leads.counts), len(pairs.channels("targets"))
        self._shape = (*counts, *self._frames.plane_shape)

    def forecasts(self, given: Iterable[Any]) -> Iterator[_Forecast]:
        """The forecasts of the rows that are not filler."""
        seen: set[int] = set()
        for item in given:
            if not (isinstance(item, tuple | list) and len(item) == 2):
                raise UsageError(
                    "write_forecasts takes pairs of a batch and its prediction, as in "
                    "((batch, model(batch['inputs'])) for batch in loader)"
                )
            for window, predicted in self._rows(*item):
                if window in seen:
                    raise DataError(
                        f"{self._pairs.describe_sample(window)} has two predictions; go through "
                        f"the loader once, and keep each batch's {VALID!r}"
                    )
                seen.add(window)
                yield window, self._in_physical_units(window, predicted)

    def _rows(self, batch: Mapping[str, Any], prediction: Any) -> Iterator[_Forecast]:
        needed = [name for name in (TIME, MEMBER) if name in self._pairs.schema]
        if not isinstance(batch, Mapping) or any(name not in batch for name in needed):
            raise UsageError(f"each pair must begin with a batch that has {' and '.join(needed)}")
        times, predicted = _as_numpy(batch[TIME]), _as_numpy(prediction)
        expected = (len(times), *(self._shape if self._pairs.leads.has_axis else self._shape[1:]))
        if predicted.shape != expected:
            raise UsageError(
                f"a prediction has shape {predicted.shape}, and must have that of the batch's "
                f"whole targets, {expected}"
            )
        windows = self._index.find(times, _as_numpy(batch[MEMBER]) if MEMBER in needed else 0)
        for row in np.flatnonzero(_as_numpy(batch.get(VALID, np.ones(len(times))))):
            if windows[row] < 0:
                raise DataError(
                    f"a batch has the start {format_time(times[row], Calendar.of(self._pairs))}, "
                    "and these windows do not; pass the windows that the loader was given"
                )
            yield int(windows[row]), predicted[row].astype(np.float32, copy=False)

    def _in_physical_units(self, window: int, predicted: NDArray[Any]) -> NDArray[np.float32]:
        forecast: NDArray[np.float32] = predicted.reshape(self._shape)
        if self._are_physical:
            return forecast
        forecast = self._pairs.denormalize(forecast)
        if self._pairs.residual_scaling:  # A batch's inputs may lack the targets, or have noise.
            start = int(self._pairs.in_parent(np.array([window]))[0])
            channels = [self._frames.channels.index(n) for n in self._pairs.channels("targets")]
            forecast = forecast + self._frames.read(start, np.array(channels))
        return np.asarray(forecast)


def _as_numpy(values: Any) -> NDArray[Any]:
    """An array from a tensor of any framework, on any device."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values  # NumPy has no bfloat16.
    return np.asarray(values)
