"""What the paths of input files say: keys, and splits."""

import re
from collections import Counter
from collections.abc import Sequence

from shardkit.base.errors import DataError

_SPLIT = re.compile(
    r"(?:\w+[-_])?(?:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?|dev|eval)(?:[-_]?(?:\d+|set))?",
    re.IGNORECASE,
)


def is_split_name(name: str) -> bool:
    """Whether a folder's name is that of a split, such as "train", "val2017" or "test_set"."""
    return bool(_SPLIT.fullmatch(name))


def without_suffix(name: str) -> str:
    """A path without the last suffix of its file name."""
    stem, _, suffix = name.rpartition(".")
    return stem if stem and "/" not in suffix else name


def keys_for(names: Sequence[str]) -> list[str]:
    """Relative paths without their suffixes, which stay where two keys would collide."""
    keys = list(map(without_suffix, names))
    if len(set(keys)) == len(keys):
        return keys
    # A kept suffix can collide in turn: a.jpg and a.png, beside a.jpg.png.
    uses = Counter([*keys, *names])
    keys = [key if uses[key] == 1 else name for key, name in zip(keys, names, strict=True)]
    repeated = [key for key, count in Counter(keys).items() if count > 1]
    if repeated:
        raise DataError(
            f"{repeated[0]} is in more than one of the input folders, so its key would repeat; "
            "rename one, or convert the folders separately"
        )
    return keys
