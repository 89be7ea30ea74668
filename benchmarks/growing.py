"""The cost of appending and of streaming: python -m benchmarks.growing FOLDER_OF_PHOTOS"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import shardkit
from shardkit.sources import ImageFolder

RUNS = 3
PHOTOS = 30_000


def timed(action, *arguments, **options):
    started = time.perf_counter()
    result = action(*arguments, **options)
    return time.perf_counter() - started, result


def link_photos(originals, folder, numbers):
    for number in numbers:
        path = folder / f"class{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(originals[number % len(originals)])


def append_one_percent(originals, folder):
    """Seconds to convert, to append the new photos alone, and to append given all of them."""
    link_photos(originals, folder / "old", range(PHOTOS))
    converting, _ = timed(shardkit.convert, ImageFolder(folder / "old"), folder / "out")
    link_photos(originals, folder / "new", range(PHOTOS, PHOTOS + PHOTOS // 100))
    alone, _ = timed(shardkit.convert, ImageFolder(folder / "new"), folder / "out", append=True)
    link_photos(originals, folder / "old", range(2 * PHOTOS, 2 * PHOTOS + PHOTOS // 100))
    among_all, _ = timed(shardkit.convert, ImageFolder(folder / "old"), folder / "out", append=True)
    return converting, alone, among_all


def stream(originals, folder):
    """Seconds for `Writer` and for webdataset's `ShardWriter` to write the same photos."""
    import webdataset

    files = [path.read_bytes() for path in originals]

    def write(writer, image, label):
        with writer:
            for number in range(PHOTOS // 5):
                sample = {image: files[number % len(files)], label: number % 10}
                writer.write({"__key__": str(number), **sample})

    ours, _ = timed(write, shardkit.Writer(folder / "ours"), "image", "label")
    peer = webdataset.ShardWriter(str(folder / "%06d.tar"), maxsize=256e6, verbose=0)
    return ours, timed(write, peer, "jpg", "cls")[0]


def medians(measure, originals):
    runs = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as folder:
            runs.append(measure(originals, Path(folder)))
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def main(photos):
    originals = sorted(Path(photos).absolute().rglob("*.jpg"))
    converting, alone, among_all = medians(append_one_percent, originals)
    print(f"Converting {PHOTOS:,} photos: {converting:.2f} s")
    print(f"Appending 1%, given alone: {alone / converting:.1%} of that")
    print(f"Appending 1%, given with all the others: {among_all / converting:.1%} of that")
    ours, theirs = medians(stream, originals)
    print(f"Writer: {theirs / ours:.2f} times the rate of webdataset's ShardWriter")


if __name__ == "__main__":
    main(sys.argv[1])
