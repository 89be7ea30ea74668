"""What the suite compares, and the ratio that each row aims at."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from shardkit.base.extras import installed
from shardkit.formats import FORMATS
from shardkit.operations.bench.contenders import CONTENDERS, has_gpu
from shardkit.operations.bench.measuring import Entry
from shardkit.operations.bench.workload import BATCH_SIZE, Workload

_WRITERS = {
    "tar": ("webdataset + wds2idx", "webdataset dali"),
    "tfrecord": ("tensorflow + tfrecord2idx", "tensorflow dali"),
    "beton": ("ffcv writer", "ffcv"),
}
_WRITING_TARGETS = {"photos": (3, 1.3, 15), "thumbs": (8, 1.5, 8)}
_LOADING_TARGETS = {"photos": 2.0, "web": 2.3, "thumbs": 1.5}
_FORMAT_OF_PEER = {
    "ffcv": "beton",
    "tensorflow": "tfrecord",
    "dali": "tfrecord",
    "webdataset": "tar",
}
_STREAMERS = {"litdata": "LitData", "streaming": "Streaming"}


class Planned(NamedTuple):
    """One row: our entry, those that it is compared with, and the ratio to the best of them."""

    work: str
    ours: Entry
    peers: list[Entry]
    target: float | None = None


def standard_rows(folder: Path, threads: int, seconds: float) -> Iterator[Planned]:
    """Every row that this machine can run, on the inputs in `folder`."""
    plan = _Plan(folder, threads, seconds)
    for section in (plan.writing, plan.indexing, plan.images, plan.arrays, plan.loaders):
        yield from section()


@dataclass(frozen=True)
class _Plan:
    folder: Path
    threads: int
    seconds: float

    def _write(self, name: str, inputs: str, format: str, extra: str | None = None) -> Entry:
        place = {"folder": str(self.folder), "inputs": inputs}
        settings = place | {"format": format, "threads": self.threads}
        shown_format = format if name.startswith("shardkit") else ""
        return Entry(name, "write", settings, extra, format=shown_format)

    def _load(self, name: str, inputs: str, format: str, threads: int | None = None) -> Entry:
        cropped = [] if inputs == "thumbs" else ["image"]
        suffix = "one" if name == "ffcv" else format  # FFCV's own loader takes a single file.
        path = str(self.folder / f"{inputs}.{suffix}")
        work = Workload(
            path, BATCH_SIZE, threads or self.threads, self.seconds, cropped, cold=False
        )
        contender = CONTENDERS[name]
        extra, note = contender.extra, contender.note
        return Entry(name, "load", asdict(work), extra, note, format, on_gpu=contender.on_gpu)

    def _pipeline(self, name: str, path: str, extra: str | None = None) -> Entry:
        settings = {"path": str(self.folder / path), "threads": self.threads}
        return Entry(name, "pipeline", settings | {"seconds": self.seconds}, extra)

    def writing(self) -> Iterator[Planned]:
        for inputs, targets in _WRITING_TARGETS.items():
            for (format, (peer, extra)), target in zip(_WRITERS.items(), targets, strict=True):
                ours = self._write("shardkit", inputs, format)
                yield Planned(
                    f"Write {inputs}", ours, [self._write(peer, inputs, format, extra)], target
                )

    def indexing(self) -> Iterator[Planned]:
        ours = self._write("shardkit index", "thumbs", "tar", "webdataset")
        peer = self._write("wds2idx", "thumbs", "tar", "webdataset dali")
        yield Planned("Index thumbs", ours, [peer], 10)
        ours = self._write("shardkit index", "thumbs", "tfrecord")
        yield Planned(
            "Index thumbs", ours, [self._write("tfrecord2idx", "thumbs", "tfrecord", "dali")], 3
        )

    def _streamers(self, inputs: str) -> list[Entry]:
        present = {extra: name for extra, name in _STREAMERS.items() if installed(extra)}
        return [self._pipeline(name, inputs, extra) for extra, name in present.items()]

    def _peers(self, inputs: str) -> list[Entry]:
        peers = [self._load(name, inputs, format) for name, format in _FORMAT_OF_PEER.items()]
        return peers + self._streamers(inputs)

    def images(self) -> Iterator[Planned]:
        for inputs, target in _LOADING_TARGETS.items():
            for format in FORMATS:
                ours = self._load("shardkit", inputs, format)
                yield Planned(f"Load {inputs}", ours, self._peers(inputs), target)
            for streamer in self._streamers(inputs):
                yield Planned(f"Load {inputs}", self._load("shardkit", inputs, "tar"), [streamer])
        marked = self._load("shardkit", "marked", "tar")
        yield Planned("Load photos with restart markers", marked, self._peers("photos"))
        crop_alone = [self._load("shardkit", "photos", "tar")]
        for dtype in ("float32", "float16"):
            ours = self._pipeline(f"shardkit {dtype}", "photos.tar")
            yield Planned("train_transforms against the crop", ours, crop_alone, 0.8)

    def arrays(self) -> Iterator[Planned]:
        xarray = [self._pipeline("xarray + DataLoader", "era5", "torch dask")]
        yield Planned(
            "Load ERA5 pairs", self._pipeline("shardkit from shards", "era5.tar"), xarray, 15
        )
        yield Planned("Load ERA5 pairs", self._pipeline("shardkit from Zarr", "era5"), xarray, 2)
        cutting = [self._pipeline("webdataset + rasterio", "supertiles", "webdataset")]
        yield Planned(
            "Load patches", self._pipeline("shardkit from patches", "tiles.tar"), cutting, 35
        )

    def loaders(self) -> Iterator[Planned]:
        def on_photos(name: str, format: str, threads: int | None = None) -> Entry:
            return self._load(name, "photos", format, threads)

        dali = [on_photos("dali", "tfrecord")]
        yield Planned("DaliLoader against DALI", on_photos("shardkit-dali", "tfrecord"), dali, 0.95)
        loader = [on_photos("shardkit", "tar")]
        yield Planned(
            "TorchLoader against Loader", on_photos("shardkit-torch", "tar"), loader, 0.95
        )
        one_thread = [on_photos("shardkit", "tar", 1)]
        yield Planned("Two threads against one", on_photos("shardkit", "tar", 2), one_thread, 1.7)
        if has_gpu():
            # The photos are 4:4:4, which a GPU decodes in cases where it refuses the usual 4:2:0.
            work, on_gpu = "Load web onto the GPU", [self._load("dali-gpu", "web", "tfrecord")]
            yield Planned(work, self._load("shardkit-dali-gpu", "web", "tfrecord"), on_gpu, 0.95)
            yield Planned(work, self._load("shardkit-torch-gpu", "web", "tfrecord"), on_gpu)
