"""Turning the files, folders, URLs, globs and brace patterns that users give into locations."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from braceexpand import UnbalancedBracesError, braceexpand

from shardkit.base.acceleration import accelerated
from shardkit.base.errors import UsageError
from shardkit.storage import urls
from shardkit.storage.archives import BOUNDARY, is_archive_name
from shardkit.storage.checksums import checksum
from shardkit.storage.retries import DeniedError
from shardkit.storage.urls import State, Url, at_once

if TYPE_CHECKING:
    from shardkit.storage.archives.members import Member

T = TypeVar("T")

Location = Path | Url
PathLike = str | os.PathLike[str] | Url
Inputs = PathLike | Iterable[PathLike]

Place = TypeVar("Place", bound=PathLike)

MANIFEST_NAME = urls.MANIFEST_NAME
STAGING_NAME = ".shardkit-staging"

_LISTED_FOR_A_REQUEST = 20  # So many entries of a listing cost about as much as one request.
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://")


def locate(given: PathLike) -> Location:
    """A path or URL in any form, as a `Path` or a `Url`; in an archive, that is a `Member`."""
    member = member_of(given)
    if member:
        return member
    if isinstance(given, Path | Url):
        return given
    text = os.fspath(given).removeprefix("file://")
    return Url.parse(text) if _SCHEME.match(text) else Path(text)


def may_be_member(given: PathLike) -> bool:
    """Whether a path leads through something that is named like an archive."""
    return bool(BOUNDARY.search(given if isinstance(given, str) else as_text(given)))


def member_of(given: PathLike) -> "Member | None":
    """The place in an archive that a path such as photos.zip/cat names; None for other paths."""
    if not may_be_member(given):
        return None
    from shardkit.storage.archives.members import member_at  # It reads files, and so imports this.

    return member_at(as_text(given))


def as_folder(path: Location) -> Location:
    """An archive as the folder that it stands for, and any other location as it is."""
    if not is_archive_name(path.name):
        return path
    from shardkit.storage.archives.members import folder_at

    return folder_at(as_text(path)) or path


def is_remote(given: PathLike) -> bool:
    """Whether it is a `Url` or text that starts with a scheme such as s3://."""
    text = given.address if isinstance(given, Url) else given
    return isinstance(text, str) and bool(_SCHEME.match(text))


def as_text(given: PathLike) -> str:
    """A path or URL as text, with any password or token kept."""
    return given.whole if isinstance(given, Url) else os.fspath(given).removeprefix("file://")


def absolute(given: PathLike) -> str:
    """Text that names the same place from any working folder, with no slash at its end."""
    text = as_text(given)
    return text.rstrip("/") if is_remote(text) else os.path.abspath(text)


def without_query(given: str) -> str:
    """A path or URL up to the end of its file's name."""
    return Url.parse(given).address if is_remote(given) else given


def common_folder(folders: Iterable[str]) -> str:
    """The longest start that these absolute folders share, up to and including a slash."""
    shared = os.path.commonprefix([f"{folder.rstrip('/')}/" for folder in folders])  # noqa: RUF071
    return shared[: shared.rfind("/") + 1]


def local(path: Location, reader: str) -> Path:
    """The path, for a `reader` that takes only local files. Raises UsageError for a URL."""
    if isinstance(path, Url):
        cause = "is remote; copy the data" if is_remote(path) else "is in an archive; unpack it"
        raise UsageError(f"{reader} needs local files, and {path} {cause} first")
    return path


def state_of(given: PathLike) -> State:
    """A file's size, and a stamp that changes with it. Raises FileNotFoundError if it is absent."""
    member = member_of(given)
    if member:
        return member.state()
    if is_remote(given):
        return Url.parse(as_text(given)).state()
    status = os.stat(given)  # type: ignore[arg-type]
    return State(status.st_size, str(status.st_mtime_ns))


def stamp_of(files: list[str], known: Mapping[str, State] | None = None) -> str:
    """One hash for the states of many files, with little work for each, or none if `known`."""
    if known and all(file in known for file in files):
        return checksum(repr([known[file] for file in files]).encode())
    return checksum(repr(_sizes_and_times(files) or states_of(files)).encode())


def _sizes_and_times(files: list[str]) -> list[Any] | None:
    """The size and time of each file; None if one is missing, or if they are URLs or members."""
    if accelerated():
        from shardkit.storage import _bulk

        found = _bulk.stat_files(files)
        return None if None in found else found
    try:
        return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]
    except OSError:
        return None


