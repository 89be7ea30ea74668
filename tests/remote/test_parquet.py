import shardkit
from shardkit.sources import Parquet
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
