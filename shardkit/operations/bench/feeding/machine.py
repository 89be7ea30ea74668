"""The hardware and the versions that a measurement was made with."""

import importlib.metadata
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from shardkit.base.acceleration import describe_acceleration
from shardkit.base.extras import installed
from shardkit.base.version import __version__
from shardkit.execution.workers import usable_cores

_PACKAGES = re.compile(
    r"numpy|pillow|simplejpeg|ffcv|torch|nvidia.(dali|nvimgcodec|nvjpeg).*", re.I
)
_LOOK_SECONDS = 120
_LIST_GPUS = """
import torch
for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
    gpu = torch.cuda.get_device_properties(number)
    print(f"{gpu.name}, {gpu.total_memory >> 20} MiB, compute capability {gpu.major}.{gpu.minor}")
"""


def hardware() -> dict[str, Any]:
    """The processor, the memory, and the GPUs as the driver and torch see them."""
    query = ["--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    return {
        "system": platform.platform(),
        "processor": _processor(),
        "cores": os.cpu_count(),
        "usable_cores": usable_cores(),
        "memory_bytes": psutil.virtual_memory().total,
        "load_average": os.getloadavg()[0],
        "nvidia_smi": _printed_by("nvidia-smi", *query),
        # In a process of its own, so that this one holds nothing on a GPU and can still fork.
        "gpus": _printed_by(sys.executable, "-c", _LIST_GPUS) if installed("torch") else [],
    }


def versions() -> dict[str, str]:
    """The versions of Python, shardkit and the packages that take part in loading."""
    found = {
        "python": platform.python_version(),
        "shardkit": __version__,
        "acceleration": describe_acceleration(),
    }
    for package in importlib.metadata.distributions():
        if _PACKAGES.fullmatch(package.name or ""):
            found.setdefault(package.name.lower(), package.version)  # The first is the one in use.
    return found


def _processor() -> str:
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M):
            return match[1]
    return platform.machine()


def _printed_by(*command: str) -> list[str]:
    """A program's lines, or none if it is absent or fails."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(command, text=True, timeout=_LOOK_SECONDS).splitlines()
    return []
