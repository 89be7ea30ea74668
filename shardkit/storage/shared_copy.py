"""A temporary file that the workers on this machine can read too."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from typing_extensions import override

from shardkit.storage.paths import state_of
from shardkit.storage.reading import LocalCopy, OpenFile


class SharedCopy:
    """Bytes in a file with no name. Unpickled elsewhere, it may turn out to be unreachable."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        copy = LocalCopy(chunks)
        self._file: OpenFile | None = OpenFile(copy.path)
        self.size, self._state = self._file.size, state_of(copy.path)

    @property
    def is_reachable(self) -> bool:
        """Whether this process can read it."""
        return self._file is not None

    def read_many(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        """Some ranges of a copy that is reachable."""
        assert self._file
        return self._file.read_many(offsets, sizes)

    @override
    def __getstate__(self) -> dict[str, Any]:
        path = f"/proc/{os.getpid()}/fd/{self._file.descriptor}" if self._file else ""
        return vars(self) | {"_file": path}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _file=None)
        with suppress(OSError):
            if state_of(state["_file"]) == self._state:  # Or it is another machine's process.
                self._file = OpenFile(state["_file"])
