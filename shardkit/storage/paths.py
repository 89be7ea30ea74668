"""Turning the files, folders, globs and brace patterns that users give into paths."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from braceexpand import UnbalancedBracesError, braceexpand

from shardkit.errors import UsageError

PathLike = str | os.PathLike[str]
Inputs = PathLike | Iterable[PathLike]


def listed(inputs: Inputs) -> list[str]:
    """One input or several, as a list of strings."""
    several = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    return [os.fspath(each) for each in several]


def expand(inputs: Inputs) -> list[Path]:
    """The existing paths that the inputs name, each once, in order; a glob's matches are sorted."""
    found: dict[str, Path] = {}
    for given in listed(inputs):
        for path in _expand_one(given):
            found.setdefault(os.path.abspath(path), Path(path))
    if not found:
        raise UsageError("no input was given")
    return list(found.values())


def _expand_one(given: str) -> Iterator[str]:
    if os.path.exists(given):
        yield given
        return
    if "://" in given:
        raise UsageError(f"{given}: only local paths are supported; copy or mount the data first")
    try:
        patterns = list(braceexpand(os.path.expanduser(given)))
    except UnbalancedBracesError:
        patterns = [given]
    for pattern in patterns:
        if os.path.exists(pattern):
            yield pattern
        elif matches := sorted(glob.glob(pattern, recursive=True)):
            yield from matches
        else:
            raise UsageError(f"{pattern}: no such file or folder; check the path")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def walk(folder: Path, is_leaf: Callable[[str], bool] = lambda path: False) -> list[str]:
    """Sorted relative paths of the files below a folder, leaving out hidden ones.

    Symbolic links are followed, except back into a folder above. A folder for which `is_leaf` is
    true is listed like a file.
    """
    found: list[str] = []

    def visit(path: str, prefix: str, above: frozenset[str]) -> None:
        real = os.path.realpath(path)
        if real in above:
            return
        with os.scandir(path) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if entry.is_dir() and not is_leaf(entry.path):
                    visit(entry.path, f"{prefix}{entry.name}/", above | {real})
                else:
                    found.append(prefix + entry.name)

    visit(os.fspath(folder), "", frozenset())
    return sorted(found)
