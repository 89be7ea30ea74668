"""Time steps in memory, in any calendar and on any plane."""

import cftime
import numpy as np

from shardkit import Array, Scalar
from tests.support.sources import Listed

HOUR = 3600


def stamps(dates, calendar="standard"):
    """Seconds since 1970 for tuples of year, month and so on, as cftime counts them."""
    moments = [cftime.datetime(*date, calendar=calendar) for date in dates]
    return cftime.date2num(moments, "seconds since 1970-01-01", calendar).tolist()


def steps(times, channels=("a", "b"), plane=(3, 4), dims=("latitude", "longitude"), **attrs):
    """A source of random frames, which are also in its `frames`."""
    shape = (len(channels), *plane)
    scales = 1 + np.arange(len(channels)).reshape(-1, *[1] * len(plane))
    frames = (np.random.default_rng(0).normal(9, 2, (len(times), *shape)) * scales).astype("f4")
    schema = {"data": Array("float32", shape, ("channel", *dims), channels), "time": Scalar()}
    samples = [{"data": frame, "time": time} for frame, time in zip(frames, times, strict=True)]
    source = Listed(schema, samples)
    source.attrs, source.frames = attrs, frames
    return source
