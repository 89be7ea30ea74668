"""Moving boxes, keypoints and georeferencing as a batch's pictures have moved.

The functions take one array for each sample, and work on all of them at once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.transforms.geometry import Move

CROP_TERMS = ("top", "left", "height", "width", "flip_y", "flip_x", "transposed")

Floats = NDArray[np.float64]


def dtype_for(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of moved coordinates. Integers become floats, as resizing makes fractions."""
    return stored if stored.kind == "f" else np.dtype(np.float32)


def move_boxes(boxes: Sequence[NDArray[Any]], moves: Sequence[Move]) -> list[Floats]:
    """Boxes as left, top, right and bottom, clipped at every step. Those outside have no area."""
    flat, owners = _joined(boxes, 4)
    corners = flat.reshape(-1, 2, 2)[..., ::-1]  # By box, corner, and y or x.
    if (corners[:, 1] < corners[:, 0]).any():
        raise DataError(
            "a box ends before it starts; boxes are left, top, right and bottom, in pixels"
        )
    for move in moves:
        corners = _moved(corners, move, owners, are_indices=False)
        corners = np.sort(corners, axis=1).clip(0, move.shape[owners, None])
    return _parted(corners[..., ::-1].reshape(-1, 4), boxes)


def have_area(boxes: NDArray[Any]) -> NDArray[np.bool_]:
    """Which of one sample's boxes have not vanished."""
    left, top, right, bottom = boxes.T
    found: NDArray[np.bool_] = (right > left) & (bottom > top)
    return found


def move_points(points: Sequence[NDArray[Any]], moves: Sequence[Move]) -> list[Floats]:
    """Points as x and y. One that leaves the picture gets a visibility of 0, if it has one."""
    flat, owners = _joined(points, points[0].shape[-1])
    places = flat[:, None, 1::-1]
    for move in moves:
        places = _moved(places, move, owners, are_indices=True)
        # A flip takes the last pixel's far edge to -1.
        is_outside = ((places <= -1) | (places >= move.shape[owners, None])).any(axis=(1, 2))
        flat[is_outside, 2:] = 0
    flat[:, :2] = places[:, 0, ::-1]
    return _parted(flat, points)


def move_transforms(transforms: Sequence[NDArray[Any]], moves: Sequence[Move]) -> list[Floats]:
    """Affine transforms in rasterio's order, such that they place the new pixels."""
    origin, down, across = _frame_in_source(moves).transpose(1, 0, 2)
    terms = np.reshape(transforms, (-1, 2, 3)).astype(np.float64)
    on_ground = terms[:, :, 1::-1]  # For a step of a row, and of a column, in the source.
    moved = np.stack(
        [np.einsum("bij,bj->bi", on_ground, each) for each in (across, down, origin)], 2
    )
    moved[:, :, 2] += terms[:, :, 2]
    return list(moved.reshape(-1, 6))


def crop_positions(moves: Sequence[Move]) -> Floats:
    """For each sample, the `CROP_TERMS`: the box in the stored picture, and how it was turned."""
    origin, down, across = _frame_in_source(moves).transpose(1, 0, 2)
    height, width = moves[-1].shape.T[..., None]
    diagonal = down * height + across * width
    corner = np.minimum(origin, origin + diagonal)
    is_transposed = down[:, :1] == 0
    return np.round(np.hstack([corner, np.abs(diagonal), diagonal < 0, is_transposed]), 9)


def _frame_in_source(moves: Sequence[Move]) -> Floats:
    """In the source's (y, x): the result's origin, a step of one row, and one of one column."""
    frame = np.tile([[0.0, 0], [1, 0], [0, 1]], (len(moves[0].shape), 1, 1))
    for move in reversed(moves):
        frame = np.where(move.swaps[:, None, None], frame[..., ::-1], frame)
        frame[:, 0] -= move.shift
        frame /= move.scale[:, None]
    return frame


def _moved(places: Floats, move: Move, owners: Indices, are_indices: bool) -> Floats:
    """Rows of (y, x) after one move. A flip takes index 0 to size - 1, and edge 0 to size."""
    scale, shift = move.scale[owners, None], move.shift[owners, None]
    if are_indices:
        shift = np.where(scale < 0, shift - 1, shift)
    places = places * scale + shift
    return np.where(move.swaps[owners, None, None], places[..., ::-1], places)


def _joined(arrays: Sequence[NDArray[Any]], width: int) -> tuple[Floats, Indices]:
    """All the samples' rows in one array, and the sample of each."""
    tables = [array.reshape(-1, width) for array in arrays]
    owners = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    return np.concatenate(tables, dtype=np.float64), owners


def _parted(rows: Floats, like: Sequence[NDArray[Any]]) -> list[Floats]:
    ends = np.cumsum([array.size for array in like])
    parts = np.split(rows.ravel(), ends[:-1])
    return [part.reshape(array.shape) for part, array in zip(parts, like, strict=True)]
