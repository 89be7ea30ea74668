"""What the suite compares, and the ratio that each row aims at."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from shardkit.operations.bench.contenders import CONTENDERS, has_gpu
from shardkit.operations.bench.measuring import Entry
from shardkit.operations.bench.workload import Workload

Planned = tuple[str, Entry, list[Entry], float | None]

_WRITERS = {
    "tar": ("webdataset + wds2idx", "webdataset dali"),
    "tfrecord": ("tensorflow + tfrecord2idx", "tensorflow dali"),
    "beton": ("ffcv writer", "ffcv"),
}
_WRITING_TARGETS = {"photos": (2.5, 1.3, 15), "thumbs": (8, 1.5, 6)}


def standard_rows(folder: Path, threads: int, seconds: float) -> Iterator[Planned]:
    def write(name: str, inputs: str, format: str, extra: str | None = None) -> Entry:
        settings = {"folder": str(folder), "inputs": inputs, "format": format, "threads": threads}
        return Entry(name, "write", settings, extra, format=format * name.startswith("shardkit"))

    def load(name: str, inputs: str, format: str, threads: int = threads) -> Entry:
        cropped = [] if inputs == "thumbs" else ["image"]
        shards = "one" if name == "ffcv" else format
        work = Workload(str(folder / f"{inputs}.{shards}"), 128, threads, seconds, cropped, False)
        return Entry(
            name, "load", asdict(work), CONTENDERS[name].extra, CONTENDERS[name].note, format
        )

    def peers(inputs: str) -> list[Entry]:
        formats = {
            "ffcv": "beton",
            "tensorflow": "tfrecord",
            "dali": "tfrecord",
            "webdataset": "tar",
        }
        return [load(name, inputs, format) for name, format in formats.items()]

    def pipeline(name: str, path: str, extra: str | None = None) -> Entry:
        return Entry(
            name,
            "pipeline",
            {"path": str(folder / path), "threads": threads, "seconds": seconds},
            extra,
        )

    for inputs, targets in _WRITING_TARGETS.items():
        for (format, (peer, extra)), target in zip(_WRITERS.items(), targets, strict=True):
            yield (
                f"Write {inputs}",
                write("shardkit", inputs, format),
                [write(peer, inputs, format, extra)],
                target,
            )
    for format, tool, extra, target in (
        ("tar", "wds2idx", "webdataset dali", 10),
        ("tfrecord", "tfrecord2idx", "dali", 3),
    ):
        yield (
            "Index thumbs",
            write("shardkit index", "thumbs", format, "webdataset" * (format == "tar")),
            [write(tool, "thumbs", format, extra)],
            target,
        )
    for format in _WRITERS:
        yield "Load photos", load("shardkit-fast", "photos", format), peers("photos"), 1.1
    yield "Load photos", load("shardkit", "photos", "tar"), peers("photos"), None
    yield (
        "Load photos with restart markers",
        load("shardkit-fast", "marked", "tar"),
        peers("photos"),
        1.5,
    )
    for format in _WRITERS:
        yield "Load thumbs", load("shardkit-fast", "thumbs", format), peers("thumbs"), 1.0
    yield "Load thumbs", load("shardkit-processes", "thumbs", "tar"), peers("thumbs"), None
    yield "Load thumbs", load("shardkit", "thumbs", "tar"), peers("thumbs"), None
    xarray = [pipeline("xarray + DataLoader", "era5", "torch dask")]
    yield "Load ERA5 pairs", pipeline("shardkit from shards", "era5.tar"), xarray, 5
    yield "Load ERA5 pairs", pipeline("shardkit from Zarr", "era5"), xarray, 2
    yield (
        "Load patches",
        pipeline("shardkit from patches", "tiles.tar"),
        [pipeline("webdataset + rasterio", "supertiles", "webdataset")],
        30,
    )
    yield (
        "DaliLoader against DALI",
        load("shardkit-dali", "photos", "tfrecord"),
        [load("dali", "photos", "tfrecord")],
        0.95,
    )
    yield (
        "TorchLoader against Loader",
        load("shardkit-torch", "photos", "tar"),
        [load("shardkit", "photos", "tar")],
        0.95,
    )
    yield (
        "Two threads against one",
        load("shardkit-fast", "photos", "tar", 2),
        [load("shardkit-fast", "photos", "tar", 1)],
        1.7,
    )
    if has_gpu():
        for name, target_on_gpu in (("shardkit-dali-gpu", 0.95), ("shardkit-torch-gpu", None)):
            yield (
                "Load photos onto the GPU",
                load(name, "photos", "tfrecord"),
                [load("dali-gpu", "photos", "tfrecord")],
                target_on_gpu,
            )
