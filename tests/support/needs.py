"""Skips that say how to get what is absent."""

import importlib.util
import shutil
from pathlib import Path

import pytest

from shardkit.base.extras import install_hint, installed

ROOT = Path(__file__).parents[2]

_FFCV_BUILD = "; it builds only with Debian's libopencv-dev, libturbojpeg0-dev and pkg-config"


def extra(name):
    if not installed(name):
        hint = install_hint(name) + (_FFCV_BUILD if name == "ffcv" else "")
        pytest.skip(f"needs {name}: {hint}", allow_module_level=True)


def package(name):
    if not importlib.util.find_spec(name):
        pytest.skip(f"needs {name}: {install_hint('test')}", allow_module_level=True)


def program(name, packages):
    if not shutil.which(name):
        pytest.skip(f"needs {name}: apt-get install {packages}")


def kernel():
    """The C extension itself, whether or not it is switched off."""
    reason = "needs the C kernel: install a C compiler, and run pip install --editable . again"
    return pytest.importorskip("shardkit.pixels._kernel", reason=reason)


def real_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(
            "needs the public sample files: put them in ../shared/data, see docs/architecture.md"
        )
    return folder
