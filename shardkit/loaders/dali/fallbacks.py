"""Noticing JPEGs that DALI decodes on the CPU, which it does unasked when the GPU declines them.

The only trace is in nvImageCodec's log, which names the decoder of each sample.
"""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import nvidia.dali
import simplejpeg
from nvidia.dali import Pipeline, fn

from shardkit.base.errors import ShardkitError, UnsupportedVersionError
from shardkit.base.units import plural
from shardkit.loaders.dali.running import shut_down

LOG_LEVEL = "DALI_NVIMGCODEC_LOG_LEVEL"
"""The environment variable that DALI reads once, when it builds a decoder."""

_INFO = "3"
_STDERR = 2
_ON_CPU = re.compile(rb"(?:libjpeg_turbo|opencv_jpeg)_decoder process #")
_INFO_LINE = re.compile(rb"(?:\x1b\[[\d;]*m)?\[INFO\] (?:\x1b\[0m)?\[[\w-]+\] .*\n?")


class FallbackError(ShardkitError):
    """DALI decoded JPEGs on the CPU."""


@contextmanager
def refusing_fallback() -> Iterator[None]:
    """A block that raises `FallbackError` at its end if DALI decoded a JPEG on the CPU in it.

    It sees only the pipelines that are built in the block, and the loops of a `DaliLoader` that
    begin there. It is meant for tests and benchmarks: the whole process's standard error is held
    back until the block ends.
    """
    _require_a_log()
    with _counting() as counted:
        yield
    if counted.on_cpu:
        raise FallbackError(
            f"DALI decoded {plural(counted.on_cpu, 'JPEG')} on the CPU; if the decoder is on a "
            "GPU, nvImageCodec's warnings on standard error say why it declined them"
        )


@dataclass
class _Counted:
    on_cpu: int = 0


@contextmanager
def _counting() -> Iterator[_Counted]:
    """The JPEGs that are decoded on the CPU in a block, known once it has ended."""
    counted = _Counted()
    with tempfile.TemporaryFile() as log:
        try:
            with _verbose_decoders(), _stderr_into(log):
                yield counted
        finally:
            log.seek(0)
            counted.on_cpu = _count_fallbacks(log)


def _require_a_log() -> None:
    """Raise unless one JPEG that is decoded on the CPU is counted. DALI 2.0 does not log it."""
    jpeg = np.frombuffer(simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8)), np.uint8)
    with _counting() as counted:
        pipeline = Pipeline(1, 1, None, prefetch_queue_depth=1)
        with pipeline:
            pipeline.set_outputs(fn.decoders.image(fn.external_source(name="jpeg")))
        pipeline.run(jpeg=[jpeg])
        shut_down(pipeline)
    if not counted.on_cpu:
        raise UnsupportedVersionError(
            f"nvidia.dali {nvidia.dali.__version__} does not log which decoder takes a JPEG, so a "
            "fallback would go unseen; install version 2.4 of it"
        )


def _count_fallbacks(log: Iterable[bytes]) -> int:
    """The number of JPEGs decoded on the CPU. What would be printed anyway is passed on."""
    on_cpu = 0
    with open(_STDERR, "wb", closefd=False) as stderr:
        for line in log:
            on_cpu += len(_ON_CPU.findall(line))
            stderr.write(_INFO_LINE.sub(b"", line))
    return on_cpu


@contextmanager
def _verbose_decoders() -> Iterator[None]:
    before = os.environ.get(LOG_LEVEL)
    os.environ[LOG_LEVEL] = _INFO
    try:
        yield
    finally:
        if before is None:
            del os.environ[LOG_LEVEL]
        else:
            os.environ[LOG_LEVEL] = before


@contextmanager
def _stderr_into(file: IO[bytes]) -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(_STDERR)
    os.dup2(file.fileno(), _STDERR)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, _STDERR)
        os.close(original)
