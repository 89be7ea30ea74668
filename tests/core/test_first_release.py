"""What the first release left behind for views and joins: loader states, and finished datasets."""

import json

import pytest
import xarray as xr

import shardkit
from shardkit import Source, UsageError
from shardkit.core.joins import Concatenation
from shardkit.loaders import Loader
from shardkit.sources import ERA5, GeoTiffs
from tests.core import models
from tests.core.leaves import LEAVES, write_inputs
from tests.support import scenes
from tests.support.sources import folder_bytes
from tests.support.weather import LATITUDE, LONGITUDE, hours, saved, weather

# As commit 88fdbd6 put them into loader states.
FINGERPRINTS = [
    ("ERA5", None, "416defe5b67481d3"),
    ("ERA5", models.select, "416defe5b67481d3"),
    ("ERA5", models.map_samples, "416defe5b67481d3"),
    ("ERA5", models.subset, "50a63f023d317db8"),
    ("ERA5", models.reverse, "4ac2dc36f67c194f"),
    ("ERA5", models.join, "e9882f2fcacd1375"),
    ("ERA5", models.between, "d3f94ab7cd07f94d"),
    ("ERA5", models.half_precision, "b9aa609fbb8ff2b2"),
    ("ERA5", models.windows, "d5a17d5a5ab6ac8d"),
    ("ImageFolder", models.subset, "0046f5eb611be73b"),
    ("Coco", models.subset, "0046f5eb611be73b"),
    ("Arrays of rows", models.subset, "23874c930b754bd0"),
    ("Arrays of files", models.subset, "b8f21d87cc5ace79"),
    ("GeoTiffs", models.subset, "cf01b9da9e0faf35"),
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(root := tmp_path_factory.mktemp("leaves"))
    return root


@pytest.mark.parametrize(("kind", "view", "fingerprint"), FINGERPRINTS)
def test_loader_states_still_match_their_sources(inputs, kind, view, fingerprint):
    source = LEAVES[kind](inputs)
    if view:
        source, _ = view(source, models.Model.of(source))
    assert Loader(source, 2).state_dict()["dataset"] == fingerprint


def test_a_join_that_was_written_in_the_former_order_is_up_to_date(tmp_path, monkeypatch):
    def convert(seed):
        files = [scenes.scene(tmp_path / f"{n}.tif", scenes.pixels(seed=seed * n)) for n in (0, 1)]
        joined = shardkit.concat(GeoTiffs(file, tile=5) for file in files)
        return str(shardkit.convert(joined, tmp_path / "out", shard_samples=10, workers=1))

    with monkeypatch.context() as former:
        former.setattr(Concatenation, "for_writing", Source.for_writing)
        convert(1)
    before = folder_bytes(tmp_path / "out")
    assert "Nothing to do" in convert(1)
    with pytest.raises(UsageError, match="other inputs"):
        convert(2)
    assert folder_bytes(tmp_path / "out") == before


def test_a_mapped_dataset_that_kept_its_units_is_left_with_a_warning(inputs, tmp_path):
    mapped = LEAVES["ERA5"](inputs).map(dict)
    shardkit.convert(mapped, tmp_path, workers=1)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["attrs"]["units"] = {"t2m": "K"}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    summary = str(shardkit.convert(mapped, tmp_path, workers=1))
    assert summary.startswith("Nothing to do")
    assert "It still has units, which this release would not claim" in summary


def test_a_period_that_was_guessed_is_left_with_a_warning(tmp_path):
    data = weather()
    path, out = saved(data.assign(tp=data.t2m % 1), tmp_path / "a.nc"), tmp_path / "out"
    shardkit.convert(ERA5(path), out, workers=1)
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["attrs"]["accumulated_hours"] = {"tp": 1.0}
    (out / "manifest.json").write_text(json.dumps(manifest))
    summary = str(shardkit.convert(ERA5(path), out, workers=1))
    assert summary.startswith("Nothing to do")
    assert "It still has accumulated_hours" in summary


def test_a_forecast_without_its_start_and_lead_is_up_to_date_and_grows(tmp_path):
    def forecast(start):
        valid = hours(6, start).reshape(2, 3)
        times = {"time": valid[:, 0], "valid_time": (("time", "step"), valid)}
        values = weather().t2m.values.reshape(2, 3, 4, 6)
        data = xr.Dataset({"t2m": (("time", "step", "lat", "lon"), values)}, times)
        return ERA5(
            saved(data.assign_coords(lat=LATITUDE, lon=LONGITUDE), tmp_path / f"{start}.nc")
        )

    source, out = forecast("2020-01-01"), tmp_path / "out"
    as_then = source.select("data", "time")
    as_then.origin = source.origin
    shardkit.convert(as_then, out, workers=1)

    assert str(shardkit.convert(source, out, workers=1)).startswith("Nothing to do")
    shardkit.convert(forecast("2020-02-01"), out, append=True, workers=1)
    assert (len(shardkit.open(out)), list(shardkit.open(out).schema)) == (12, ["data", "time"])
    assert shardkit.verify(out, against_source=True, workers=1).findings == []
