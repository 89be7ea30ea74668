"""The options and the printing that all commands share."""

import json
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
