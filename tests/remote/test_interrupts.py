"""Ctrl-C ends a program whose server has stalled."""

import select
import signal
import subprocess
import sys

import pytest

from tests.remote import data, servers
from tests.support.needs import ROOT

PROGRAM = """
import signal, sys, time, shardkit
from shardkit.loaders import Loader
signal.signal(signal.SIGINT, signal.default_int_handler)
url = sys.argv[1]
"""
CASES = {
    "loader": ("ds", r"\.tar$", "list(Loader(shardkit.open(url), 2))"),
    "processes": (
        "ds",
        r"\.tar$",
        "list(Loader(shardkit.open(url), 2, processes=True, threads=1))",
    ),
    "in the training step": (
        "ds",
        r"1\.tar$",
        "batches = iter(Loader(shardkit.open(url), 2, shuffle=False)); next(batches); "
        "print(flush=True); time.sleep(60)",
    ),
    "zarr": ("x.zarr", "t2m/c/2", "from shardkit.sources import ERA5; ERA5(url)[2]"),
    "gdal": ("x.tif", r"\.tif$", "from shardkit.sources import GeoTiffs; GeoTiffs(url)"),
}


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("case", CASES)
def test_ctrl_c(site, case):
    name, site.stalls, code = CASES[case]
    data.our_shards(site.root / "ds", 1, count=8, shard_samples=4)
    data.zarr_store(site.root / "x.zarr", zarr_format=3, consolidated=True)
    data.raster(site.root / "x.tif", 1)
    command = [sys.executable, "-c", PROGRAM + code, f"{site.url}/{name}"]
    with servers.running(command, cwd=ROOT, stdout=subprocess.PIPE) as program:
        assert site.has_stalled.wait(30)
        if "print" in code:
            assert select.select([program.stdout], [], [], 30)[0]
        program.send_signal(signal.SIGINT)
        # The stall lasts a minute. The margin over two seconds is for a busy machine.
        assert program.wait(10) == -signal.SIGINT
