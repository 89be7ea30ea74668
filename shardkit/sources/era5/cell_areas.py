"""The areas of an unstructured grid's cells in square metres, where their layout tells them."""

import math

import numpy as np

from shardkit.series.areas import band_heights, unit_vectors
from shardkit.sources.era5 import healpix
from shardkit.sources.era5.grids import Floats

_EARTH_RADIUS = 6_371_229.0
"""In metres, as in ECMWF's and DWD's models."""
_DEGREES = 2e-3
_UNEVENNESS = 0.05


def healpix_area(nside: int) -> float:
    """The area that every cell of a HEALPix grid has."""
    return math.pi * _EARTH_RADIUS**2 / (3 * nside**2)


def polygon_areas(latitude: Floats, longitude: Floats) -> Floats:
    """The areas of cells whose corners, in degrees, are along the last axis."""
    corners = unit_vectors(latitude, longitude)
    # A fan of triangles from the first corner, by the formula of Van Oosterom and Strackee.
    a, b, c = corners[..., :1, :], corners[..., 1:-1, :], corners[..., 2:, :]
    volumes = np.vecdot(a, np.cross(b, c))
    angles = 2 * np.arctan2(volumes, 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a))
    areas: Floats = np.abs(angles.sum(-1)) * _EARTH_RADIUS**2
    return areas


def ring_areas(latitude: Floats, longitude: Floats) -> Floats | None:
    """The areas of cells that lie evenly on rings of latitude, or None if they do not.

    That holds for HEALPix, for reduced Gaussian grids, and for a regular grid that was flattened.
    """
    rings, ring_of, counts = np.unique(latitude.round(5), return_inverse=True, return_counts=True)
    if len(rings) < 3 or counts.min() < 2:
        return None
    nside = math.isqrt(latitude.size // 12)
    if latitude.size == 12 * nside**2 and _are_at(rings, healpix.rings(nside)[0][::-1]):
        return np.full(latitude.shape, healpix_area(nside))
    if not _is_even(np.diff(rings)):
        return None
    by_ring = longitude.ravel()[np.argsort(ring_of.ravel(), kind="stable")]
    widths = np.array([_cell_width(ring) for ring in np.split(by_ring, np.cumsum(counts)[:-1])])
    if np.isnan(widths).any():
        return None
    areas: Floats = (_heights(rings) * np.radians(widths) * _EARTH_RADIUS**2)[ring_of]
    return areas


def _are_at(rings: Floats, expected: Floats) -> bool:
    return rings.shape == expected.shape and np.allclose(rings, expected, rtol=0, atol=_DEGREES)


def _is_even(gaps: Floats) -> bool:
    return bool(np.ptp(gaps) < _UNEVENNESS * gaps.mean())


def _cell_width(longitude: Floats) -> float:
    """The degrees between the points of one ring, or NaN if they are not evenly spaced."""
    ordered = np.sort(longitude % 360)
    # The widest gap may be where a regional grid ends.
    gaps = np.sort(np.diff(ordered, append=ordered[0] + 360))[:-1]
    return float(gaps.mean()) if _is_even(gaps) else np.nan


def _heights(rings: Floats) -> Floats:
    """The range of the sine of latitude that each ring covers: if Gaussian, its weight."""
    nodes, weights = np.polynomial.legendre.leggauss(len(rings))
    return weights if _are_at(rings, np.degrees(np.arcsin(nodes))) else band_heights(rings)
