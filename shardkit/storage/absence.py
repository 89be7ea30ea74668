"""Telling a file that is missing from one that is forbidden, where a store answers 403 for both.

S3 and Google do that for a caller who may not list, and any signed URL does for its neighbours.
"""

import secrets
from collections.abc import Callable, Iterator

from shardkit.base.forks import PerProcess
from shardkit.storage.retries import DeniedError

_witnesses: PerProcess[dict[str, str]] = PerProcess(dict)
"""For a folder's URL, that of a file in it that could be read with the same query."""
_hiding: PerProcess[set[str]] = PerProcess(set)
"""The folders in which even a name that was made up is denied."""


def _query(url: str) -> str:
    """A web address's query, with its mark. In a bucket, "?" is part of a name."""
    _, mark, query = url.partition("?")
    return mark + query if url.startswith("http") else ""


def _folders_above(url: str) -> Iterator[str]:
    """The URLs of the folders above one, the nearest first. They keep its query."""
    query = _query(url)
    folder = url.removesuffix(query).rpartition("/")[0]
    while "://" in folder:
        yield folder + query
        folder = folder.rpartition("/")[0]


def note_readable(url: str) -> None:
    """Remember a file as proof that the caller has access to its folder, and those below."""
    witnesses, folders = _witnesses.get(), list(_folders_above(url))
    if folders and witnesses.keys().isdisjoint(folders[1:]):
        witnesses[folders[0]] = url


def denial_means_absence(url: str, ask: Callable[[str], object]) -> bool:
    """Whether a 403 for a URL is what a missing file would get, from a caller who has access.

    Access is tried again each time, or credentials that expire would make all files look missing.
    `ask` requests a URL's state, and raises DeniedError or FileNotFoundError.
    """
    witnesses = _witnesses.get()
    folder = next((each for each in _folders_above(url) if each in witnesses), None)
    if not folder or witnesses[folder] == url:
        return False
    if folder not in _hiding.get():
        query = _query(folder)
        made_up = f"{folder.removesuffix(query)}/absent-{secrets.token_hex(8)}{query}"
        if _outcome(ask, made_up) is not DeniedError:
            return False
    if _outcome(ask, witnesses[folder]) is not None:
        return False
    _hiding.get().add(folder)
    return True


def _outcome(ask: Callable[[str], object], url: str) -> type[Exception] | None:
    try:
        ask(url)
    except (DeniedError, FileNotFoundError) as error:
        return type(error)
    return None
