"""Moving what was drawn on an image as the image was moved: rotated by EXIF, and shrunk."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.pixels import codec
from shardkit.pixels.orientation import TURNS
from shardkit.pixels.preparing import Picture
from shardkit.sources.images.files import AnnotatedOn, is_on_file_pixels
from shardkit.sources.images.masks import shrunk_as

OVERHANG = 0.011
"""How far a box may reach outside its image by rounding, which is to hundredths of a pixel."""

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Frame:
    """The pixels on which an annotation was drawn, and the picture that became of them."""

    picture: Picture
    is_on_file: bool
    """Whether they are the file's pixels, and not those of the upright picture."""

    @classmethod
    def fitting(
        cls, picture: Picture, size: tuple[int, int] | None, annotated_on: AnnotatedOn
    ) -> "Frame":
        """The frame of an annotation that may state its height and width. Raises if none fits."""
        if not size:
            return cls(picture, annotated_on == "file")
        return cls(picture, is_on_file_pixels(picture, size, annotated_on))

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of the pixels that were drawn on."""
        return self.picture.size_in_file if self.is_on_file else self.picture.upright_size

    @property
    def _extent(self) -> NDArray[np.int64]:
        """The upright picture's size as x and y, like coordinates."""
        return np.array(self.picture.upright_size[::-1])

    @property
    def _scale(self) -> Floats:
        return np.divide(codec.size_of(self.picture.stored)[::-1], self._extent, dtype=np.float64)

    def boxes(self, corners: Floats, clip: bool) -> Floats:
        """Rows of left, top, right and bottom, from corners as (object, corner, x or y)."""
        corners = np.sort(self._upright(corners, self._extent), axis=1)
        clipped = corners.clip(0, self._extent)
        is_rounding = np.abs(clipped - corners) < OVERHANG
        corners = clipped if clip else np.where(is_rounding, clipped, corners)
        return (corners * self._scale).reshape(-1, 4)

    def keypoints(self, points: Floats) -> Floats:
        """Points as pixel indices x and y, and a visibility. Those with none stay as they are."""
        moved = points.copy()
        is_labelled = points[..., 2] > 0
        places = self._upright(points[is_labelled][:, :2], self._extent - 1)
        moved[is_labelled, :2] = places * self._scale
        return moved

    def plane(self, values: NDArray[Any]) -> NDArray[Any]:
        """An array whose first two axes are the frame's, by nearest neighbour."""
        if self.is_on_file:
            values = self.picture.to_upright(values)
        return shrunk_as(self.picture, values)

    def _upright(self, places: Floats, far_corner: NDArray[np.int64]) -> Floats:
        """Places with x and y on the last axis. A flip takes 0 to `far_corner`."""
        if not self.is_on_file:
            return places
        swaps_axes, flips_y, flips_x = TURNS[self.picture.orientation]
        if swaps_axes:
            places = places[..., ::-1]
        return np.where([flips_x, flips_y], far_corner - places, places)
