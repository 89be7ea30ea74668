"""Making text fit to print and to keep: no secrets, and nothing that steers a terminal."""

import re

_URL = re.compile(
    r"""(\b[a-z][a-z0-9+.-]{0,15}://)(?:[^/\s]*@)?([^\s?'"]*)(\?[^\s'"]*=[^\s'"]*[^\s'":,;)]|)"""
)
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def without_secrets(text: str) -> str:
    """The text with no user, password or query in its URLs. Signed URLs hold a token there."""
    return _URL.sub(r"\1\2", text) if "://" in text else text


def printable(text: str) -> str:
    """The text without secrets, and with control characters other than line feeds escaped."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], without_secrets(text))


def one_line(text: str) -> str:
    """`printable`, with line feeds escaped too."""
    return printable(text).replace("\n", "\\n")
