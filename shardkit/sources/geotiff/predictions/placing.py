"""Finding the pixels of its scene that each prediction covers."""

import dataclasses
import math
from collections import defaultdict
from fractions import Fraction
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from rasterio import Affine

from shardkit.base.errors import UsageError
from shardkit.base.units import whole_number
from shardkit.core.schema import KEY
from shardkit.sources.geotiff.grid import Box, Grid
from shardkit.sources.geotiff.predictions.results import Result, on_host
from shardkit.sources.geotiff.predictions.spacing import Size, Spacing
from shardkit.sources.geotiff.rasters import in_dtype

Fit = Literal["resize", "native", "center"]

_CHOOSE_FIT = (
    "fit='resize' if a prediction covers its whole tile, or fit='center' if the model trims the "
    "edges"
)


class Placed(NamedTuple):
    """One prediction, in the pixels of the file that it goes into."""

    scene: str
    grid: Grid
    """The file's."""
    box: Box
    values: NDArray[Any]
    """(C, H, W), of the size of `box`."""
    valid: NDArray[np.bool_]
    """(H, W)."""


class _Guess(NamedTuple):
    """The size that some tiles are taken to have, and another that they might have."""

    taken: Size
    rival: Size | None


class Placer:
    """The placer of one run's predictions. The arguments are those of `write_predictions`."""

    def __init__(self, tile: int | None, fit: Fit | None, keep_nodata: bool | float) -> None:
        if fit is not None and fit not in get_args(Fit):
            raise UsageError(f"fit is 'resize', 'native' or 'center', not {fit!r}")
        self._tile = None if tile is None else whole_number("tile", tile)
        self._fit, self._keep_nodata = fit, keep_nodata
        self._guesses: defaultdict[_Guess, Spacing] = defaultdict(Spacing)

    def place(self, result: Result) -> Placed:
        """A result in its place. That is certain only after `confirm_tile_size`."""
        size, tile = Size(*result.values.shape[1:]), self._tile_size(result)
        box = Box(result.row, result.column, *tile)
        placed = Placed(result.scene, result.grid, box, result.values, ~result.masked)
        if size != tile:
            if not self._fit:
                raise UsageError(
                    f"a prediction of {size} does not fit its tile of {tile} in {result.scene!r}; "
                    f"pass {_CHOOSE_FIT}"
                )
            placed = _FITTERS[self._fit](placed)
        if self._keep_nodata is False:
            return placed
        has_input = _has_input(result, self._keep_nodata)
        if self._fit == "center":
            has_input = _nearest(has_input, tile)[placed.box.slices_in(box)]
        has_input = _nearest(has_input, Size(*placed.valid.shape))
        return placed._replace(valid=placed.valid & has_input)

    def _tile_size(self, result: Result) -> Size:
        """The size at which a tile was cut: known, or else a guess that is noted for checking."""
        if self._tile:
            return Size(self._tile, self._tile)
        if result.sample.get(KEY) == result.scene:  # The key of a tile has its row and column.
            return Size(result.grid.height, result.grid.width)
        predicted = Size(*result.values.shape[1:])
        of_image = _image_size(result.sample.get("image"), predicted)
        if not self._fit:
            guess = _Guess(predicted, None if of_image == predicted else of_image)
        elif of_image:
            guess = _Guess(of_image, None)
        else:
            raise UsageError("fit needs the size of the tiles; pass tile=, or keep their `image`")
        self._guesses[guess].add(result)
        return guess.taken

    def confirm_tile_size(self) -> None:
        """Raise unless the spacing of all the tiles bears out the size that they were placed at."""
        for (taken, rival), spacing in self._guesses.items():
            objection = spacing.objection_to(taken)
            if not objection and rival and not spacing.objection_to(rival):
                objection = f"the predictions are {taken} and the images {rival}"
            if objection:
                raise UsageError(
                    f"the predictions do not seem to have the size of their tiles: {objection}. "
                    "Pass tile= with the size at which the tiles were cut, and if the predictions "
                    f"have another size, {_CHOOSE_FIT}"
                )


