"""Per-channel mean and standard deviation: where they come from, and applying and undoing them."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.core.attrs import MAPPED_SINCE_STORED, STORED, TRAINING, TRAINING_DIFFERENCES
from shardkit.core.source import Omitted, Source, as_source, sample_error
from shardkit.core.stats import Stats, channel_moments, merge_all
from shardkit.execution.progress import Progress
from shardkit.execution.workers import Report, run_tasks
from shardkit.series.names import short_name
from shardkit.series.selection import DATA, data_field
from shardkit.series.statistics_files import read_figures, read_statistics
from shardkit.storage.paths import PathLike

_MOST_TASKS = 64


@dataclass(frozen=True)
class Normalization:
    """Mean and standard deviation by channel name, in physical units."""

    mean: Mapping[str, float]
    std: Mapping[str, float]
    diff_std: Mapping[str, float] | None = field(default=None, compare=False)
    """The deviation of each channel's change over one step, if known. It scales residuals."""

    @classmethod
    def of(cls, source: Source, workers: int | None = None) -> "Normalization":
        """The normalisation of a training source. All but a whole dataset are read once."""
        source = as_source(source)
        stats = source.stats if DATA in source.stats else _measured(source, workers)
        return cls.from_stats(source, stats)

    @classmethod
    def from_stats(cls, source: Source, stats: Mapping[str, Mapping[str, Any]]) -> "Normalization":
        """The normalisation that follows from the statistics of a source's stored frames."""
        channels = data_field(source).channels or ()
        mean, std = (np.array(stats[DATA][name]) for name in ("mean", "std"))
        diff_std = np.array(stats[DATA].get("diff_std", [np.nan] * len(channels)))
        stored = cls.in_attrs(source, STORED)
        if stored:
            shift, scale = stored.figures(channels)
            mean, std, diff_std = mean * scale + shift, std * scale, diff_std * scale
        means, stds = (dict(zip(channels, each.tolist(), strict=True)) for each in (mean, std))
        for name, array in source.static.items():
            found = channel_moments(array[None])
            means[name], stds[name] = found["mean"][0], found["std"][0]
        deviations = zip(channels, diff_std.tolist(), strict=True)
        known = {name: deviation for name, deviation in deviations if math.isfinite(deviation)}
        return cls(means, stds, known or None)

    @classmethod
    def from_files(
        cls, mean: PathLike, std: PathLike | None = None, channels: Sequence[str] | None = None
    ) -> "Normalization":
        """The figures in one JSON file, or in a file each: JSON, NetCDF, `.npz` or `.npy`.

        A `.npy` file has no names, so it needs `channels`, in its order.
        """
        if std is None:
            return cls(*read_statistics(mean))
        return cls(read_figures(mean, channels), read_figures(std, channels))

    @classmethod
    def in_attrs(cls, source: Source, key: str) -> "Normalization | None":
        """The normalisation that a source's attrs hold under a key, if they do."""
        if key == STORED and source.attrs.get(MAPPED_SINCE_STORED):
            raise UsageError(
                "the frames were stored normalised, and map() may have changed that; if its "
                f"function leaves them so, pass it keep={STORED!r}, and if it returns physical "
                f"values, attrs={{{STORED!r}: None}}"
            )
        if key not in source.attrs:
            return None
        return cls(**source.attrs[key], diff_std=source.attrs.get(TRAINING_DIFFERENCES))

    def to_json(self) -> dict[str, Any]:
        """The means and the stds, as `attrs` holds them."""
        return {"mean": dict(self.mean), "std": dict(self.std)}

    def figures(self, channels: Sequence[str]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Mean and std of these channels. A constant channel's std counts as 1."""
        names = [name if name in self.mean else short_name(name) for name in channels]
        for name in names:
            if name not in self.mean or name not in self.std:
                raise UsageError(
                    f"there is no mean and std for {name!r}; there are for {', '.join(self.mean)}"
                )
            if not (np.isfinite([self.mean[name], self.std[name]]).all() and self.std[name] >= 0):
                raise DataError(
                    f"{name!r} has mean {self.mean[name]} and std {self.std[name]}, so it cannot "
                    "be normalised; leave the channel out"
                )
        mean = np.array([self.mean[name] for name in names], np.float64)
        return mean, np.array([self.std[name] or 1 for name in names], np.float64)

    def undo(self, values: Any, channels: Sequence[str], axis: int = -3) -> Any:
        """Physical values from an array or a torch tensor.

        `axis` is that of the channels, counted from the end: -3 for (C, lat, lon), and -2 for
        (C, cell).
        """
        shape = tuple(values.shape)
        if not -len(shape) <= axis < 0 or shape[axis] != len(channels):
            raise UsageError(f"shape {shape} does not have {len(channels)} channels on axis {axis}")
        by_channel = (-1, *[1] * (-axis - 1))
        mean, std = (each.astype(np.float32).reshape(by_channel) for each in self.figures(channels))
        if hasattr(values, "new_tensor"):
            values = values.float() if values.element_size() < 4 else values
            mean, std = values.new_tensor(mean), values.new_tensor(std)
        return values * std + mean


def chosen_normalization(
    source: Source, choice: "Normalization | Source | bool"
) -> Normalization | None:
    """What the `normalize` argument of `windows` stands for."""
    if choice is False or choice is None:
        return None
    if choice is not True:
        return choice if isinstance(choice, Normalization) else Normalization.of(choice)
    # Never the source's own statistics: validation data would be scaled unlike training data.
    found = Normalization.in_attrs(source, STORED) or Normalization.in_attrs(source, TRAINING)
    if found:
        return found
    raise UsageError(
        "normalize=True needs the statistics of a training split, and this source has none: it "
        "was not converted with a 'train' split, or map() may have changed its values, or it joins "
        "datasets whose training splits differ; pass normalize=train, where train is the training "
        "data joined and mapped in the same way, or a Normalization, or give map() fields= "
        "without 'data'"
    )


def _measured(source: Source, workers: int | None) -> Stats:
    candidates = source.for_writing(None)
    ends = np.cumsum(candidates.read_units or np.ones(len(candidates), int))
    bounds = [0, *(int(part[-1]) for part in np.array_split(ends, _MOST_TASKS) if len(part))]
    tasks = list(itertools.starmap(range, itertools.pairwise(bounds)))
    with Progress("Measuring", len(candidates), "samples", None) as bar:
        parts = run_tasks(functools.partial(_measure, candidates), tasks, workers, bar.advance)
    if not any(parts):
        raise DataError("there is no sample to take statistics from; check the selection")
    return merge_all([part for part in parts if part])


def _measure(source: Source, indices: range, report: Report) -> Stats:
    parts = []
    for index in indices:
        try:
            with suppress(Omitted):
                parts.append(source.read_measured(np.array([index]))[1])
        except Exception as error:
            raise sample_error(source, index, error) from error
        report(1, data_field(source).nbytes or 0)
    return merge_all(parts)
