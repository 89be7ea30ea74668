"""Taking shardkit's own error messages apart, for reports that show the parts separately.

A message is worded "cause; remedy", and its cause may name a place as "offset 512". This is the
only module that reads that wording. What it returns is for display: decide by an error's type.
"""

import itertools
import re
from collections.abc import Iterable

from shardkit.base.messages import printable

_SEPARATOR = "; "
_OFFSET = re.compile(r"\boffset (\d+)")
_QUOTED_NAME = re.compile(r"(?<!\w)'[^'\n]*'(?!\w)")


def cause_and_remedy(message: str, paths: Iterable[object]) -> tuple[str, str]:
    """The two halves of a message that may name `paths`. The remedy is "" if there is none."""
    end = _with_names_blanked(message, paths).find(_SEPARATOR)
    if end < 0:
        return message, ""
    return message[:end], message[end + len(_SEPARATOR) :]


def offset_in(cause: str, paths: Iterable[object]) -> int | None:
    """The byte offset that a cause gives, if it gives one. It may name `paths` too."""
    match = _OFFSET.search(_with_names_blanked(cause, paths))
    return int(match[1]) if match else None


def _with_names_blanked(message: str, paths: Iterable[object]) -> str:
    """The message at the same length, without the names that could be mistaken for wording."""
    names = {name for path in paths for name in _path_and_parents(path)}
    misleading = [name for name in names if ";" in name or "offset" in name]
    for name in sorted(misleading, key=len, reverse=True):
        message = re.sub(rf"{re.escape(name)}(?!\w)", _blanks, message)
    return _QUOTED_NAME.sub(_blanks, message)


def _path_and_parents(path: object) -> Iterable[str]:
    """As messages spell them. The parents count because a message may name a file nearby."""
    parts = printable(str(path)).split("/")
    return itertools.accumulate(parts, lambda parent, name: f"{parent}/{name}")


def _blanks(match: re.Match[str]) -> str:
    return "_" * len(match[0])
