"""`--with`: another library reads the shards in a child process, since it may crash or hang."""

import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

from shardkit.base.errors import MissingExtraError, UsageError
from shardkit.base.extras import install_hint, installed
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.foreign.indexes import IndexPlaces
from shardkit.execution.progress import Progress
from shardkit.operations.verify.findings import Finding
from shardkit.storage import paths

READERS = {
    "webdataset": ("tar",),
    "tensorflow": ("tfrecord",),
    "ffcv": ("beton",),
    "dali": ("tar", "tfrecord", "recordio"),
}

_Task = tuple[str, str | None]
"""A shard's path, and its index's if it has one."""
_Fault = tuple[str, str | None]
"""What the library did wrong, and the sample's key if that is known."""

_REMEDY = "mend the faults above, or rewrite it with `shardkit convert shards`"


def require_reader(reader: str) -> None:
    """Raise UsageError unless `reader` is one of `READERS`, and is installed."""
    if reader not in READERS:
        raise UsageError(f"there is no reader {reader!r}; choose from {', '.join(READERS)}")
    if not installed(reader):
        raise MissingExtraError(f"reading with {reader} needs its extra: {install_hint(reader)}")


def compare_with_reader(
    data: Dataset, reader: str, places: IndexPlaces, timeout: float, progress: bool | None
) -> list[Finding]:
    """Read each shard with another library, and list where it fails or reads other values."""
    kind = data.shards[0].format.name
    if kind not in READERS[reader]:
        able = [name for name, kinds in READERS.items() if kind in kinds]
        raise UsageError(f"{reader} does not read {kind} files; use {' or '.join(able) or 'none'}")
    tasks = [_task(shard.path, places) for shard in data.shards]
    findings: list[Finding] = []
    with Progress(f"Reading with {reader}", len(tasks), "shards", progress) as bar:
        done = 0
        while done < len(tasks):  # After a crash or a hang, a new child goes on with the rest.
            for faults in _child_results(reader, tasks[done:], timeout):
                shard = data.shards[done]
                done += 1
                findings += [
                    Finding(str(shard.path), f"{reader} {cause}", _REMEDY, key=key)
                    for cause, key in faults
                ]
                bar.advance(1, shard.entry.size)
    return findings


def _task(shard: paths.Location, places: IndexPlaces) -> _Task:
    index = next(iter(places.existing(shard)), None)
    return paths.as_text(shard), None if index is None else paths.as_text(index)


def _child_results(reader: str, tasks: Sequence[_Task], timeout: float) -> Iterator[list[_Fault]]:
    """The faults of each shard in turn. A crash or a hang is the last, since it ends the child."""
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile() as chatter:
        json.dump(tasks, given)
        given.seek(0)
        command = [sys.executable, "-m", f"{__package__}.child", reader]
        with (
            subprocess.Popen(
                command, bufsize=0, stdin=given, stdout=subprocess.PIPE, stderr=chatter
            ) as child,
            selectors.DefaultSelector() as selector,
        ):
            assert child.stdout
            selector.register(child.stdout, selectors.EVENT_READ)
            try:
                for _ in tasks:
                    if not selector.select(timeout):
                        yield [(f"did not finish reading it within {timeout:g} s", None)]
                        return
                    line = child.stdout.readline()
                    if not line:
                        yield [(f"crashed on it ({_ending(child.wait(), chatter)})", None)]
                        return
                    yield json.loads(line)
            finally:
                child.kill()


def _ending(status: int, chatter: IO[bytes]) -> str:
    """The signal that ended the child, or else the last line that it printed."""
    if status < 0:
        return signal.Signals(-status).name
    size = chatter.seek(0, os.SEEK_END)
    chatter.seek(max(0, size - 500))
    return chatter.read().decode(errors="replace").strip().rpartition("\n")[2]
