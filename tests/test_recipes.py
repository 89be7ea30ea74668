import re

import shardkit
from tests.support import needs
from tests.support.cli import python


def test_demo(tmp_path):
    shown = python("recipes/demo/run.py", tmp_path).stdout
    assert shown.count("OK: checked") == 3
    assert "image: uint8 (8, 64, 64, 3)" in shown
    assert [len(shardkit.open(tmp_path / name)) for name in ("photos", "tiles", "weather")] == [
        60,
        12,
        40,
    ]


def test_chunked_betons_learns(tmp_path):
    needs.extra("ffcv")
    needs.extra("lightning")
    shown = python("recipes/chunked_betons/run.py", "--output", tmp_path).stdout
    assert shardkit.open(tmp_path / "train").shard_counts == [64, 64, 64, 8]
    assert float(re.findall(r"validation IoU (\S+)", shown)[-1]) > 0.7