def _image_size(image: Any, predicted: Size) -> Size | None:
    """The height and width of a sample's image, if it has one."""
    shape = tuple(getattr(image, "shape", ()))
    if len(shape) < 2:
        return None
    has_channels_last = shape[-3:-1] == predicted
    return predicted if has_channels_last else Size(*shape[-2:])


def _has_input(result: Result, keep_nodata: bool | float) -> NDArray[np.bool_]:
    """Where a tile has a value in every band, on at least one of its dates."""
    name = "mask" if keep_nodata is True else "image"
    if name not in result.sample:
        raise UsageError(
            f"the tiles lack `{name}`; keep_nodata=True needs tiles converted with --mask, and "
            "keep_nodata=VALUE looks for that value in `image`"
        )
    pixels = np.asarray(on_host(result.sample[name]))
    if keep_nodata is True:
        by_date = pixels.astype(bool)
    else:
        marker = in_dtype(keep_nodata, pixels.dtype)
        if marker is None:
            raise UsageError(f"an `image` of {pixels.dtype} cannot hold keep_nodata={keep_nodata}")
        by_date = (np.isfinite(pixels) & (pixels != marker)).all(axis=-3)
    return np.asarray(by_date.reshape(-1, *pixels.shape[-2:]).any(axis=0))


def _nearest(values: NDArray[Any], size: Size) -> NDArray[Any]:
    """An array resampled by nearest neighbour along its last two axes."""
    if values.shape[-2:] == size:
        return values
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(values.shape[-2:], size, strict=True)
    )
    return values[..., rows[:, None], columns]


def _resized(tile: Placed) -> Placed:
    """A prediction resampled to its tile's size: floats bilinearly, and classes unmixed."""
    size = Size(tile.box.height, tile.box.width)
    values = _nearest(tile.values, size)
    if values.dtype.kind == "f":
        planes = np.where(tile.valid, tile.values, np.nan).astype(np.float32)
        images = map(PIL.Image.fromarray, planes)
        bilinear = PIL.Image.Resampling.BILINEAR
        smooth = np.stack([np.asarray(image.resize(size[::-1], bilinear)) for image in images])
        # Beside a missing pixel the nearest value stays, so that the gap does not grow.
        np.copyto(values, smooth, where=np.isfinite(smooth))
    return tile._replace(values=values, valid=_nearest(tile.valid, size))


def _on_own_grid(tile: Placed) -> Placed:
    """A prediction as it is, on a grid with its pixel size."""
    height, width = tile.valid.shape
    down, across = Fraction(height, tile.box.height), Fraction(width, tile.box.width)
    row, column = tile.box.row * down, tile.box.column * across
    if row.denominator != 1 or column.denominator != 1:
        raise UsageError(
            f"the predictions' pixels do not line up from tile to tile in {tile.scene!r}; "
            "pass fit='resize'"
        )
    grid = dataclasses.replace(
        tile.grid,
        height=math.ceil(tile.grid.height * down),
        width=math.ceil(tile.grid.width * across),
        transform=tile.grid.transform @ Affine.scale(float(1 / across), float(1 / down)),
    )
    return tile._replace(grid=grid, box=Box(int(row), int(column), height, width))


def _centered(tile: Placed) -> Placed:
    """A prediction in the middle of its tile."""
    size, box = Size(*tile.valid.shape), tile.box
    extra_rows, extra_columns = box.height - size.height, box.width - size.width
    if min(extra_rows, extra_columns) < 0 or extra_rows % 2 or extra_columns % 2:
        raise UsageError(
            f"{size} is not a tile of {Size(box.height, box.width)} with the same margin trimmed "
            "from opposite sides; if a prediction covers its whole tile, pass fit='resize'"
        )
    return tile._replace(box=Box(box.row + extra_rows // 2, box.column + extra_columns // 2, *size))


_FITTERS = {"resize": _resized, "native": _on_own_grid, "center": _centered}
