"""`Source.crop`, against the same selection in xarray."""

import dataclasses

import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import Array, Image, Scalar, Source, UsageError
from shardkit.loaders import Loader
from shardkit.series import area_weights, write_forecasts
from shardkit.sources import ERA5
from shardkit.transforms import CenterCrop
from tests.support.sources import Listed, bytes_read
from tests.support.weather import frames, hours, saved

ROWS, COLUMNS = slice(8, 16), slice(4, -8)
PART = {"latitude": ROWS, "longitude": COLUMNS}


def globe(height=64, width=128, names=("t2m", "msl")):
    rng = np.random.default_rng(len(names))
    coordinates = {
        "time": hours(5),
        "latitude": np.linspace(90, -90, height),
        "longitude": np.linspace(0, 360, width, endpoint=False),
    }
    planes = {name: rng.random((5, height, width), "float32") for name in names}
    data = xr.Dataset({name: (list(coordinates), v) for name, v in planes.items()}, coordinates)
    return data.assign(lsm=data[names[0]].isel(time=0, drop=True) * 0 + data.latitude / 128)


def stacked(data, names=("t2m", "msl")):
    return np.stack([data[name].values for name in names], 1)


def converted(data, folder, **options):
    folder.mkdir(exist_ok=True)
    source = ERA5(saved(data, folder / "in.nc"), vars=list(data.data_vars))
    shardkit.convert({"train": source}, folder / "out", workers=1, **options)
    return shardkit.open(folder / "out/train")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return converted(globe(), tmp_path_factory.mktemp("globe"), shard_samples=2)


@pytest.mark.parametrize("compression", [None, "blosc"])
def test_frames_coordinates_and_static_fields_are_cut_alike(tmp_path, compression):
    expected = globe().isel(PART)
    part = converted(globe(), tmp_path, compression=compression).crop(ROWS, COLUMNS)
    assert np.array_equal(frames(part), stacked(expected))
    xr.testing.assert_allclose(part.to_xarray(), expected)
    cosines = np.cos(np.radians(expected.latitude.values))
    assert np.allclose(area_weights(part)[:, 0], cosines / cosines.mean())
    assert "data" not in part.stats

    shardkit.convert(part, tmp_path / "part", workers=1)
    found = shardkit.open(tmp_path / "part").stats["data"]
    assert found["max"] == stacked(expected).max((0, 2, 3)).tolist()
    assert found["diff_std"] == pytest.approx(np.diff(stacked(expected), axis=0).std((0, 2, 3)))
    assert shardkit.verify(tmp_path / "part", against_source=True, workers=1).ok


def test_a_projected_grid_keeps_its_axes_and_areas():
    y, x = np.indices((5, 6)).astype(float)
    source = Listed({"data": Array("f4", (1, 5, 6), ("channel", "y", "x"))}, [])
    source.attrs = {"grid": {"kind": "projected", "y": [*range(5)], "x": [*range(6)]}}
    source.static = {"latitude": y, "longitude": x, "cell_area": 1 + y * x}
    source.static |= {"by_row": y[:, :1], "levels": np.arange(3), "unknown": np.arange(5)}
    part = source.crop(slice(1, 3), slice(4, None))
    assert part.attrs["grid"] == {"kind": "projected", "y": [1, 2], "x": [4, 5]}
    assert np.allclose(area_weights(part) * 7.75, [[5, 6], [9, 11]])
    assert (part.static["by_row"].tolist(), len(part.static["levels"])) == ([[1], [2]], 3)
    assert "unknown" not in part.static
    assert part.notes == ["Dropped what crop() could not cut alike: unknown"]


def pairs_of(source):
    options = {"forcings": ["tisr"], "static": "lsm", "residual": True, "normalize": True}
    return source.windows(["msl", "lsm"], "t2m", ["6h", "0h"], "6h", **options)


