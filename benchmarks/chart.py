"""The README's chart, from the output of `shardkit bench --full --json`.

python -m benchmarks.chart SUITE.json docs/speed.png
"""

import json
import statistics
import sys
from pathlib import Path

from shardkit.operations.bench.chart import Bar, draw_chart

TITLES = {
    "Load photos": "Photos, with a random resized crop to 224",
    "Load thumbs": "Thumbnails of 32 by 32 pixels",
    "Load ERA5 pairs": "ERA5 forecast pairs",
    "Load patches": "GeoTIFF patches",
}


def bars_of(rows):
    """The first of our rows for some work, and each of its peers in its fastest format."""
    timings = [rows[0]["ours"], *(peer for row in rows for peer in row["peers"])]
    bars = [Bar(timing["loader"], timing["runs"]) for timing in timings if timing["runs"]]
    bars.sort(key=lambda bar: statistics.median(bar.runs))
    return list({bar.label: bar for bar in bars}.values())[::-1]


def main(suite, picture):
    rows = json.loads(Path(suite).read_text())["rows"]
    groups = {
        f"{title}: samples a second": bars_of([row for row in rows if row["work"] == work])
        for work, title in TITLES.items()
    }
    Path(picture).write_bytes(draw_chart(groups))


if __name__ == "__main__":
    main(*sys.argv[1:])
