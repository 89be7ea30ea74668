"""One raster file: what its header says, and reading a part with all its forms of nodata."""

import functools
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, Interleaving, MaskFlags
from rasterio.errors import RasterioError
from rasterio.windows import Window

from shardkit.base.errors import DataError, UsageError
from shardkit.execution.workers import Report, run_tasks
from shardkit.sources.geotiff import remote
from shardkit.sources.geotiff.files import RasterFile
from shardkit.sources.geotiff.gdal import gdal_settings
from shardkit.sources.geotiff.grid import Box, ControlPoint, Grid, crs_text
from shardkit.sources.geotiff.opening import open_raster
from shardkit.sources.geotiff.parts import parts_of
from shardkit.storage.process_cache import ProcessCache

BandName = int | str
"""A number from 1, or a description."""

_HEADERS_IN_A_TASK = 256
_NEAR = 1e-5  # Relative, and wider than what GDAL takes for equal to a nodata value.
_HUGE = 1e30  # From here on, the sum by which GDAL compares two floats may overflow.


@dataclass(frozen=True)
class Band:
    """What a raster's header says about one of its bands, which are numbered from 1."""

    number: int
    description: str | None
    dtype: np.dtype[Any]
    nodata: float | None
    scale: float
    offset: float
    is_alpha: bool
    mask_from: int | None
    """The band to ask GDAL for this one's mask, if its values alone do not tell."""
    known_as: int | None = None
    """The number that users know it by, if it is a file (4 for B04) or on a later page."""

    @property
    def is_scaled(self) -> bool:
        """Whether it declares a scale or an offset."""
        return (self.scale, self.offset) != (1, 0)


@dataclass(frozen=True)
class Raster:
    """What the header of a raster file says. It holds no open file, so it can be pickled."""

    file: RasterFile
    grid: Grid
    bands: tuple[Band, ...]
    block: tuple[int, int]
    """Height and width of the pixels that are compressed together."""
    is_interleaved: bool
    """Whether a block holds all the bands."""
    parts: tuple[str, ...]
    """The other files that it depends on: its sidecars, and all that lies under a VRT."""
    pages: tuple["Raster", ...] = ()
    """The further pages of a TIFF, whose bands follow its own."""
    other_pages: int = 0
    """How many more pages it has, of another size or place."""
    has_control_points: bool = False

    def all_bands(self) -> list["FileBand"]:
        """The bands of all its pages, numbered through."""
        found = [FileBand(self, band) for band in self.bands]
        for page in self.pages:
            for band in page.bands:
                found.append(FileBand(page, replace(band, known_as=len(found) + 1)))
        return found

    def band(self, name: BandName) -> "FileBand":
        """The band of a number or a description. Raises UsageError unless just one fits."""
        numbered = list(enumerate(self.all_bands(), 1))
        found = [each for number, each in numbered if name in (number, each.band.description)]
        if len(found) == 1:
            return found[0]
        labels = (f"{number} {each.band.description or ''}".strip() for number, each in numbered)
        how_many = "more than one" if found else "no"
        raise UsageError(f"{self.file} has {how_many} band {name!r}; it has {', '.join(labels)}")


class FileBand(NamedTuple):
    """A band, and the raster that holds it."""

    raster: Raster
    band: Band


class Heeded(NamedTuple):
    """Which of the things that a header may declare are taken at their word."""

    alpha: bool = True
    control_points: bool = True


_EVERYTHING = Heeded()


def _unreadable(file: RasterFile, error: BaseException) -> DataError:
    remote.raise_pending_failure()
    while error.__cause__:  # rasterio says only "read failed"; GDAL's first error says why.
        error = error.__cause__
    return DataError(f"{file} is damaged, cut short or no raster ({error}); export it again")


def read_headers(
    files: Sequence[RasterFile], faults: list[str], heeded: Heeded = _EVERYTHING
) -> list[Raster]:
    """The rasters that can be opened. A message for each of the others is added to `faults`."""
    tasks = [files[at : at + _HEADERS_IN_A_TASK] for at in range(0, len(files), _HEADERS_IN_A_TASK)]
    read = functools.partial(_headers, heeded)
    results = run_tasks(read, tasks, workers=None, report=lambda items, size: None)
    found = [each for result in results for each in result]
    faults += [each for each in found if isinstance(each, str)]
    return [each for each in found if isinstance(each, Raster)]


