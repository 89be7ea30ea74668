"""`--classes`: a file, a dataset, or the names themselves."""

import re

import click

_RANGE = re.compile(r"(\d{1,6})\.\.(\d{1,6})")


def class_list(
    context: click.Context, parameter: click.Parameter, given: str | None
) -> str | list[str] | None:
    """The names in "cat,dog" or "0..9", or else the path as it is."""
    if given is None:
        return None
    from shardkit.storage import paths

    if match := _RANGE.fullmatch(given):
        return [str(number) for number in range(int(match[1]), int(match[2]) + 1)]
    if "," in given and not paths.is_remote(given) and not paths.locate(given).exists():
        return [name.strip() for name in given.split(",") if name.strip()]
    return given
