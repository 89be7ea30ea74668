"""Where the cells of a HEALPix grid lie, after Górski et al. (2005). Files give only numbers."""

import numpy as np

from shardkit.base.randomness import Indices
from shardkit.sources.era5.grids import Floats

# The southern corner of each of the twelve base cells: its ring in units of nside, and its
# longitude in units of 45 degrees.
_FACE_RINGS = np.repeat([2, 3, 4], 4)
_FACE_LONGITUDES = np.array([1, 3, 5, 7, 0, 2, 4, 6, 1, 3, 5, 7])


def rings(nside: int) -> tuple[Floats, Indices]:
    """The latitude of each ring from north to south, and how many cells it has."""
    numbers = np.arange(1, 4 * nside)
    from_pole = np.minimum(numbers, 4 * nside - numbers)
    in_cap = np.sign(2 * nside - numbers) * (1 - from_pole**2 / (3 * nside**2))
    in_belt = (4 * nside - 2 * numbers) / (3 * nside)
    sines = np.where(from_pole < nside, in_cap, in_belt)
    return np.degrees(np.arcsin(sines)), 4 * np.minimum(from_pole, nside)


def centres(nside: int, cells: Indices, is_nested: bool) -> tuple[Floats, Floats]:
    """The latitudes and longitudes of some cells, which are numbered in ring or nested order."""
    latitudes, counts = rings(nside)
    if is_nested:
        face, within_face = np.divmod(cells, nside**2)
        x, y = _even_bits(within_face), _even_bits(within_face >> 1)
        ring = _FACE_RINGS[face] * nside - x - y - 2
        longitude = 45 * (_FACE_LONGITUDES[face] + 4 * (x - y) / counts[ring])
    else:
        starts = np.cumsum(counts) - counts
        ring = np.searchsorted(starts, cells, "right") - 1
        starts_at_greenwich = (counts[ring] == 4 * nside) & ((ring - nside) % 2 == 0)
        position = cells - starts[ring] + np.where(starts_at_greenwich, 0, 0.5)
        longitude = 360 * position / counts[ring]
    return latitudes[ring], longitude % 360


def _even_bits(numbers: Indices) -> Indices:
    """The numbers that bits 0, 2, 4 and so on make when they are moved together."""
    packed = np.zeros_like(numbers)
    for bit in range(int(numbers.max()).bit_length() // 2 + 1):
        packed |= (numbers >> 2 * bit & 1) << bit
    return packed
