"""A pattern that states the layout of a folder, such as `{split}/{label}/*.jpg`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural

Parts = dict[str, str]
"""What each named part of a pattern stands for in one path."""

_TOKEN = re.compile(r"\*\*/|\*\*|\{[^{}]*\}|\[!?[^\]/]+\]|.", re.DOTALL)
_NAMED_PART = re.compile(r"\{(?P<name>\w+)(?::(?P<forms>[^{}]+))?\}")


@dataclass(frozen=True)
class Matches:
    """What a pattern made of some paths."""

    parts: list[Parts | None]
    """For each path its parts, or None if it does not match."""
    notes: list[str]
    """For the summary: the paths that do not match, and any that could be read in another way."""


class PathPattern:
    """A glob with named parts, which is matched against whole paths relative to an input.

    `{name}`, `*`, `?` and `[0-9]` stay within one folder or file name, and `**` spans folders.
    `{jpg,png}` is a choice. A part may say what it looks like, as `{band:B??}` and
    `{split:train,val}` do, and one that comes twice must be the same both times. Where a path can
    be cut in several ways, each part takes as much as it can, from the left.

    Args:
        text: The pattern.
        known: The names that its parts may have.
    """

    def __init__(self, text: str, known: Collection[str]) -> None:
        self.text = text
        self._greedy = _compiled(text, is_greedy=True)
        self._lazy = _compiled(text, is_greedy=False)
        self.names = tuple(self._greedy.groupindex)
        unknown = [name for name in self.names if name not in known]
        if unknown:
            choices = ", ".join(f"{{{name}}}" for name in known)
            raise UsageError(
                f"the pattern {text!r} has a part {{{unknown[0]}}}; use {choices}, "
                "or * for text that means nothing"
            )

    def match(self, path: str) -> Parts | None:
        """The parts of one path, or None if it does not match."""
        found = self._greedy.fullmatch(path)
        return found.groupdict() if found else None

    def match_all(self, paths: Sequence[str], inputs: str) -> Matches:
        """The parts of every path found in `inputs`. It is an error if none matches."""
        parts = [self.match(path) for path in paths]
        unmatched = [path for path, found in zip(paths, parts, strict=True) if found is None]
        if len(unmatched) == len(paths):
            example = f", such as {paths[0]}" if paths else ""
            raise DataError(
                f"{inputs}: the pattern {self.text!r} matches none of its "
                f"{plural(len(paths), 'file')}{example}; write it for the whole path below the "
                "input, and begin it with **/ to allow any folders"
            )
        notes = self._other_reading(paths, parts)
        if unmatched:
            count = plural(len(unmatched), "file")
            notes.append(f"Passed over {count} not matching the pattern, such as {unmatched[0]}")
        return Matches(parts, notes)

    def _other_reading(self, paths: Sequence[str], parts: Sequence[Parts | None]) -> list[str]:
        """A note on the first path that would have other parts if each took as little as it can."""
        for path, chosen in zip(paths, parts, strict=True):
            other = self._lazy.fullmatch(path) if chosen else None
            if chosen and other and other.groupdict() != chosen:
                return [
                    f"Read {path} as {described(chosen)}, not as {described(other.groupdict())}; "
                    "if that is wrong, spell out more of the name in the pattern"
                ]
        return []


def described(parts: Parts) -> str:
    """The parts of a path, for a message."""
    return ", ".join(f"{name} {value!r}" for name, value in parts.items())


def _compiled(text: str, is_greedy: bool) -> re.Pattern[str]:
    translation = _Translation(text, is_greedy)
    try:
        return re.compile(translation.of(text.removeprefix("./")), re.DOTALL)
    except re.error as error:
        raise UsageError(f"the pattern {text!r} cannot be read: {error.msg}") from None


class _Translation:
    """The regular expression of one pattern, made token by token."""

    def __init__(self, text: str, is_greedy: bool) -> None:
        self._text = text
        self._seen: set[str] = set()
        self._mood = "" if is_greedy else "?"
        self._wildcards = {
            "**/": f"(?:[^/]+/)*{self._mood}",
            "**": f".*{self._mood}",
            "*": f"[^/]*{self._mood}",
            "?": "[^/]",
        }

    def of(self, glob: str) -> str:
        return "".join(self._of_token(token) for token in _TOKEN.findall(glob))

    def _of_token(self, token: str) -> str:
        if token in self._wildcards:
            return self._wildcards[token]
        if match := _NAMED_PART.fullmatch(token):
            return self._of_part(match["name"], match["forms"])
        if token.startswith("{") and "," in token:
            return f"(?:{self._of_choices(token[1:-1])})"
        if token[0] in "{}":
            raise UsageError(
                f"the pattern {self._text!r} has braces that hold neither a part, such as "
                "{split}, nor a choice, such as {jpg,png}; write [{] for a brace in a name"
            )
        if len(token) > 1:
            return _of_character_set(token[1:-1])
        return re.escape(token)

    def _of_part(self, name: str, forms: str | None) -> str:
        if name in self._seen:
            return f"(?P={name})"
        self._seen.add(name)
        body = self._of_choices(forms) if forms else f"[^/]+{self._mood}"
        return f"(?P<{name}>{body})"

    def _of_choices(self, choices: str) -> str:
        return "|".join(self.of(choice) for choice in choices.split(","))


def _of_character_set(members: str) -> str:
    negation = "^/" if members.startswith("!") else ""
    ranges = [re.escape(end) for end in members.removeprefix("!").split("-")]
    return f"[{negation}{'-'.join(ranges)}]"
