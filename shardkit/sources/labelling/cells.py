"""What the text in a table's cells stands for: numbers in either convention, and lists."""

import ast
import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

NO_VALUE = frozenset({"na", "n/a", "#n/a", "null", "none", "?", "-", "#value!", "#ref!", "#div/0!"})
"""What people and programs write where a number is missing."""
NOT_FINITE = frozenset({"nan", "inf", "+inf", "-inf", "infinity", "-infinity"})

_GAPS = "'’\u00a0\u202f"  # noqa: RUF001  # Between thousands, beside the point and the comma.
_MINUS = "\u2212"


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GAPS}]\d{{3}})+"
    digits = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+{_MINUS}]?(?:{digits})(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PLAIN = {
    ".": str.maketrans(_MINUS, "-", f",{_GAPS}"),
    ",": str.maketrans(f",{_MINUS}", ".-", f".{_GAPS}"),
}


def is_number(cell: str, marks: Collection[str] = ".,") -> bool:
    """Whether a cell is one number, with one of these decimal marks."""
    return cell.lower() in NOT_FINITE or any(_NUMBER[mark].fullmatch(cell) for mark in marks)


def as_number(cell: str, mark: str = ".") -> int | float:
    """The value of a cell that `is_number` with this decimal mark."""
    plain = cell.translate(_TO_PLAIN[mark])
    return int(plain) if re.fullmatch(r"[-+]?\d{1,30}", plain) else float(plain)


def as_list(cell: str) -> list[Any] | None:
    """The list in a cell, as JSON, Python or NumPy writes one; None if it holds none."""
    if not (cell.startswith(("[", "(")) and cell.endswith(("]", ")"))):
        return None
    with_commas = re.sub(r"(?<=[\d.'\]])\s+(?=[-\d.'\[])", ", ", cell)
    # Python would read NumPy's ['a' 'b'] as one string.
    readings: list[tuple[Callable[[str], Any], str]] = [
        (json.loads, cell),
        (ast.literal_eval, cell if "," in cell else with_commas),
    ]
    for parse, text in readings:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(text)
            if isinstance(value, list | tuple):
                return list(value)
    return None
