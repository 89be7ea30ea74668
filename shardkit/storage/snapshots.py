"""Holding a source to the remote files that it first saw."""

import errno
import posixpath
from typing import Any

from shardkit.storage.paths import PathLike, locate, member_of
from shardkit.storage.reading import File, RemoteFile, open_file
from shardkit.storage.retries import changed
from shardkit.storage.stores.base import Answer
from shardkit.storage.urls import State, Url

_MOST_NAMESAKES = 1000
_MOST_READ_WHOLE = 1 << 15


class Snapshot:
    """The states in which the remote files of one input were first seen.

    A file that is opened or read through it later, in any process, is the same or raises
    ChangedError. Local files pass through unchecked.
    """

    def __init__(self) -> None:
        self._states: dict[Url, State | None] = {}
        self._listed_stems: set[str] = set()
        self._began: float | None = None
        """When the first whole file came, by the store's clock."""
        self._smallest: tuple[int, Url] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_states": self._states.copy()}  # Other threads may be adding to it.

    def open(self, path: PathLike) -> File:
        """A file, open for reading. Raises FileNotFoundError if it was absent when first sought."""
        url = locate(path)
        if not isinstance(url, Url) or member_of(url):
            return open_file(path)
        if url not in self._states and not self.lacks(url):
            try:
                self._states.setdefault(url, url.state())
            except FileNotFoundError:
                self._states.setdefault(url, None)
        state = self._states.get(url)
        if state is None:
            raise FileNotFoundError(errno.ENOENT, "Not found", str(url))
        return RemoteFile(url, *state)

    def has_seen(self, url: Url) -> bool:
        """Whether a file is known to have been there."""
        return self._states.get(url) is not None

    def lacks(self, url: Url) -> bool:
        """Whether a file is known to have been absent."""
        if url in self._states:
            return self._states[url] is None
        stem, suffix = posixpath.splitext(url.address)
        while suffix and stem not in self._listed_stems:
            stem, suffix = posixpath.splitext(stem)
        return bool(suffix)

    def list_namesakes(self, url: Url) -> None:
        """Look at a file and all that differ from it only in their suffixes, in one request.

        It does nothing for a file that has been seen, or in a store that cannot list.
        """
        if url in self._states:
            return
        stem = posixpath.splitext(url.address)[0]
        found = Url(f"{stem}.").states_up_to(Url(f"{stem}.\uffff"), _MOST_NAMESAKES)
        if found and url in found:
            for namesake, state in found.items():
                self._states.setdefault(namesake, state)
            self._listed_stems.add(stem)

    def read(self, url: Url) -> bytes:
        """A whole file, in one request. Raises FileNotFoundError if it is absent.

        A store may have too many to look at beforehand, so one that is seen for the first time
        counts as changed if it was written after the first was read.
        """
        try:
            answer = url.get()
        except FileNotFoundError:
            if self._states.get(url):
                raise changed(url) from None
            raise
        self._began = self._began or answer.sent
        if self._is_later(answer) or self._differs(url, answer.state):
            raise changed(url)
        if self._smallest is None or len(answer.data) < self._smallest[0]:
            self._smallest = len(answer.data), url
        return answer.data

    def _is_later(self, answer: Answer) -> bool:
        if not (self._began and answer.written and answer.sent):
            return False
        # A time that has not yet come tells only of a wrong clock.
        return self._began < answer.written <= answer.sent

    def _differs(self, url: Url, state: State | None) -> bool:
        if state and len(self._states) < _MOST_READ_WHOLE:
            self._states.setdefault(url, state)
        return state is not None and self._states.get(url, state) != state

    def confirm(self) -> None:
        """Raise ChangedError if the input was removed or written anew, going by one file."""
        if self._smallest:
            self.read(self._smallest[1])
