"""Sizes and counts as people write and read them."""

import numbers
import re

from shardkit.base.errors import UsageError

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: int | str) -> int:
    """Bytes in a size such as `256MB` (powers of 1000) or `1GiB` (powers of 1024)."""
    if match := _SIZE.fullmatch(str(size)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        base = 1024 if binary else 1000
        count = int(float(number) * base**power)
        if count:
            return count
    raise UsageError(f"{size!r} is not a size above zero; write it like 256MB or 1GiB")


def format_size(count: float) -> str:
    """A number of bytes in powers of 1000, such as "1.5 MB"."""
    if count < 1000:
        return f"{count:.0f} B"
    exponent = int(f"{count:e}".partition("e")[2])
    power = min(exponent // 3, 5)
    return f"{count / 1000**power:.1f} {'kMGTP'[power - 1]}B"


def plural(count: int, noun: str) -> str:
    """A count with its noun, such as "1 shard" or "1,200 shards"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    """Return an argument that must be an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)
