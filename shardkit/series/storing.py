"""Storing frames in half precision, normalised or not."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.precision import loss_in
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array
from shardkit.core.origins import recorded
from shardkit.core.schema import Columns, Schema, scatter
from shardkit.core.source import Source, as_source, digest
from shardkit.core.views import FieldView
from shardkit.series.normalization import STORED, Normalization
from shardkit.series.selection import DATA, data_field

FrameType = Literal["float32", "float16"]


@recorded
def stored_as(
    source: Source, dtype: FrameType = "float32", normalize: Normalization | None = None
) -> Source:
    """Time steps with their frames normalised, or in float16, or both.

    Without `normalize`, float16 refuses values that it would lose. `windows` undoes a stored
    normalisation, so it gives physical values unless it is asked to normalise.
    """
    if dtype not in ("float32", "float16"):
        raise UsageError(f"dtype is 'float32' or 'float16', not {dtype!r}")
    source = as_source(source)
    if normalize is None and data_field(source).dtype == dtype:
        return source
    if normalize and STORED in source.attrs:
        raise UsageError("the frames are stored normalised already")
    return _Recast(source, dtype, normalize)


class _Recast(FieldView):
    def __init__(
        self, parent: Source, dtype: FrameType, normalization: Normalization | None
    ) -> None:
        super().__init__(parent)
        field = data_field(parent)
        self._channels = field.channels or ()
        self.schema = Schema(
            {**parent.schema, DATA: Array(dtype, field.shape, field.dims, field.channels)}
        )
        self._figures = normalization.figures(self._channels) if normalization else None
        if normalization:
            self.attrs = {**self.attrs, STORED: normalization.to_json()}

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        wide = self.parent.read_columns(indices, columns)
        for name, column in columns.items():
            if name != DATA:
                scatter(column, slots, wide[name])
        for row, slot in enumerate(slots.tolist() if DATA in columns else ()):
            for channel, plane in enumerate(wide[DATA][row]):
                self._store(channel, plane, columns[DATA][slot, channel, ...])

    def _store(self, channel: int, plane: NDArray[Any], out: NDArray[Any]) -> None:
        if self._figures:
            plane = (plane - self._figures[0][channel]) / self._figures[1][channel]
        with np.errstate(over="ignore", under="ignore"):
            out[...] = plane
        if loss := loss_in(out.dtype, plane, normalised=bool(self._figures)):
            remedy = "" if self._figures else "store it normalised (--normalize), or "
            raise DataError(f"{self._channels[channel]} {loss}; {remedy}keep float32")

    def fingerprint(self) -> str:
        return digest(self.parent.fingerprint(), self.schema.to_json())
