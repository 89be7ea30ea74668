"""Computed top-of-atmosphere sunlight."""

import numpy as np
import pandas as pd
import pytest

from tests.support import needs
from tests.support.steps import HOUR, stamps, steps


def sunlight_by_pvlib(end, period_hours, latitude, longitude):
    needs.package("pvlib")
    import pvlib

    minutes = np.arange(-60 * period_hours, 0) + 0.5
    moments = pd.to_datetime(end + 60 * minutes, unit="s", utc=True)
    zenith = pvlib.solarposition.spa_python(moments, latitude, longitude)["zenith"]
    normal = pvlib.irradiance.get_extra_radiation(moments, 1361, method="nrel")
    return 60 * (normal * np.cos(np.radians(zenith)).clip(lower=0)).sum()


@pytest.mark.parametrize(
    ("name", "period"), [("tisr", 1), ("tisr_6h", 6), ("toa_incident_solar_radiation_24hr", 24)]
)
def test_sunlight_equals_pvlibs_in_joules_over_the_hours_before(name, period):
    latitude = np.array([90, 80, 66, 45, 0, -35, -70, -90.0])
    longitude = np.array([0, 7.5, 200, 100, -170, 359, 60, 10.0])
    times = stamps([(1979, 3, 20, 6), (2020, 6, 21, 0), (2024, 11, 3, 17)])
    source = steps(times, plane=(8,), dims=["cell"])
    source.static = {"latitude": latitude, "longitude": longitude}
    pairs = source.windows(lead="0h", forcings=name)
    assert f"J m**-2 in the {period}h up to each time" in pairs.notes[0]
    for window in pairs:
        places = zip(latitude, longitude, strict=True)
        expected = [sunlight_by_pvlib(window["time"], period, *place) for place in places]
        assert window["forcings"][0, 0] == pytest.approx(expected, abs=0.7 * HOUR * period)


def test_a_models_year_is_one_orbit():
    def midsummer(calendar, date):
        grid = {"latitude": [60, 0, -60], "longitude": [0, 90, 180, 270], "calendar": calendar}
        source = steps(stamps([date], calendar), **grid)
        return source.windows(lead="0h", forcings="tisr")[0]["forcings"]

    expected = midsummer("standard", (2002, 6, 21, 12))
    assert np.allclose(midsummer("360_day", (2300, 6, 20, 12)), expected, atol=2 * HOUR)
    assert np.allclose(midsummer("noleap", (850, 6, 21, 12)), expected, atol=2 * HOUR)


def test_stored_sunlight_comes_before_computed():
    source = steps([0, 6 * HOUR], ["a", "tisr"], latitude=[9, 0, -9], longitude=[0, 90, 180, 270])
    pairs = source.windows("a", "a", forcings=["toa_incident_solar_radiation", "tisr_1h"])
    stored, computed = pairs[0]["forcings"].swapaxes(0, 1)
    assert np.array_equal(stored, source.frames[:, 1])
    assert computed[0, 1, 0] == 0
    assert computed[0, 1, 2] > 4e6
