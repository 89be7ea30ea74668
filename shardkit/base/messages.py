"""Making text fit to print and to keep: no secrets, and nothing that steers a terminal."""

import re

_URL = re.compile(
    r"""(\b[a-z][a-z0-9+.-]{0,15}://)(?:[^/\s]*@)?([^\s?'"]*)(\?[^\s'"]*=[^\s'"]*[^\s'":,;)]|)"""
)
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_NAME = 200
_ENDLESS_WORD = re.compile(r"(?<!\S)\S{2000,}")  # Longer than any path in real use.


def quoted(name: str) -> str:
    """A key or another name from a file in quotes, without the middle of a long one."""
    return repr(_shortened(name))


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_NAME:
        return text
    kept = _LONGEST_NAME // 3
    return f"{text[:kept]}...({len(text) - 2 * kept:,} more characters)...{text[-kept:]}"


def without_secrets(text: str) -> str:
    """The text with no user, password or query in its URLs. Signed URLs hold a token there."""
    return _URL.sub(r"\1\2", text) if "://" in text else text


def printable(text: str) -> str:
    """The text without secrets or endless words, and with control characters escaped.

    Line feeds stay.
    """
    text = _ENDLESS_WORD.sub(lambda found: _shortened(found[0]), without_secrets(text))
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """`printable`, with line feeds escaped too."""
    return printable(text).replace("\n", "\\n")
