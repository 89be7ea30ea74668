"""Masks that give each class a colour. A colour is one code, 0xRRGGBB."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.errors import RasterioError

from shardkit.sources.geotiff.gdal import gdal_settings
from shardkit.sources.geotiff.layers import Patch
from shardkit.sources.geotiff.opening import open_raster
from shardkit.sources.geotiff.rasters import Band, Raster
from shardkit.sources.geotiff.remote import in_one_thread

BANDS = (1, 2, 3)
DARKEST_GREY = 0x010101

_HEXADECIMAL = re.compile(r"#([0-9a-f]{6})", re.IGNORECASE)
_DECIMAL = re.compile(r"(\d{1,3})/(\d{1,3})/(\d{1,3})")
_MOST_COLOURS = 32  # More are a photo, or instance numbers.
_SAMPLED_SIDE = 512


def parsed(text: object) -> int | None:
    """The code of a colour that is written as "#00ffff" or "0/255/255"; None for anything else."""
    if match := _HEXADECIMAL.fullmatch(str(text).strip()):
        return int(match[1], 16)
    match = _DECIMAL.fullmatch(str(text).strip())
    levels = list(map(int, match.groups())) if match else []
    return int.from_bytes(bytes(levels)) if levels and max(levels) < 256 else None


def spelled(code: int) -> str:
    """A colour as a class map has it."""
    return f"#{code:06x}"


def _codes(levels: Sequence[NDArray[Any]]) -> NDArray[np.int32]:
    red, green, blue = (each.astype(np.int32) for each in levels)
    return red << 16 | green << 8 | blue


def packed(patches: Sequence[Patch]) -> Patch:
    """The colours of a red, a green and a blue patch. A pixel is missing if it is so in all."""
    missing = np.logical_and.reduce([patch.missing for patch in patches])
    return Patch(_codes([patch.values for patch in patches]), missing, patches[0].outside)


def may_hold_colours(raster: Raster) -> bool:
    """Whether a raster has three or four bands of bytes."""
    return len(raster.bands) in (3, 4) and raster.bands[0].dtype == np.uint8


def _colours_in(raster: Raster) -> list[int]:
    """The colours in a sample of a raster's pixels; none if it is no colour mask."""
    if not may_hold_colours(raster):
        return []
    shape = (
        len(BANDS),
        min(raster.grid.height, _SAMPLED_SIDE),
        min(raster.grid.width, _SAMPLED_SIDE),
    )
    try:
        with gdal_settings(), in_one_thread(raster.file), open_raster(raster.file) as opened:
            codes = np.unique(_codes(opened.read(BANDS, out_shape=shape)))
    except RasterioError:  # Reading its tiles will report it.
        return []
    is_grey = (codes % DARKEST_GREY == 0).all()
    return [] if is_grey or len(codes) > _MOST_COLOURS else list(codes.tolist())


def _as_option(codes: Sequence[int]) -> str:
    return f"--class-map '{','.join(f'{spelled(code)}={n}' for n, code in enumerate(codes))}'"


def class_map_for(raster: Raster) -> str | None:
    """The option that makes a class of each colour, if the raster looks like a colour mask."""
    codes = _colours_in(raster)
    return _as_option(codes) if codes else None


def on_merged_colours(raster: Raster, band: Band) -> Iterator[str]:
    """A note if the labels are one band of a colour mask, which does not tell its colours apart."""
    codes = _colours_in(raster) if band.number in BANDS else []
    levels = {code.to_bytes(len(BANDS))[band.number - 1] for code in codes}
    if len(levels) < len(codes):
        yield (
            f"Band {band.number} merges some of the {len(codes)} colours in {raster.file}; if each "
            f"is a class, pass {_as_option(codes)} in place of --label-band"
        )
