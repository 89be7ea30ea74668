"""What the `{date}` of a path says: a time, or only a place in a sequence."""

import datetime
import re
from typing import NamedTuple

from shardkit.base.errors import DataError

_CLOCK = r"(?:[T_ -]?(?P<hour>\d\d)[:_-]?(?P<minute>\d\d)(?:[:_-]?(?P<second>\d\d))?Z?)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_FORMS = [
    re.compile(rf"{_YEAR}[._-]?(?P<month>\d\d)[._-]?(?P<day>\d\d){_CLOCK}"),
    re.compile(rf"{_YEAR}[._-]?(?P<day_of_year>\d\d\d){_CLOCK}"),
    re.compile(rf"{_YEAR}(?:[._-](?P<month>\d\d))?"),
]
_YEAR_AND_MONTH = re.compile(r"(?P<year>19[7-9]\d|20\d\d)(?P<month>0[1-9]|1[0-2])")
_NUMBERED = re.compile(r"(?:t|time|date|step)?_?(\d{1,3})", re.IGNORECASE)
_WORDS = {"pre": 0, "before": 0, "a": 0, "post": 1, "after": 1, "b": 1}


class Moment(NamedTuple):
    """When a scene was taken. Moments of one kind sort in time."""

    order: int
    is_time: bool
    """Whether `order` is in seconds since 1970, UTC."""


def parse_moment(text: str, where: object) -> Moment:
    """The moment that a part of a path names. Raises, naming `where`, if it could mean several."""
    if text.lower() in _WORDS:
        return Moment(_WORDS[text.lower()], is_time=False)
    if match := _NUMBERED.fullmatch(text):
        return Moment(int(match[1]), is_time=False)
    cause = "it does not begin with a year of four digits, or has more to it than a date"
    for form in (*_FORMS, _YEAR_AND_MONTH):
        if match := form.fullmatch(text):
            numbers = {name: int(value) for name, value in match.groupdict().items() if value}
            try:
                return Moment(_seconds(numbers), is_time=True)
            except ValueError as error:
                cause = str(error)
    raise DataError(
        f"{where}: {text!r} is not read as a date, since {cause}; make {{date}} stand for text "
        "such as 20230601, 2023-06-01T10:05, 2023152, 2023-06, t1 or pre"
    )


def _seconds(numbers: dict[str, int]) -> int:
    day_of_year = numbers.pop("day_of_year", 1)
    start = datetime.datetime(**{"month": 1, "day": 1} | numbers, tzinfo=datetime.UTC)
    moment = start + datetime.timedelta(days=day_of_year - 1)
    if moment.year != start.year:
        raise ValueError(f"{start.year} has no day {day_of_year}")
    return int(moment.timestamp())
