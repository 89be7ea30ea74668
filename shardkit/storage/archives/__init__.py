"""ZIPs and tars as folders: `photos.zip/cat/1.jpg` is a path like any other.

`paths`, `reading` and `trees` come here when a path leads through an archive, so sources need no
code of their own. This file holds only what can be told from a name.
"""

import re

_SUFFIX = r"\.(?:zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz)"
_AT_END = re.compile(rf"{_SUFFIX}\Z", re.IGNORECASE)

BOUNDARY = re.compile(rf"{_SUFFIX}(?=/)", re.IGNORECASE)
"""Matches where a path may enter an archive. A folder can have such a name too."""


def is_archive_name(name: str) -> bool:
    """Whether a name ends like that of a ZIP or a tar."""
    return bool(_AT_END.search(name))


def folder_name(name: str) -> str:
    """An archive's name without its suffixes, which is what its unpacked folder is called."""
    return _AT_END.sub("", name)
