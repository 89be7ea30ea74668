"""The loaders that `bench` times, by the names that `--loader` takes."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from shardkit.datasets.dataset import Dataset
from shardkit.operations.bench.contenders import ours, peers, raw
from shardkit.operations.bench.workload import Epoch, Workload


@dataclass(frozen=True)
class Contender:
    """A loader to time, and what it needs."""

    start: Callable[[Dataset, Workload], Epoch]
    """Sets the loader up for a workload. It imports its library only then."""
    extra: str | None = None
    """The extra that must be installed."""
    formats: tuple[str, ...] = ()
    """The formats that it reads. Empty if it reads all."""
    note: str = ""
    """How its work differs from the others', to show beside its figures."""
    on_gpu: bool = False


def has_gpu() -> bool:
    """Whether the machine has a GPU driver's device, natively or under WSL."""
    return os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")


CONTENDERS = {
    "shardkit": Contender(ours.start_loader),
    "shardkit-fast": Contender(
        partial(ours.start_loader, fast=True), note="large JPEGs are scaled as they decode"
    ),
    "shardkit-processes": Contender(partial(ours.start_loader, processes=True)),
    "shardkit-torch": Contender(ours.start_torch_loader, extra="torch"),
    "shardkit-dali": Contender(ours.start_dali_loader, extra="dali", note="on the CPU"),
    "dali": Contender(
        peers.start_dali,
        extra="dali",
        formats=("tar", "tfrecord"),
        note="on the CPU; buffer shuffle",
    ),
    "ffcv": Contender(
        peers.start_ffcv,
        extra="ffcv",
        formats=("beton",),
        note="fast DCT, area resize; ChunkedLoader for several files",
    ),
    "tensorflow": Contender(
        peers.start_tensorflow,
        extra="tensorflow",
        formats=("tfrecord",),
        note="fast DCT, no antialiasing; buffer shuffle",
    ),
    "webdataset": Contender(
        peers.start_webdataset, extra="webdataset", formats=("tar",), note="Pillow; buffer shuffle"
    ),
    "shardkit-dali-gpu": Contender(
        partial(ours.start_dali_loader, device="gpu"), extra="dali", on_gpu=True
    ),
    "shardkit-torch-gpu": Contender(
        partial(ours.start_torch_loader, device="cuda"), extra="torch", on_gpu=True
    ),
    "dali-gpu": Contender(
        partial(peers.start_dali, decoder="mixed"),
        extra="dali",
        formats=("tar", "tfrecord"),
        note="buffer shuffle",
        on_gpu=True,
    ),
    "raw-read": Contender(raw.start_reading, note="the ceiling: bytes in order, not decoded"),
}