def _headers(heeded: Heeded, files: Sequence[RasterFile], report: Report) -> list[Raster | str]:
    found: list[Raster | str] = []
    with gdal_settings():
        for file in files:
            try:
                with open_raster(file) as opened:
                    found.append(_with_pages(_describe(file, opened, heeded), opened, heeded))
                remote.raise_pending_failure()
            except (RasterioError, ValueError) as error:
                found.append(str(_unreadable(file, error)))
    return found


def _with_pages(first: Raster, opened: Any, heeded: Heeded) -> Raster:
    """A TIFF with its further pages. GDAL does not count overviews and masks among them."""
    count = len(opened.subdatasets) if opened.driver == "GTiff" else 1
    if count <= 1:
        return first
    pages = []
    for number in range(2, count + 1):
        file = replace(first.file, page=number)
        with open_raster(file) as opened_page:
            page = _describe(file, opened_page, heeded)
        if page.grid == first.grid or (page.grid.box == first.grid.box and not page.grid.is_placed):
            pages.append(replace(page, grid=first.grid, parts=()))
    return replace(first, pages=tuple(pages), other_pages=count - 1 - len(pages))


def _describe(file: RasterFile, opened: Any, heeded: Heeded) -> Raster:
    if not opened.count or opened.transform.is_degenerate:
        raise ValueError("it has no bands, or pixels of no size")
    # One NaN object for all, since only then do equal bands compare equal.
    nodata = [math.nan if value != value else value for value in opened.nodatavals]
    described = zip(
        opened.descriptions,
        opened.dtypes,
        nodata,
        opened.scales,
        opened.offsets,
        opened.colorinterp,
        map(tuple, opened.mask_flag_enums),
        strict=True,
    )
    grid, has_control_points = _grid(file, opened, heeded)
    return Raster(
        file=file,
        grid=grid,
        bands=_bands(tuple(described), heeded.alpha),
        block=opened.block_shapes[0],
        is_interleaved=opened.interleaving == Interleaving.pixel,
        parts=parts_of(file, opened),
        has_control_points=has_control_points,
    )


def _grid(file: RasterFile, opened: Any, heeded: Heeded) -> tuple[Grid, bool]:
    """A raster's grid, and whether control points give it."""
    grid = Grid(opened.height, opened.width, opened.transform, crs_text(opened.crs))
    given, crs = opened.gcps if heeded.control_points and not grid.is_placed else ([], None)
    if not given:
        return grid, False
    points = [ControlPoint(point.row, point.col, point.x, point.y) for point in given]
    try:
        return Grid.through(grid.height, grid.width, points, crs_text(crs)), True
    except ValueError as error:
        raise DataError(f"{file} cannot be placed: {error}; pass --no-control-points") from None


@functools.lru_cache(64)  # Scenes that are alike share one tuple.
def _bands(described: tuple[tuple[Any, ...], ...], heeds_alpha: bool) -> tuple[Band, ...]:
    bands = []
    for number, (text, dtype, nodata, scale, offset, colour, flags) in enumerate(described, 1):
        dtype = np.dtype("complex64" if dtype == "complex_int16" else dtype)
        mask_from = None
        if not flags:  # The band has a mask of its own.
            mask_from = number
        elif MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
            mask_from = 1
        elif MaskFlags.nodata in flags and not _is_comparable(nodata, dtype):
            mask_from = number
        is_alpha = heeds_alpha and colour == ColorInterp.alpha
        bands.append(Band(number, text or None, dtype, nodata, scale, offset, is_alpha, mask_from))
    return tuple(bands)


def _is_comparable(nodata: float | None, dtype: np.dtype[Any]) -> bool:
    """Whether comparing with a nodata value finds the pixels that GDAL's mask does."""
    is_exact = dtype.kind == "f" or (dtype.kind in "iu" and dtype.itemsize < 8)
    return is_exact and in_dtype(nodata, dtype) is not None


