"""The options and the printing that all commands share."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import click
from typing_extensions import override

from shardkit.base.messages import printable

COUNT = click.IntRange(min=1)
SECONDS = click.FloatRange(min=0, min_open=True)

Command = TypeVar("Command", bound=Callable[..., Any])
Splits = dict[str, float] | dict[str, list[str]]
"""What `--split` gives: each split's fraction, or the names of the groups in it."""

_FRACTION = re.compile(r"0?\.\d+|1\.0*")

_log = logging.getLogger("shardkit")


def _is_quiet() -> bool:
    return _log.level == logging.ERROR


def _log_level_option(*flags: str, level: int, help: str) -> Callable[[Command], Command]:
    def set_level(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
        if is_given:
            _log.setLevel(level)

    return click.option(
        *flags, is_flag=True, expose_value=False, is_eager=True, callback=set_level, help=help
    )


def verbosity_options(command: Command) -> Command:
    """Give a command `--quiet` and `--verbose`, which set the level of shardkit's log."""
    quiet = _log_level_option(
        "-q", "--quiet", level=logging.ERROR, help="Print only errors, and what --json asks for."
    )
    verbose = _log_level_option(
        "-v", "--verbose", level=logging.INFO, help="Log each step, and show where an error arose."
    )
    return verbose(quiet(command))


def output_options(command: Command) -> Command:
    """Give a command `--json`, which it takes as `as_json`, and the verbosity options."""
    as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    return as_json(verbosity_options(command))


def _progress(context: click.Context, parameter: click.Parameter, show: bool | None) -> bool | None:
    """`--quiet` hides the bar, unless `--progress` asks for it."""
    return False if show is None and _is_quiet() else show


scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster: tcp://HOST:8786, or its file."
)
indexes_option = click.option(
    "--indexes", metavar="FOLDER", help="Look for other tools' indexes in this folder."
)
workers_option = click.option(
    "--workers", type=COUNT, help="Run this many worker processes.  [default: all usable cores]"
)
progress_option = click.option(
    "--progress/--no-progress",
    default=None,
    callback=_progress,
    help="Show a bar.  [default: on a terminal]",
)


class CommaList(click.ParamType):  # type: ignore[type-arg]
    """A value such as `1,2,3`."""

    name = "a,b,..."

    def __init__(self, item: Callable[[str], Any] = str) -> None:
        self._item = item

    @override
    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[Any]:
        try:
            return [self._item(part.strip()) for part in value.split(",") if part.strip()]
        except ValueError:
            self.fail(f"{value!r} is not a list of numbers with commas between them", param, ctx)


def split_option(metavar: str, help: str) -> Callable[[Command], Command]:
    """`--split train=0.8,val=0.2` or `--split val=a,b`: fractions or lists of names, by split."""
    return click.option("--split", multiple=True, callback=_splits, metavar=metavar, help=help)


def comma_parts(values: Sequence[str]) -> list[str]:
    """The comma-separated parts of all the values of an option that may be repeated."""
    return [part.strip() for value in values for part in value.split(",")]


def _splits(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> Splits:
    splits: dict[str, list[str]] = {}
    latest = ""
    for part in comma_parts(values):
        name, equals, value = part.rpartition("=")
        if value and name and name not in splits:
            splits[name] = [value]
            latest = name
        elif value and not equals and latest:
            splits[latest].append(value)
        else:
            raise click.BadParameter(f"{part!r} is not a new NAME=VALUE, such as val=0.2")
    if all(len(each) == 1 and _FRACTION.fullmatch(each[0]) for each in splits.values()):
        return {name: float(fraction) for name, (fraction,) in splits.items()}
    return splits


class Result(Protocol):
    """What a command's function returns. `str()` gives it for people."""

    def to_json(self) -> dict[str, Any]:
        """The result as plain values, for `--json`."""


def finish(result: Result, as_json: bool, faults: Sequence[str] = ()) -> None:
    """Print faults to stderr and the result to stdout; exit with 1 if there were faults."""
    for fault in faults:
        click.echo(f"Error: {printable(fault)}", err=True)
    if as_json:
        click.echo(printable(json.dumps(result.to_json(), indent=1)))
    elif not _is_quiet():
        click.echo(printable(str(result)))
    if faults:
        raise SystemExit(1)
