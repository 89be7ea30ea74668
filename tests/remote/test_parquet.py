import numpy as np

import shardkit
from shardkit.loaders import Loader
from shardkit.sources import Parquet
from shardkit.transforms import RandomCrop
from tests.support import needs
from tests.support.sources import encoded, folder_bytes, picture

needs.extra("parquet")
from tests.support.parquet import write


def test_a_bucket_gives_the_shards_that_a_folder_does(bucket, tmp_path):
    for split in ("train", "test"):
        columns = {"image": [encoded(picture(n, 32, 32)) for n in range(20)], "label": range(20)}
        write(tmp_path / f"hub/data/{split}-00000-of-00001.parquet", columns, row_group_size=5)
    inputs = {"local": tmp_path / "hub", "remote": bucket.upload(tmp_path / "hub")}
    for name, given in inputs.items():
        shardkit.convert(Parquet(given), tmp_path / name, workers=1)
    local, remote = (folder_bytes(tmp_path / name / "train") for name in inputs)
    assert remote["shard-000000.tar"] == local["shard-000000.tar"]
    assert len(shardkit.open(tmp_path / "remote/test")) == 20


def test_two_ranks_share_an_epoch_straight_from_a_bucket(bucket, tmp_path):
    columns = {"image": [encoded(picture(n, 32, 32)) for n in range(21)], "label": range(21)}
    url = bucket.upload(write(tmp_path / "photos.parquet", columns, row_group_size=5))
    crop = {"image": [RandomCrop(16)]}
    ranks = [list(Loader(Parquet(url), 4, transforms=crop, rank=n, world_size=2)) for n in (0, 1)]
    labels = [batch["label"][batch["__valid__"]] for batches in ranks for batch in batches]
    assert [len(batches) for batches in ranks] == [3, 3]
    assert sorted(np.concatenate(labels)) == list(range(21))