def in_dtype(value: float | None, dtype: np.dtype[Any]) -> Any:
    """A nodata value as a band of this dtype holds it, or None if it cannot."""
    if value is None:
        return None
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fits = limits.min <= value <= limits.max and value == int(value)
        return dtype.type(value) if fits else None
    largest = float(np.finfo(dtype).max)
    is_rounded = float(f"{value:.7e}") == value  # People copy it from gdalinfo as -3.40282e+38.
    if _is_near_limit(value, dtype) and (is_rounded or abs(value) > largest):
        return dtype.type(np.copysign(largest, value))
    return dtype.type(value) if abs(value) <= largest or not np.isfinite(value) else None


def _is_near_limit(value: float, dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" and abs(abs(value) / float(np.finfo(dtype).max) - 1) < _NEAR


class Reader:
    """A reader of parts of rasters. It keeps files open, since GDAL keeps their decoded blocks."""

    def __init__(self, open_files: int) -> None:
        self._opened: ProcessCache[Any] = ProcessCache(open_files)

    def read(
        self, raster: Raster, bands: Sequence[Band], box: Box, nodata: float | None
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Values, and where they are missing. `nodata` counts beside what the file declares."""
        window = Window(box.column, box.row, box.width, box.height)
        try:
            with remote.in_one_thread(raster.file):
                if box == raster.grid.box:
                    with open_raster(raster.file) as opened:
                        return _read(opened, raster, bands, window, nodata)
                # A handle is not for two threads.
                key = raster.file.path, raster.file.page, threading.get_ident()
                opened = self._opened.get(key, lambda: open_raster(raster.file))
                return _read(opened, raster, bands, window, nodata)
        except RasterioError as error:
            raise _unreadable(raster.file, error) from error


def _read(
    opened: Any, raster: Raster, bands: Sequence[Band], window: Window, nodata: float | None
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    values = opened.read([band.number for band in bands], window=window)
    missing = ~np.isfinite(values) if values.dtype.kind in "fc" else np.zeros(values.shape, bool)
    gdal_mask = functools.cache(lambda number: opened.read_masks(number, window=window) == 0)
    for band, plane, absent in zip(bands, values, missing, strict=True):
        declared, given = in_dtype(band.nodata, band.dtype), in_dtype(nodata, band.dtype)
        if declared is not None and np.isfinite(declared):
            is_equal = plane == declared
            absent |= is_equal
            if _has_near_misses(plane, declared, is_equal):
                absent |= gdal_mask(band.number)
        if given is not None and np.isfinite(given):
            is_limit = _is_near_limit(given.real.item(), band.dtype)
            absent |= _is_near(plane, given) if is_limit else plane == given
        if band.mask_from:
            absent |= gdal_mask(band.mask_from)
    # GDAL's own mask heeds alpha only in 2 or 4 bands, and only if there is no nodata value.
    for alpha in (band for band in raster.bands if band.is_alpha):
        missing |= opened.read(alpha.number, window=window) == 0
    remote.raise_pending_failure()
    return values, missing


def _is_near(plane: NDArray[Any], value: np.floating[Any]) -> NDArray[np.bool_]:
    largest, slack = float(np.finfo(plane.dtype).max), abs(float(value)) * _NEAR
    low, high = max(float(value) - slack, -largest), min(float(value) + slack, largest)
    return (plane >= low) & (plane <= high)


def _has_near_misses(plane: NDArray[Any], nodata: Any, is_equal: NDArray[np.bool_]) -> bool:
    """Whether GDAL, which allows floats some rounding, may take further pixels for `nodata`."""
    if plane.dtype.kind != "f" or nodata == 0:
        return False
    if abs(nodata) >= _HUGE:
        suspects = plane >= _HUGE if nodata > 0 else plane <= -_HUGE
    else:
        suspects = _is_near(plane, nodata)
    return bool(np.count_nonzero(suspects) > np.count_nonzero(is_equal))
