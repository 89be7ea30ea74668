"""Read the demo's datasets and inputs from a web server, and compare them with the local ones."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import shardkit
from shardkit.sources import ERA5, GeoTiffs

sys.path.append(str(Path(__file__).parents[1]))
from tests.remote import servers, web


def compare(read, site, name, remote=None):
    """Raise unless a file or folder gives the same samples by its URL."""
    ours, theirs = read(site.root / name), read(f"{remote or site.url}/{name}")
    np.testing.assert_equal(list(theirs), list(ours))
    print(f"{remote or site.url}/{name} is equal")


def main(demo):
    """Serve the demo's folder, and read each kind of thing in it."""
    netcdf, scene = (next(demo.rglob(pattern)).relative_to(demo) for pattern in ("*.nc", "*.tif"))
    for version in (2, 3):
        with xr.open_dataset(demo / netcdf) as data:
            data.to_zarr(demo / f"{version}.zarr", zarr_format=version, consolidated=True)
    with web.Site(demo) as site, tempfile.TemporaryDirectory() as cache:
        os.environ.update(servers.s3_environment(site.server_address[1]), SHARDKIT_CACHE_DIR=cache)
        compare(shardkit.open, site, "photos")
        compare(GeoTiffs, site, scene)
        for name in (netcdf, "2.zarr", "3.zarr"):
            compare(ERA5, site, name)
        # To s3fs, the server's folders are buckets that may be read and not listed.
        site.missing = 403
        compare(GeoTiffs, site, scene, "s3:/")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
