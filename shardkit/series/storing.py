"""Storing frames in half precision, normalised or not."""

import dataclasses
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.precision import loss_in
from shardkit.core.attrs import STORED
from shardkit.core.description import Description
from shardkit.core.fields import Array
from shardkit.core.origins import recorded
from shardkit.core.schema import KEY, Columns, Sample, Schema
from shardkit.core.source import Source, as_source, digest
from shardkit.core.view import FieldView
from shardkit.series.normalization import Normalization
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
    if normalize and Normalization.in_attrs(source, STORED):
        raise UsageError("the frames are stored normalised already")
    return _Recast(source, dtype, normalize)


class _Recast(FieldView):
    """Time steps whose frames are normalised, or of another dtype, or both."""

    needed = (DATA,)

    def __init__(
        self, parent: Source, dtype: FrameType, normalization: Normalization | None
    ) -> None:
        self._dtype, self._normalization = dtype, normalization
        self._channels = data_field(parent).channels or ()
        self._figures = normalization.figures(self._channels) if normalization else None
        super().__init__(parent)

    @cached_property
    @override
    def passed(self) -> dict[str, str]:
        return {name: name for name in (KEY, *self.parent.schema) if name != DATA}

    @override
    def _derive_description(self) -> Description:
        wide = data_field(self.parent)
        narrow = Array(self._dtype, wide.shape, wide.dims, wide.channels)
        schema = Schema({**self.parent.schema, DATA: narrow})
        described = super()._derive_description().with_fields(schema, self.passed)
        if not self._normalization:
            return described
        attrs = described.attrs | {STORED: self._normalization.to_json()}
        return dataclasses.replace(described, attrs=attrs)

    @override
    def compute(self, index: int, stored: Sample, columns: Columns, slot: int) -> None:
        for channel, plane in enumerate(stored[DATA]):
            self._store(channel, plane, columns[DATA][slot][channel, ...])

    def _store(self, channel: int, plane: NDArray[Any], out: NDArray[Any]) -> None:
        if self._figures:
            mean, std = self._figures
            plane = (plane - mean[channel]) / std[channel]
        with np.errstate(over="ignore", under="ignore"):
            out[...] = plane
        loss = loss_in(out.dtype, plane, normalised=bool(self._figures))
        if loss:
            remedy = "" if self._figures else "store it normalised (--normalize), or "
            raise DataError(f"{self._channels[channel]} {loss}; {remedy}keep float32")

    @override
    def fingerprint(self) -> str:
        return digest(self.parent.fingerprint(), self.schema.to_json())