VIEWS = {
    "under windows": lambda data: pairs_of(data.crop(ROWS, COLUMNS)),
    "over windows": lambda data: pairs_of(data).crop(ROWS, COLUMNS),
    "over a subset of them": lambda data: pairs_of(data).subset([0, 1, 2]).crop(ROWS, COLUMNS),
    "twice": lambda data: pairs_of(data.crop(slice(4, 20), COLUMNS)).crop(slice(4, 12)),
    "under a join": lambda data: pairs_of(
        data.subset([0, 1]).crop(ROWS, COLUMNS) + data.subset([2, 3, 4]).crop(ROWS, COLUMNS)
    ),
    "over a join": lambda data: pairs_of(
        (data.subset([0, 1]) + data.subset([2, 3, 4])).crop(ROWS, COLUMNS)
    ),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_band_of_windows_reads_only_its_rows(whole, view):
    band, options = VIEWS[view](whole), {"batch_size": 3, "shuffle": False}
    next(iter(Loader(band, **options)))  # So that no import or index is counted.
    start = bytes_read()
    (expected,) = Loader(pairs_of(whole), **options)
    between = bytes_read()
    (batch,) = Loader(band, **options)
    assert bytes_read() - between < (between - start) / 6
    for name in ("inputs", "targets", "forcings", "static"):
        assert np.allclose(batch[name], expected[name][..., ROWS, COLUMNS], atol=1e-6), name
    assert band.attrs["latitude"] == globe().latitude.values[ROWS].tolist()
    (middle,) = Loader(band, transforms={"targets": [CenterCrop((4, 112))]}, **options)
    assert np.array_equal(middle["targets"], batch["targets"][..., 2:6, 2:-2])


def test_cropped_windows_write_their_forecasts(whole, tmp_path):
    band = pairs_of(whole).crop(ROWS, COLUMNS)
    write_forecasts(band, ((b, b["targets"]) for b in Loader(band, 3)), tmp_path / "out.nc")
    with xr.open_dataset(tmp_path / "out.nc") as written:
        expected = globe().t2m.isel(PART)[2:]
        assert np.allclose(written.t2m[:, 0], expected, atol=1e-6)
        assert np.array_equal(written.latitude, expected.latitude)
    shardkit.convert(band, tmp_path / "pairs", workers=1)
    assert shardkit.verify(tmp_path / "pairs", against_source=True, workers=1).ok


def test_only_a_wide_band_has_its_frames_fetched_ahead(whole, monkeypatch):
    announced = []
    monkeypatch.setattr(whole, "will_read", announced.extend)
    whole.crop(ROWS).will_read(np.array([0]))
    whole.crop(slice(-1)).will_read(np.array([1]))
    assert announced == [1]


def test_merged_channels_are_cropped_before_or_after(whole, tmp_path):
    more = globe(names=["sp"]).drop_vars("lsm")
    parts = [whole, converted(more, tmp_path)]
    expected = stacked(globe().merge(more).isel(PART), ["t2m", "msl", "sp"])
    before = shardkit.merge([part.crop(ROWS, COLUMNS) for part in parts], on="time")
    for merged in (before, shardkit.merge(parts, on="time").crop(ROWS, COLUMNS)):
        assert np.array_equal(frames(merged), expected)
        assert np.allclose(merged.static["lsm"], globe().lsm.isel(PART))


def test_a_finer_grid_is_cut_to_the_same_area(whole, tmp_path):
    sides = {"coarse": converted(globe(16, 32), tmp_path), "fine": whole}
    pairs = shardkit.merge([each.rename({"data": n}) for n, each in sides.items()], on="time")
    part = pairs.crop(slice(2, 4), slice(1, -2))
    assert np.array_equal(part[1]["coarse"], stacked(globe(16, 32))[1, :, 2:4, 1:-2])
    fine = part.select("fine", "time").rename({"fine": "data"})
    xr.testing.assert_allclose(fine.to_xarray(), globe().isel(PART))
    assert part.static["coarse/lsm"].shape == (2, 29)

    with pytest.raises(UsageError, match=r"no whole cells.*fields='fine'"):
        pairs.crop(slice(3), fields=["fine", "coarse"])
    part = pairs.crop(slice(3), fields="fine")
    grids = part.attrs["field_attrs"]
    assert [len(grids[name]["latitude"]) for name in sides] == [16, 3]
    assert part.stats.keys() == {"coarse"}


@pytest.mark.parametrize(
    ("fields", "rows", "words"),
    [
        ({"x": Array("f4", (5, 9))}, slice(0, 4, 2), "consecutive"),
        ({"x": Array("f4", (5, 9))}, (0, 4), "consecutive"),
        ({"x": Array("f4", (5, 9))}, slice(60.0, 30.0), "by coordinates"),
        ({"x": Array("f4", (5, 9))}, slice(5, 9), "none of the 5 rows"),
        ({"x": Array("f4", (2, 9), ("channel", "cell"))}, slice(1), "unstructured"),
        ({"x": Array("u1", (8, 8, 3))}, slice(1), "declare its dims"),
        ({"x": Array("u1", (2, None, None))}, slice(1), "fixed size"),
        ({"mask": Array("u1", (9, 9)), "image": Image()}, slice(1), "'image' is Image"),
        ({"x": Array("u1", (9, 9)), "boxes": Array("f4", (3, 4))}, slice(1), "'boxes' is"),
        ({"label": Scalar()}, slice(1), "nothing to crop"),
    ],
)
def test_what_cannot_be_cropped_is_refused(fields, rows, words):
    with pytest.raises(UsageError, match=words):
        Listed(fields, []).crop(rows)


def test_a_subclass_keeps_its_own_crop():
    @dataclasses.dataclass
    class Patches(Source):
        crop: int
        count: int
        schema = shardkit.Schema(x=Array("int64", (3, 4, 2), ("y", "x", "channel")))

        def __len__(self):
            return self.count

        def __getitem__(self, index):
            return {"x": np.arange(24).reshape(3, 4, 2) + self.crop}

    source = Patches(100, 1)
    assert source.crop == 100
    part = source.select("x").crop(slice(2, None), slice(1))
    assert part[0]["x"].tolist() == [[[116, 117]]]
