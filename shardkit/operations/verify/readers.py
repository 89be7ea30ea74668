"""`--with`: another library reads the shards in a child process, since it may crash or hang."""

import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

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

_REMEDY = "mend the faults above, or rewrite it with `shardkit convert shards`"


def require_reader(reader: str) -> None:
    if reader not in READERS:
        raise UsageError(f"there is no reader {reader!r}; choose from {', '.join(READERS)}")
    if not installed(reader):
        raise MissingExtraError(f"reading with {reader} needs its extra: {install_hint(reader)}")


def compare_with_reader(
    data: Dataset, reader: str, places: IndexPlaces, timeout: float, progress: bool | None
) -> list[Finding]:
    if (kind := data.shards[0].format.name) not in READERS[reader]:
        able = [name for name, kinds in READERS.items() if kind in kinds]
        raise UsageError(f"{reader} does not read {kind} files; use {' or '.join(able) or 'none'}")
    tasks = [
        (paths.as_text(shard.path), next(map(paths.as_text, places.existing(shard.path)), None))
        for shard in data.shards
    ]
    findings: list[Finding] = []
    with Progress(f"Reading with {reader}", len(tasks), "shards", progress) as bar:
        done = 0
        while done < len(tasks):
            for faults in _child_results(reader, tasks[done:], timeout):
                shard, done = data.shards[done], done + 1
                findings += [
                    Finding(str(shard.path), f"{reader} {cause}", _REMEDY, key=key)
                    for cause, key in faults
                ]
                bar.advance(1, shard.entry.size)
    return findings


def _child_results(reader: str, tasks: Sequence[Any], timeout: float) -> Iterator[list[Any]]:
    """The faults of each shard in turn. A crash or a hang is the last, since it ends the child."""
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile() as chatter:
        json.dump(tasks, given)
        given.seek(0)
        command = [sys.executable, "-m", f"{__package__}.child", reader]
        with (
            subprocess.Popen(
                command, 0, stdin=given, stdout=subprocess.PIPE, stderr=chatter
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
                    if not (line := child.stdout.readline()):
                        yield [(f"crashed on it ({_ending(child.wait(), chatter)})", None)]
                        return
                    yield json.loads(line)
            finally:
                child.kill()


def _ending(status: int, chatter: Any) -> str:
    if status < 0:
        return signal.Signals(-status).name
    chatter.seek(max(0, chatter.seek(0, os.SEEK_END) - 500))
    return str(chatter.read().decode(errors="replace").strip().rpartition("\n")[2])
