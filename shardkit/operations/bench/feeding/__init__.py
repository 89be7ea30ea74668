"""The benchmarks of `make gpu-check`: feeding a model on a GPU, or in the same way on the CPU."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from shardkit.execution.workers import usable_cores
from shardkit.loaders.node import default_threads
from shardkit.operations.bench.feeding.inputs import QUICK, Sizes, Stored, make_inputs
from shardkit.operations.bench.feeding.task import Device, Inputs, Task
from shardkit.operations.bench.measuring import Entry
from shardkit.operations.bench.suite import Suite, time_rows
from shardkit.operations.bench.suite.rows import Planned
from shardkit.storage.paths import PathLike

PARTS = ("dali", "torch", "scaling")

_OURS_AND_PEER = {"dali": ("DaliLoader", "DALI by hand"), "torch": ("TorchLoader", "DataLoader")}
_TARGET = 1.0


def time_feeding(
    folder: Path,
    parts: Sequence[str],
    device: Device,
    sizes: Sizes,
    *,
    seconds: float,
    runs: int,
    photos: PathLike | None = None,
    progress: bool | None = None,
) -> Suite:
    """Generate the inputs in `folder`, and time these of the `PARTS`. Absent ones say so."""
    inputs = make_inputs(folder, sizes, photos, progress)
    planned = list(planned_rows(inputs, parts, device, seconds))
    return Suite(sizes != QUICK, default_threads(), time_rows(planned, runs, progress))


def planned_rows(
    inputs: Mapping[Inputs, Stored], parts: Sequence[str], device: Device, seconds: float
) -> Iterator[Planned]:
    """The rows of these parts, for each kind of input."""

    def entry(name: str, kind: Inputs, threads: int, extra: str | None = None) -> Entry:
        files, shards, batch_size = inputs[kind]
        onto = device if extra else "cpu"  # Loader needs no extra, and knows no other device.
        task = Task(kind, str(files), str(shards), batch_size, threads, onto, seconds)
        return Entry(name, "feed", asdict(task), extra, on_gpu=onto == "cuda")

    for part in parts:
        for kind in inputs:
            if part == "scaling":
                for count in thread_counts(usable_cores()):
                    work = f"{kind.title()}, threads {count} against 1"
                    yield Planned(work, entry("Loader", kind, count), [entry("Loader", kind, 1)])
            else:
                threads = default_threads()
                ours, peer = (entry(name, kind, threads, part) for name in _OURS_AND_PEER[part])
                yield Planned(f"{kind.title()} on {device}", ours, [peer], _TARGET)


def thread_counts(cores: int) -> list[int]:
    """The counts to compare with one thread: the powers of two below the cores, and the cores."""
    powers = [2**exponent for exponent in range(1, cores.bit_length())]
    return sorted({*powers, cores})
