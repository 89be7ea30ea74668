"""Adding scenes to a finished dataset of tiles."""

import shutil

import numpy as np
import pytest

import shardkit
from shardkit.sources import GeoTiffs
from tests.support.scenes import moved, pixels, scene


def add_scene(folder, number):
    """A scene of six tiles, of which the first is all nodata and the second partly."""
    values = pixels((2, 20, 30), seed=number)
    values[:, :10, :13] = 0
    scene(folder / f"s{number}.tif", values, nodata=0, transform=moved(40 * number))
    return values


@pytest.mark.parametrize("has_ledger", [True, False])
def test_filtered_tiles_stay_out_and_statistics_leave_out_nodata(has_ledger, tmp_path):
    folder, out = tmp_path / "scenes", tmp_path / "out"

    def convert(output):
        tiles = GeoTiffs(folder, tile=10, min_valid=0.5)
        return shardkit.convert(tiles, output, shard_samples=4, workers=1, append=True)

    values = [add_scene(folder, number) for number in range(2)]
    convert(out)
    if not has_ledger:
        out = shutil.copytree(out, tmp_path / "copy")
    values.append(add_scene(folder, 2))
    convert(out)

    data, valid = shardkit.open(out), np.ma.masked_equal(np.concatenate(values, axis=1), 0)
    assert len(data) == len(set(data.keys())) == 15
    assert sum(data.manifests[0].omitted.values()) == 3
    assert data.stats["image"]["mean"] == pytest.approx(valid.mean(axis=(1, 2)).tolist())
    assert data.stats["image"]["std"] == pytest.approx(valid.std(axis=(1, 2)).tolist())
    assert not shardkit.verify(out, against_source=True, workers=1).findings
    assert "Nothing to add" in str(convert(out))
