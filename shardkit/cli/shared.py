"""The options and the printing that all commands share."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
workers_option = click.option(
    "--workers", type=click.IntRange(min=1), help="Worker processes.  [default: all usable cores]"
)
progress_option = click.option(
    "--progress/--no-progress", default=None, help="Show a bar.  [default: on a terminal]"
)


class CommaList(click.ParamType):  # type: ignore[type-arg]
    """A value such as `1,2,3`."""

    name = "a,b,..."

    def __init__(self, item: Callable[[str], Any] = str) -> None:
        self._item = item

    def convert(self, value: Any, param: Any, ctx: Any) -> list[Any]:
        try:
            return [self._item(part.strip()) for part in value.split(",") if part.strip()]
        except ValueError:
            self.fail(f"{value!r} is not a list of numbers with commas between them", param, ctx)


def split_option(metavar: str, help: str) -> Callable[[Any], Any]:
    """`--split train=0.8,val=0.2` or `--split val=a,b`: fractions or lists of names, by split."""
    return click.option("--split", multiple=True, callback=_splits, metavar=metavar, help=help)


def _splits(context: Any, parameter: Any, values: tuple[str, ...]) -> dict[str, Any]:
    splits: dict[str, list[str]] = {}
    for part in (part.strip() for given in values for part in given.split(",")):
        name, equals, value = part.rpartition("=")
        if not value or name in splits or not (name if equals else splits):
            raise click.BadParameter(f"{part!r} is not a new NAME=VALUE, such as val=0.2")
        splits.setdefault(name or next(reversed(splits)), []).append(value)
    if all(re.fullmatch(r"0?\.\d+|1\.0*", ",".join(each)) for each in splits.values()):
        return {name: float(fraction) for name, (fraction,) in splits.items()}
    return splits


class Result(Protocol):
    def to_json(self) -> dict[str, Any]: ...


def finish(result: Result, as_json: bool, faults: Sequence[str] = ()) -> None:
    """Print faults to stderr and the result to stdout; exit with 1 if there were faults."""
    for fault in faults:
        click.echo(f"Error: {fault}", err=True)
    text = json.dumps(result.to_json(), indent=1) if as_json else str(result)
    click.echo(text.encode(errors="backslashreplace").decode())
    if faults:
        raise SystemExit(1)
