"""The options and the printing that all commands share."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import click

from shardkit.base.messages import printable

COUNT = click.IntRange(min=1)
SECONDS = click.FloatRange(min=0, min_open=True)

_log = logging.getLogger("shardkit")


def _set_level(level: int) -> Callable[[Any, Any, bool], None]:
    return lambda context, parameter, is_given: _log.setLevel(level) if is_given else None


def is_quiet() -> bool:
    return _log.level == logging.ERROR


def verbosity_options(command: Any) -> Any:
    for flags, level, help in (
        (("-q", "--quiet"), logging.ERROR, "Print only errors, and what --json asks for."),
        (("-v", "--verbose"), logging.INFO, "Log each step, and show where an error arose."),
    ):
        settings: dict[str, Any] = {"is_flag": True, "expose_value": False, "is_eager": True}
        click.option(*flags, callback=_set_level(level), help=help, **settings)(command)
    return command


def output_options(command: Any) -> Any:
    as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    return as_json(verbosity_options(command))


scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster: tcp://HOST:8786, or its file."
)
indexes_option = click.option("--indexes", metavar="FOLDER", help="Where other tools' indexes lie.")
workers_option = click.option(
    "--workers", type=COUNT, help="Worker processes.  [default: all usable cores]"
)
progress_option = click.option(
    "--progress/--no-progress",
    default=None,
    callback=lambda _, __, show: False if show is None and is_quiet() else show,
    help="Show a bar.  [default: on a terminal]",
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
        click.echo(f"Error: {printable(fault)}", err=True)
    if as_json or not is_quiet():
        click.echo(printable(json.dumps(result.to_json(), indent=1) if as_json else str(result)))
    if faults:
        raise SystemExit(1)
