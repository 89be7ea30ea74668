"""From a scene's pixels to a tile's: scale, clip, fill and dtype."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.precision import loss_in
from shardkit.base.units import plural
from shardkit.core.fields import Scalar
from shardkit.sources.geotiff.channels import distinct_kinds
from shardkit.sources.geotiff.layers import Layer, Patch
from shardkit.sources.geotiff.notation import Range, RangesByBand
from shardkit.sources.geotiff.rasters import Band, in_dtype
from shardkit.sources.geotiff.scenes import Picture


class BandValues:
    """How a scene's values become those of a field, and what stands for a missing one.

    The steps are the file's own scale and offset, then `clip`, then `scale` onto [0, 1], and then
    the cast to `dtype`. A value that the cast would lose is an error.
    """

    def __init__(
        self,
        bands: Sequence[Band],
        channels: Sequence[str],
        apply_scale: bool,
        clip: RangesByBand,
        scale: RangesByBand,
        fill: float | None,
        dtype: DTypeLike | None,
    ) -> None:
        self._channels, self._apply_scale = channels, apply_scale
        self._clip = _for_each("clip", clip, bands, channels)
        self._scale = _for_each("scale", scale, bands, channels)
        if not all(math.isfinite(limit) for limits in scale.values() for limit in limits):
            raise UsageError("scale needs finite limits")
        stored = np.result_type(*(band.dtype for band in bands))
        self.dtype = _output_dtype(stored, dtype, is_scaled=bool(apply_scale or scale))
        if stored.kind == "c" and (apply_scale or clip or scale or dtype):
            raise UsageError("complex bands can only be stored as they are")
        self._fill = in_dtype(fill, self.dtype)
        if fill is not None and self._fill is None:
            raise UsageError(
                f"{self.dtype} cannot hold the fill value {fill}; choose another --dtype"
            )

    def attrs(self, pictures: Sequence[Picture]) -> dict[str, Any]:
        """The source's attributes that say what was done to the values, and what marks nodata."""
        attrs: dict[str, Any] = {}
        scaling = {
            "clip": self._by_channel(self._clip),
            "scale": self._by_channel(self._scale),
            "apply_scale": self._apply_scale,
        }
        if any(scaling.values()):
            attrs["band_scaling"] = scaling
        bands = pictures[0].bands
        if self._has_unapplied_scale(bands):
            attrs["scales"] = [band.scale for band in bands]
            attrs["offsets"] = [band.offset for band in bands]
        markers = self._markers(pictures)
        if len(markers) == 1 and markers[0] is not None:
            name = "nodata" if self._fill is None else "fill"
            attrs[name] = markers[0].item().real
        return attrs

    def _by_channel(self, ranges: Sequence[Range | None]) -> dict[str, list[float]]:
        pairs = zip(self._channels, ranges, strict=True)
        return {channel: list(limits) for channel, limits in pairs if limits}

    def notes(self, pictures: Sequence[Picture]) -> Iterator[str]:
        """Notes on a declared scale that is not applied, and on nodata values that differ."""
        if self._has_unapplied_scale(pictures[0].bands):
            yield "The files declare a scale and offset, which only --apply-scale applies"
        if self._apply_scale:
            yield from _undeclared_scales(pictures)
        markers = self._markers(pictures)
        if len(markers) > 1:
            listed = ", ".join(map(str, markers))
            yield f"Missing pixels are marked in different ways ({listed}); see --fill and --mask"

    def _has_unapplied_scale(self, bands: Sequence[Band]) -> bool:
        return not self._apply_scale and any(band.is_scaled for band in bands)

    def _markers(self, pictures: Sequence[Picture]) -> list[Any]:
        """The distinct markers of all the pictures' bands."""
        markers = {}
        for picture in distinct_kinds(pictures):
            for channel, band in enumerate(picture.bands):
                marker = self._marker(channel, band, picture.layers[0].nodata)
                markers[str(marker)] = marker  # By their text, since NaN does not equal itself.
        return list(markers.values())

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
        is_rescaled = self._apply_scale or self._clip[channel] or self._scale[channel]
        return bool(is_rescaled or band.dtype != self.dtype)

    def store(self, layer: Layer, patch: Patch, first: int, image: NDArray[Any]) -> None:
        """Put a layer's bands into `image`, from channel `first` on."""
        planes = zip(layer.bands, patch.values, patch.missing, strict=True)
        for channel, (band, plane, missing) in enumerate(planes, first):
            out, marker = image[channel], self._marker(channel, band, layer.nodata)
            if not self._changes(channel, band):
                out[...] = plane
                replaced = patch.outside if self._fill is None else missing
            else:
                plane = self._rescaled(channel, band, np.where(missing, 0, plane))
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

    def _rescaled(self, channel: int, band: Band, plane: NDArray[Any]) -> NDArray[Any]:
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


def _undeclared_scales(pictures: Sequence[Picture]) -> Iterator[str]:
    plain = [each for each in pictures if not any(band.is_scaled for band in each.bands)]
    if plain:
        yield (
            f"With no declared scale or offset, so --apply-scale leaves the values as they are: "
            f"{len(plain):,} of {plural(len(pictures), 'scene')}, such as {plain[0].file}"
        )


def _output_dtype(stored: np.dtype[Any], given: DTypeLike | None, is_scaled: bool) -> np.dtype[Any]:
    """The dtype given; or else the files' own, or for scaled values a float about as wide."""
    if given:
        return Scalar(given).dtype
    if not is_scaled:
        return stored
    return np.result_type(stored, np.float32) if stored.itemsize > 4 else np.dtype(np.float32)


def _for_each(
    option: str, ranges: RangesByBand, bands: Sequence[Band], channels: Sequence[str]
) -> list[Range | None]:
    """Each band's range. Raises if a range is for a band that the image does not have.

    A band goes by its name or its number in the file, and a band file by the number in its name.
    """
    aliases = []
    for band, channel in zip(bands, channels, strict=True):
        number = band.number if band.known_as is None else band.known_as
        aliases.append((channel, band.description, number))
    for given in ranges.keys() - {None}:
        if not any(given in names for names in aliases):
            listed = ", ".join(f"{number} ({channel})" for channel, _, number in aliases)
            raise UsageError(f"{option} names band {given!r}, and the image has {listed}")
    found = []
    for names in aliases:
        own = [ranges[name] for name in names if name and name in ranges]
        found.append(own[0] if own else ranges.get(None))
    return found
