"""What a product's metadata says about the stored numbers of one band."""

from typing import NamedTuple


class Factors(NamedTuple):
    """The physical value is the stored number times `scale`, plus `offset`."""

    scale: float
    offset: float
    fill: int
    """The stored number of a pixel with no measurement."""
