"""The process's warning filters stay as they were, and libraries' needless warnings stay unseen."""

import io
import sys
import threading
import warnings

import numpy as np
import pytest

import shardkit
from shardkit.base.silence import silenced
from shardkit.loaders import Loader
from shardkit.sources import ERA5, GeoTiffs
from shardkit.storage import npy
from tests.support import foreign, needs
from tests.support.sources import encoded, picture
from tests.support.weather import saved, weather


def in_a_thread(action):
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


def test_only_the_silenced_thread_is_silent(recwarn):
    with silenced():
        warnings.warn("ours", stacklevel=1)
        in_a_thread(lambda: warnings.warn("theirs", stacklevel=1))
    warnings.warn("later", stacklevel=1)
    assert [str(each.message) for each in recwarn] == ["theirs", "later"]


def test_a_filter_that_another_thread_adds_meanwhile_stays():
    before = list(warnings.filters)
    with silenced():
        in_a_thread(lambda: warnings.simplefilter("error", BytesWarning))
    assert warnings.filters == [("error", None, BytesWarning, None, 0), *before]


def test_a_busy_thread_misses_none_of_its_warnings():
    ending, missed = threading.Event(), 0

    def silence_often():
        while not ending.is_set():
            with silenced():
                warnings.warn("ours", stacklevel=1)

    warnings.simplefilter("error")
    before, interval = list(warnings.filters), sys.getswitchinterval()
    threads = [threading.Thread(target=silence_often) for _ in range(2)]
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for _ in range(50_000):
            try:
                warnings.warn("theirs", stacklevel=1)
                missed += 1
            except UserWarning:
                pass
        assert all(thread.is_alive() for thread in threads)
    finally:
        ending.set()
        sys.setswitchinterval(interval)
        for thread in threads:
            thread.join()
    assert (missed, warnings.filters) == (0, before)


def python_2_npy():
    return foreign.npy(np.arange(3)).replace(b"(3,), }", b"(3L,),}")


def test_a_header_from_python_2_is_read_in_silence():
    data = python_2_npy()
    with pytest.warns(UserWarning, match="Python 2"):
        expected = np.load(io.BytesIO(data))
    warnings.simplefilter("error")
    assert npy.load(io.BytesIO(data), len(data)).tolist() == expected.tolist()


def foreign_tar(folder):
    tiff = encoded(picture(0, 8, 8), "TIFF")
    files = {"a.npy": foreign.npy(np.arange(3)), "b.npy": python_2_npy(), "c.tif": tiff}
    members = {f"{n}.{name}": data for n in range(64) for name, data in files.items()}
    foreign.write_tar(folder / "a.tar", members)
    return lambda: shardkit.open(folder / "a.tar")


def plain_tiffs(folder):
    for number in range(32):
        (folder / f"{number}.tif").write_bytes(encoded(picture(number, 8, 8), "TIFF"))
    return lambda: GeoTiffs(folder, tile=8)


def unconsolidated_zarr(folder):
    path = saved(weather(), folder / "a.zarr")
    (path / "stray.txt").touch()  # Zarr warns of it in a thread of its own.
    return lambda: ERA5(path)


def two_fill_values(folder):
    data = weather()
    data.t2m.attrs["missing_value"] = np.array([-1, -2], "f4")
    path = saved(data, folder / "a.nc", encoding={"t2m": {"_FillValue": None}})
    return lambda: ERA5(path)


@pytest.mark.parametrize("inputs", [foreign_tar, plain_tiffs, unconsolidated_zarr, two_fill_values])
def test_an_epoch_on_threads_neither_warns_nor_changes_a_filter(inputs, tmp_path, recwarn):
    make_source = inputs(tmp_path)
    make_source()[0]  # Some libraries add filters as they are imported.
    recwarn.clear()
    warnings.resetwarnings()
    warnings.simplefilter("always")
    before = list(warnings.filters)
    for _ in Loader(make_source(), 2, threads=4):
        pass
    assert warnings.filters == before
    assert [str(each.message) for each in recwarn] == []


def test_no_module_swaps_the_filters():
    modules = (needs.ROOT / "shardkit").rglob("*.py")
    assert [path.name for path in modules if "catch_warnings(" in path.read_text()] == []
