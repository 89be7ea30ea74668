"""The conditions of `--mask-where`: the classes or bits of a quality band that hide a pixel."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.sources.geotiff.notation import expand_names
from shardkit.sources.geotiff.rasters import BandName, FileBand, in_dtype

Conditions = str | Sequence[str] | Mapping[Any, Any]
"""Text such as "SCL=3,8..10" or "QA_PIXEL=bits:1..4", a list of such, or `{"SCL": [3, 8]}`."""

_BITS = re.compile(r"\s*bits?[: ]?(?P<numbers>.*)")
_NEVER_IN_QA_PIXEL = range(2, 16)
"""Its upper bits always hold confidences, so one of these is meant as the number of a bit."""


@dataclass(frozen=True)
class Condition:
    """Holds where a band has one of some values, or with `are_bits` any of those bits set."""

    band: BandName
    numbers: tuple[int, ...]
    are_bits: bool

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.numbers))
        name = self.band if isinstance(self.band, str) else f"band {self.band}"
        return f"{name} has any of the {'bits' if self.are_bits else 'values'} {listed}"

    def require_fit(self, found: FileBand) -> None:
        """Raise if a band cannot have these values or bits."""
        dtype = found.band.dtype
        if self.are_bits:
            # Earth Engine exports quality bands as floats.
            width = np.finfo(dtype).nmant + 1 if dtype.kind == "f" else 8 * dtype.itemsize
            unfit = [number for number in self.numbers if not 0 <= number < width]
        else:
            unfit = [number for number in self.numbers if in_dtype(number, dtype) is None]
        if unfit:
            raise UsageError(
                f"band {self.band} of {found.raster.file} is {dtype}, which has no "
                f"{'bit' if self.are_bits else 'value'} {unfit[0]}; check --mask-where"
            )

    def holds(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Where it holds, for a band's values as they are stored."""
        if not self.are_bits:
            return np.isin(values, self.numbers)
        whole = np.nan_to_num(values, posinf=0, neginf=0).astype(np.int64).view(np.uint64)
        is_set: NDArray[np.bool_] = whole & np.uint64(sum(1 << bit for bit in self.numbers)) != 0
        return is_set


def parse_conditions(given: Conditions | None) -> list[Condition]:
    """The conditions in the argument `mask_where`. Raises if it is not written rightly."""
    entries: Iterable[tuple[object, object]]
    if isinstance(given, Mapping):
        entries = given.items()
    else:
        texts = [given] if isinstance(given, str) else given or ()
        entries = [str(text).partition("=")[::2] for text in texts]
    return [_condition(band, numbers) for band, numbers in entries]


def _condition(band: object, given: object) -> Condition:
    bits = _BITS.fullmatch(given) if isinstance(given, str) else None
    bands, listed = expand_names(band), expand_names(bits["numbers"] if bits else given)
    numbers = sorted({number for number in listed if isinstance(number, int)})
    if len(bands) != 1 or not numbers or any(isinstance(each, str) for each in listed):
        raise UsageError(
            "--mask-where takes a band with its values, as in SCL=3,8..10, or with its bits, as "
            f"in QA_PIXEL=bits:1..4; got {band}={given}"
        )
    if bands == ["QA_PIXEL"] and not bits and set(numbers) & set(_NEVER_IN_QA_PIXEL):
        raise UsageError(
            f"QA_PIXEL holds bits, and never has such values as {given}; write "
            f"QA_PIXEL=bits:{','.join(map(str, numbers))}"
        )
    return Condition(bands[0], tuple(numbers), are_bits=bool(bits))