def states_of(files: Sequence[PathLike]) -> list[State | None]:
    """The state of each file, with None for one that is missing."""
    in_archives = _member_states(files)
    if not in_archives:
        return _states_outside_archives(files)
    others = [file for file in files if file not in in_archives]
    states = in_archives | dict(zip(others, _states_outside_archives(others), strict=True))
    return [states[file] for file in files]


def _member_states(files: Sequence[Place]) -> dict[Place, State | None]:
    candidates = {as_text(file): file for file in files if may_be_member(file)}
    if not candidates:
        return {}
    from shardkit.storage.archives.members import member_states

    return {candidates[text]: state for text, state in member_states(list(candidates)).items()}


def _states_outside_archives(files: Sequence[PathLike]) -> list[State | None]:
    if not any(map(is_remote, (*files[:1], *files[-1:]))):
        return list(map(_state_if_present, files))
    found: dict[PathLike, State | None] = {**listed_states(files)}

    def ask(file: PathLike) -> None:
        with suppress(DeniedError):
            found[file] = _state_if_present(file)

    at_once(ask, [file for file in files if file not in found])
    # A denial can mean absence, but only once one of the other files has been read.
    denied = [file for file in files if file not in found]
    found.update(zip(denied, at_once(_state_if_present, denied), strict=True))
    return [found[file] for file in files]


def _state_if_present(file: PathLike) -> State | None:
    try:
        return state_of(file)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def listed_states(files: Sequence[Place]) -> dict[Place, State]:
    """The states of those files that one listing shows, if it is cheaper than a request each."""
    if len(files) < 2 or not all(map(is_remote, files)) or member_of(files[0]):
        return {}
    places = {Url.parse(as_text(file)): file for file in files}
    first, last = min(places), max(places)
    if first.address.split("/")[:3] != last.address.split("/")[:3]:  # They are in two buckets.
        return {}
    found = first.states_up_to(last, most=_LISTED_FOR_A_REQUEST * len(files)) or {}
    return {file: found[place] for place, file in places.items() if place in found}


def for_each(request: Callable[[Place], T], files: Sequence[Place]) -> list[T]:
    """Make a request for each file: one after another on a disk, and all at once in a store."""
    if len(files) > 1 and (is_remote(files[0]) or is_remote(files[-1])):  # A VRT may mix the two.
        return at_once(request, files)
    return list(map(request, files))


def is_folder(path: Location) -> bool:
    """Whether a location is a folder."""
    return path.is_dir()


def listed(inputs: Inputs) -> list[str]:
    """One input or several, as a list of strings."""
    several = [inputs] if isinstance(inputs, str | os.PathLike | Url) else inputs
    try:
        return [as_text(each) for each in several]
    except TypeError:
        raise UsageError(f"expected a path, a URL or a list of them, not {inputs!r:.80}") from None


def expand(inputs: Inputs) -> list[Location]:
    """What exists of the inputs, each once, in order; a glob's matches are sorted."""
    patterns = [pattern for given in listed(inputs) for pattern in _with_braces_expanded(given)]
    found: dict[str, Location] = {}
    for matches in for_each(_matches, patterns):
        for path in matches:
            found.setdefault(absolute(path), path)
    if not found:
        raise UsageError("no input was given")
    return list(found.values())


def _with_braces_expanded(given: str) -> list[str]:
    if not is_remote(given) and os.path.exists(given):
        return [given]
    member = member_of(given)
    if member and member.exists():
        return [given]
    try:
        return list(braceexpand(os.path.expanduser(given)))
    except UnbalancedBracesError:
        return [given]


def _local_matches(pattern: str, path: Path) -> list[Location]:
    if os.path.exists(pattern):
        return [path]
    return [Path(found) for found in sorted(glob.glob(pattern, recursive=True))]


def _remote_matches(url: Url) -> list[Location]:
    with suppress(DeniedError):  # A folder that cannot be listed may be denied as an object.
        if url.is_file():
            return [url]
    if url.is_dir():
        return [url]
    return list(url.matches()) if glob.has_magic(url.address) else []


def _matches(pattern: str) -> list[Location]:
    path = locate(pattern)
    matches = _remote_matches(path) if isinstance(path, Url) else _local_matches(pattern, path)
    if not matches:
        raise UsageError(f"{as_text(pattern)}: no such file or folder; check the path")
    return matches
