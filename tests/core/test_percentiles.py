"""The approximate percentiles in the statistics, against NumPy's exact ones."""

import json

import numpy as np
import pytest

import shardkit
from shardkit import Array, DataError
from shardkit.core.stats import channel_stats, merge_all
from shardkit.sources import GeoTiffs
from tests.support.scenes import scene
from tests.support.sources import Listed


def rank_error(percentiles, values):
    """The most by which an estimate misses its rank among the values, in percent."""
    ordered, levels = np.sort(values, axis=None), np.arange(101)
    below, up_to = (
        100 * np.searchsorted(ordered, percentiles, side) / ordered.size
        for side in ("left", "right")
    )
    return np.maximum(below - levels, levels - up_to).max()


def bands(height, width):
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:height, :width]
    noise = rng.normal(size=x.shape)
    speckle = np.where(rng.random(x.shape) < 1e-3, 1e6, np.exp(noise))
    sea_and_land = np.where(x < width / 3, 100, 3000) + 50 * noise
    rain, stripes = np.maximum(noise - 1, 0), x % 16 + noise / 100
    return np.stack([280 + y / 10 + noise, speckle, sea_and_land, rain, stripes]).astype("float32")


@pytest.mark.parametrize("tile", [None, 32, 128])
def test_percentiles_of_tiles_leave_out_nodata(tmp_path, tile):
    values = bands(256, 384)
    values[:, :70, :200] = -9999
    source = GeoTiffs(scene(tmp_path / "a.tif", values, nodata=-9999), tile=tile)
    shardkit.convert(source, tmp_path / "out", shard_size="400kB", workers=1)
    found = shardkit.open(tmp_path / "out").stats["image"]["percentiles"]
    for estimates, band in zip(found, values, strict=True):
        valid = band[band != -9999]
        assert rank_error(estimates, valid) < 1.5
        assert (estimates[0], estimates[100]) == (valid.min(), valid.max())
    assert found[1][99] == pytest.approx(np.percentile(values[1, 70:], 99), rel=0.2)
    assert f"p98 {found[0][98]:.4g}" in str(shardkit.info(tmp_path / "out"))


def test_many_small_additions_move_them_as_one_large_one_does():
    values = bands(400, 100)
    stats = {"x": channel_stats(values[:, :200])}
    for row in range(200, 400, 2):
        stats = merge_all([stats, {"x": channel_stats(values[:, row : row + 2])}])
    errors = list(map(rank_error, stats["x"]["percentiles"], values))
    assert max(errors) < 2.5, errors


def converted(folder, values):
    field = Array(values.dtype, values.shape[1:], ("x", "channel"), ["a", "b"])
    samples = [{"data": each} for each in values]
    shardkit.convert(Listed({"data": field}, samples), folder, workers=1)
    return shardkit.open(folder)


def test_joins_empty_channels_and_older_datasets(tmp_path):
    values = np.random.default_rng(0).normal(size=(40, 50, 2))
    values[:30, :, 1] = np.nan
    first, second = converted(tmp_path / "1", values[:30]), converted(tmp_path / "2", values[30:])
    assert np.isnan(first.stats["data"]["percentiles"][1]).all()
    a, b = (first + second).stats["data"]["percentiles"]
    assert max(rank_error(a, values[..., 0]), rank_error(b, values[30:, :, 1])) < 1.5

    path = tmp_path / "1/manifest.json"
    content = json.loads(path.read_text())
    assert content["version"] == 1
    content["stats"]["data"]["percentiles"][0].pop()
    path.write_text(json.dumps(content))
    with pytest.raises(DataError, match="101 numbers for each channel"):
        shardkit.open(tmp_path / "1")
    del content["stats"]["data"]["percentiles"]
    path.write_text(json.dumps(content))
    joined = (shardkit.open(tmp_path / "1") + second).stats["data"]
    assert ("percentiles" in joined, joined["count"]) == (False, [2000, 500])


@pytest.mark.parametrize("replace", [False, True])
def test_an_append_brings_them_up_to_date_or_drops_them(tmp_path, replace):
    def append(values):
        samples = [{"__key__": f"k{n}", "x": row[None]} for n, row in enumerate(values)]
        source = Listed({"x": Array("f8", (1, 200), channels=["a"])}, samples)
        options = {"append": True, "replace": replace, "shard_samples": 2, "workers": 1}
        return str(shardkit.convert(source, tmp_path, **options))

    values = np.random.default_rng(0).normal(size=(12, 200)) + np.arange(12)[:, None]
    append(values[:8])
    values[3] += 5 * replace
    summary, stats = append(values), shardkit.open(tmp_path).stats["x"]
    if replace:
        assert "percentiles" not in stats
        assert "Dropped the statistics percentiles of 'x'" in summary
    else:
        assert rank_error(stats["percentiles"][0], values) < 1.5
