"""A model's results, taken apart into one for each tile."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rasterio import Affine

from shardkit.base.errors import UsageError
from shardkit.core.schema import KEY, VALID
from shardkit.sources.geotiff.grid import Grid

Results = Iterable[tuple[Mapping[str, Any], Any]]
"""Pairs of a sample and its prediction, or of a batch and its predictions."""

_NEEDED = ("scene", "crs", "transform", "position")
_HELPFUL = (KEY, "image", "mask")


class Result(NamedTuple):
    """One tile's prediction, and where the tile starts in its scene."""

    scene: str
    grid: Grid
    """The whole scene's."""
    row: int
    column: int
    values: NDArray[Any]
    """(C, H, W)."""
    masked: NDArray[np.bool_]
    """(H, W): true where the prediction was a masked array, and masked."""
    sample: Mapping[str, Any]
    """Some of the tile's fields. Its pixels may be on a GPU."""


def on_host(value: Any) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    if not hasattr(value, "detach"):
        return value
    if str(value.dtype) == "torch.bfloat16":  # NumPy has no such type.
        value = value.float()
    return value.detach().cpu().numpy()


def one_by_one(results: Results) -> Iterator[Result]:
    """The results of samples or batches, without the rows that only pad a batch."""
    for given, predicted in results:
        lacking = [name for name in _NEEDED if name not in given]
        if lacking:
            raise UsageError(f"the tiles lack {', '.join(lacking)}; keep those fields when loading")
        fields = {name: on_host(given[name]) for name in _NEEDED}
        fields |= {name: given[name] for name in _HELPFUL if name in given}
        if isinstance(given["scene"], str):  # One sample, and not a batch.
            yield _result(fields, predicted)
            continue
        count = len(fields["scene"])
        if len(predicted) != count:
            raise UsageError(f"{len(predicted)} predictions do not fit {count} tiles")
        for row in np.flatnonzero(on_host(given.get(VALID, [True] * count))).tolist():
            yield _result({name: column[row] for name, column in fields.items()}, predicted[row])


def _result(sample: Mapping[str, Any], prediction: Any) -> Result:
    values = np.ma.asarray(on_host(prediction))
    if values.ndim not in (2, 3):
        raise UsageError(f"a prediction is (H, W) or (C, H, W), not {values.shape}")
    values = values.reshape(-1, *values.shape[-2:])
    row, column, height, width = sample["position"].tolist()
    transform = Affine(*sample["transform"].tolist()) @ Affine.translation(-column, -row)
    grid = Grid(height, width, transform, sample["crs"])
    masked = np.asarray(np.ma.getmaskarray(values).any(axis=0))
    return Result(sample["scene"], grid, row, column, np.ma.getdata(values), masked, sample)
