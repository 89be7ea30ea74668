"""From a scene's pixels to a tile's: scale, clip, fill and dtype."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.precision import loss_in
from shardkit.core.fields import Scalar
from shardkit.sources.geotiff.layers import Layer, Patch
from shardkit.sources.geotiff.notation import Range
from shardkit.sources.geotiff.rasters import Band, BandName, in_dtype
from shardkit.sources.geotiff.scenes import Scene, distinct_kinds

_ByBand = dict[BandName | None, Range]


class BandValues:
    """Applies in turn the file's own scale and offset, `clip`, and `scale` onto [0, 1]."""

    def __init__(
        self,
        bands: Sequence[Band],
        channels: Sequence[str],
        apply_scale: bool,
        clip: _ByBand,
        scale: _ByBand,
        fill: float | None,
        dtype: DTypeLike | None,
    ) -> None:
        self._channels, self._apply_scale = channels, apply_scale
        self._clip = _for_each("clip", clip, bands, channels)
        self._scale = _for_each("scale", scale, bands, channels)
        if not all(math.isfinite(limit) for limits in scale.values() for limit in limits):
            raise UsageError("scale needs finite limits")
        stored = np.result_type(*(band.dtype for band in bands))
        usual = np.result_type(stored, np.float32) if stored.itemsize > 4 else np.float32
        self.dtype = (
            Scalar(dtype).dtype if dtype else np.dtype(usual if apply_scale or scale else stored)
        )
        if stored.kind == "c" and (apply_scale or clip or scale or dtype):
            raise UsageError("complex bands can only be stored as they are")
        self._fill = in_dtype(fill, self.dtype)
        if fill is not None and self._fill is None:
            raise UsageError(
                f"{self.dtype} cannot hold the fill value {fill}; choose another --dtype"
            )

    def attrs(self, scenes: Sequence[Scene]) -> dict[str, Any]:
        """What was done to the values, and what stands for a missing one."""
        done: dict[str, Any] = {
            option: {c: list(r) for c, r in zip(self._channels, ranges, strict=True) if r}
            for option, ranges in (("clip", self._clip), ("scale", self._scale))
        }
        done["apply_scale"] = self._apply_scale
        attrs: dict[str, Any] = {"band_scaling": done} if any(done.values()) else {}
        if self._unapplied(bands := scenes[0].bands):
            attrs |= {"scales": [b.scale for b in bands], "offsets": [b.offset for b in bands]}
        if len(markers := self._markers(scenes)) == 1 and markers[0] is not None:
            attrs["nodata" if self._fill is None else "fill"] = markers[0].item().real
        return attrs

    def notes(self, scenes: Sequence[Scene]) -> Iterator[str]:
        if self._unapplied(scenes[0].bands):
            yield "The files declare a scale and offset, which only --apply-scale applies"
        if len(markers := self._markers(scenes)) > 1:
            listed = ", ".join(map(str, markers))
            yield f"Missing pixels are marked in different ways ({listed}); see --fill and --mask"

    def _unapplied(self, bands: Sequence[Band]) -> bool:
        return not self._apply_scale and any((b.scale, b.offset) != (1, 0) for b in bands)

    def _markers(self, scenes: Sequence[Scene]) -> list[Any]:
        found = (
            self._marker(channel, band, scene.image[0].nodata)
            for scene in distinct_kinds(scenes)
            for channel, band in enumerate(scene.bands)
        )
        return list({str(marker): marker for marker in found}.values())

    def _marker(self, channel: int, band: Band, nodata: float | None) -> Any:
        """What stands for a missing pixel that has no value of its own to keep, if anything."""
        if self._fill is not None:
            return self._fill
        if self._changes(channel, band) and self.dtype.kind == "f":
            return self.dtype.type(np.nan)
        if self._apply_scale or self._scale[channel]:
            return None
        return in_dtype(nodata if band.nodata is None else band.nodata, self.dtype)

    def _changes(self, channel: int, band: Band) -> bool:
        is_moved = self._apply_scale or self._clip[channel] or self._scale[channel]
        return bool(is_moved or band.dtype != self.dtype)

    def store(self, layer: Layer, patch: Patch, first: int, image: NDArray[Any]) -> None:
        """Put a layer's bands into `image`, from channel `first` on."""
        planes = zip(layer.bands, patch.values, patch.missing, strict=True)
        for channel, (band, plane, missing) in enumerate(planes, first):
            out, marker = image[channel], self._marker(channel, band, layer.nodata)
            if not self._changes(channel, band):
                out[...] = plane
                replaced = patch.outside if self._fill is None else missing
            else:
                plane = self._moved(channel, band, np.where(missing, 0, plane))
                loss = loss_in(self.dtype, plane[~missing], bool(self._scale[channel]))
                if marker is None and (missing & ~patch.outside).any():
                    loss = f"has missing pixels, which {self.dtype} cannot mark without --fill"
                if loss:
                    raise DataError(
                        f"{self._channels[channel]} of {layer.raster.file} {loss}; "
                        "choose another --dtype, or --clip or --scale it"
                    )
                with np.errstate(invalid="ignore", over="ignore", under="ignore"):
                    out[...] = plane
                replaced = missing
            np.copyto(out, self.dtype.type(0) if marker is None else marker, where=replaced)

    def _moved(self, channel: int, band: Band, plane: NDArray[Any]) -> NDArray[Any]:
        clip, scale = self._clip[channel], self._scale[channel]
        if not (self._apply_scale or clip or scale):
            return plane
        wide = plane.astype(np.float64)
        if self._apply_scale:
            wide *= band.scale
            wide += band.offset
        if clip:
            wide.clip(*clip, out=wide)
        if scale:
            wide -= scale[0]
            wide /= scale[1] - scale[0]
        return wide


def _for_each(
    option: str, ranges: _ByBand, bands: Sequence[Band], channels: Sequence[str]
) -> list[Range | None]:
    """A band goes by its name, or its number in the file; a band file by the number in its name."""
    names = [
        (channel, band.description, band.number if band.known_as is None else band.known_as)
        for band, channel in zip(bands, channels, strict=True)
    ]
    for given in ranges.keys() - {None}:
        if not any(given in each for each in names):
            listed = ", ".join(f"{each[-1]} ({each[0]})" for each in names)
            raise UsageError(f"{option} names band {given!r}, and the image has {listed}")
    rest = ranges.get(None)
    return [next((ranges[n] for n in each if n and n in ranges), rest) for each in names]
