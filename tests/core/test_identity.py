"""Equal sources have equal identity in every process, and changed code has another."""

import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

from shardkit.core.identity import identity

MODULE = """
import dataclasses, functools, threading
import numpy as np
import helpers

LOCK, OFFSET, TABLE = threading.Lock(), 1, np.arange(3)
CONFIGURED = 2

@functools.cache
def cached(x): return x + 3

@dataclasses.dataclass
class Settings:
    gain: int = 4

class Base:
    def inherited(self): return 5

class Mine(Base):
    SCALE = 6
    STEPS = []
    SHIFT = CONFIGURED

    def __init__(self):
        self.names = {"cat", "dog", "bird", "fish", frozenset({"a", "b", "c"})}
        self.settings, self.itself = Settings(), self
        self.function = functools.partial(lambda a, b: a * b, 7)

    @property
    def size(self): return 8

    def __getitem__(self, index, default=9):
        import lazy
        with LOCK:
            found = [each + 10 for each in TABLE if each not in {"x", "y", "z"}]
        return found, OFFSET, cached(index), helpers.used(), lazy.VALUE

Mine.late = 15
Mine.STEPS.append(lambda x: x - 16)

def unrelated(): return 11
"""
FILES = {
    "mine.py": MODULE,
    "helpers.py": "def used(): return 12\ndef unused(): return 13\n",
    "lazy.py": "from deeper import VALUE\n",
    "deeper.py": "VALUE = 14\n",
}


def identity_in_a_new_process(folder, old="", new="", hash_seed=0):
    assert any(old in text for text in FILES.values())
    for name, text in FILES.items():
        (folder / name).write_text(textwrap.dedent(text).replace(old, new))
    program = "import mine; from shardkit.core.identity import identity as i; print(i(mine.Mine()))"
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    command = [sys.executable, "-B", "-c", program]
    return subprocess.check_output(command, cwd=folder, env=environment)


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    return identity_in_a_new_process(tmp_path_factory.mktemp("code"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("return 11", "return 0"),
        ("return 13", "return 0"),
        ("\nclass ", "\n# A.\nclass "),
    ],
)
def test_the_process_and_unrelated_edits_do_not_count(unchanged, tmp_path, old, new):
    assert identity_in_a_new_process(tmp_path, old, new, hash_seed=1 + len(old)) == unchanged


@pytest.mark.parametrize(
    "old",
    [
        "Lock(), 1",
        "arange(3",
        "CONFIGURED = 2",
        "x + 3",
        "int = 4",
        "return 5",
        "SCALE = 6",
        "b, 7",
        "return 8",
        "default=9",
        "each + 10",
        "return 12",
        "VALUE = 14",
        "late = 15",
        "x - 16",
    ],
)
def test_all_the_code_that_a_source_reaches_counts(unchanged, tmp_path, old):
    assert identity_in_a_new_process(tmp_path, old, f"{old}0") != unchanged


def test_closures_and_arrays_count_by_value():
    def scaled_by(factor):
        return lambda sample: sample * factor

    grid = np.arange(6).reshape(2, 3)
    assert identity(scaled_by(grid)) == identity(scaled_by(np.asfortranarray(grid)))
    others = [grid, grid.T, grid + 1, grid.view("f8"), 1, 1.0, True]
    assert len({identity(scaled_by(each)) for each in others}) == len(others)


def test_state_that_cannot_be_compared_never_counts_as_unchanged():
    state = {"lock": threading.Lock()}
    assert identity(state) != identity(state)
