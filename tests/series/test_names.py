"""Which channels a name stands for."""

import pytest

from shardkit import UsageError
from shardkit.series.names import resolve_channels

LEVELS = ["z_500", "z_850"]
KNOWN = ["t2m", *LEVELS, "wind", "wind_100", "lsm", "z"]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (["geopotential"], LEVELS),
        (["z", "land_sea_mask"], [*LEVELS, "lsm"]),
        (["geopotential_at_surface"], ["z"]),
        (["z", "geopotential_at_surface"], [*LEVELS, "z"]),
        (["geopotential", "z"], [*LEVELS, "z"]),
        (["wind"], ["wind"]),
        (KNOWN, KNOWN),
    ],
)
def test_the_geopotential_is_not_the_orography(wanted, expected):
    assert resolve_channels(wanted, KNOWN) == expected


def test_z_without_levels_is_the_orography_and_levels_never_are():
    assert resolve_channels(["z", "geopotential"], ["t2m", "z"]) == ["z", "z"]
    with pytest.raises(UsageError, match="no channel 'geopotential_at_surface'"):
        resolve_channels(["geopotential_at_surface"], LEVELS)
