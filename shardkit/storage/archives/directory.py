"""What an archive holds and where, whatever its format."""

import bisect
import posixpath
from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError

BARE, STORED, DEFLATED, BROKEN_LINK = range(4)
"""How a member is kept: as its bytes alone, after a ZIP's header, deflated after one, or not."""

_LONGEST_CHAIN = 40


class Entry(NamedTuple):
    """Where one member lies in its archive."""

    offset: int
    span: int
    """The bytes from `offset` that hold it, with a ZIP's header."""
    size: int
    method: int = BARE
    crc: int = 0


NO_DATA = Entry(0, 0, 0)


class Directory:
    """An archive's members, sorted by name. The name of a folder ends with a slash.

    It has no object for each member but the name, so that millions are small and quick to pickle.
    """

    def __init__(self, names: list[str], entries: NDArray[np.int64]) -> None:
        self.names, self._entries = names, entries

    def entry(self, name: str) -> Entry | None:
        """The entry of a file, or None if there is no such file."""
        row = bisect.bisect_left(self.names, name)
        if row == len(self.names) or self.names[row] != name:
            return None
        return Entry._make(self._entries[row].tolist())

    def has_folder(self, name: str) -> bool:
        """Whether there is a folder of this name. The top one has the empty name."""
        return not name or bool(self._rows_below(name))

    def names_below(self, folder: str) -> list[str]:
        """The relative names of all that lies below a folder."""
        if not folder:
            return list(self.names)
        rows, start = self._rows_below(folder), len(folder) + 1
        return [name[start:] for name in self.names[rows.start : rows.stop] if name[start:]]

    def _rows_below(self, folder: str) -> range:
        first = bisect.bisect_left(self.names, f"{folder}/")
        return range(first, bisect.bisect_left(self.names, f"{folder}0"))  # "0" follows "/".


def normalized(name: str) -> str:
    """A member's name as unpacking would make it: relative, and with no "." or ".." in it."""
    if name.startswith((".", "/")) or "/." in name or "//" in name or name.endswith("/"):
        return posixpath.normpath("/" + name.lstrip("/"))[1:]
    return name


class DirectoryBuilder:
    """Takes an archive's members in their own order. `read` gives the content of one."""

    def __init__(self, archive: object, read: Callable[[Entry], bytes]) -> None:
        self._archive, self._read = archive, read
        self._rows: dict[str, int] = {}
        self._numbers = array("q")
        self._links: dict[str, str] = {}

    def add_file(self, name: str, entry: tuple[int, ...]) -> None:
        """Add a file with the numbers of its `Entry`. Raises if another has its name."""
        name, row = normalized(name), len(self._numbers) // len(NO_DATA)
        self._numbers.extend(entry)
        earlier = self._rows.setdefault(name, row)
        if earlier != row and not self._is_harmless_repeat(name, earlier, row):
            raise DataError(
                f"{self._archive} holds two different files called {name}; make it again with "
                "distinct names, or unpack it, which keeps only one of them"
            )

    def _is_harmless_repeat(self, name: str, earlier: int, row: int) -> bool:
        is_hidden = "/." in f"/{name}"
        return is_hidden or self._read(self._entry(earlier)) == self._read(self._entry(row))

    def _entry(self, row: int) -> Entry:
        width = len(NO_DATA)
        return Entry._make(self._numbers[row * width : (row + 1) * width])

    def add_folder(self, name: str) -> None:
        """Add a folder, which matters if it is empty."""
        name = normalized(name)
        if name:
            self._add_without_data(f"{name}/", NO_DATA)

    def _add_without_data(self, name: str, entry: Entry) -> None:
        self._rows[name] = len(self._numbers) // len(NO_DATA)
        self._numbers.extend(entry)

    def add_hard_link(self, name: str, target: str) -> None:
        """Add another name for a member."""
        self._links[normalized(name)] = normalized(target)

    def add_symbolic_link(self, name: str, target: str) -> None:
        """Add a link whose target is relative to its own folder."""
        name = normalized(name)
        self._links[name] = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))

    def build(self) -> Directory:
        """The directory, in which a link stands for the file that it leads to."""
        targets = {name: self._end_of_chain(name) for name in self._links}
        broken = {name: target for name, target in targets.items() if target not in self._rows}
        for name, target in targets.items():
            if name in broken:
                self._add_without_data(name, NO_DATA._replace(method=BROKEN_LINK))
            else:
                self._rows[name] = self._rows[target]
        names = sorted(self._rows)
        entries = np.frombuffer(self._numbers, np.int64).reshape(-1, len(NO_DATA))
        directory = Directory(names, entries[[self._rows[name] for name in names]])
        to_folders = [name for name, target in broken.items() if directory.has_folder(target)]
        if to_folders:
            raise DataError(f"{self._archive} holds {to_folders[0]}, a link to a folder; unpack it")
        return directory

    def _end_of_chain(self, name: str) -> str:
        for _ in range(_LONGEST_CHAIN):
            name = self._links.get(name, name)
        return name
