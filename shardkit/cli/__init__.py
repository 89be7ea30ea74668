"""The `shardkit` command. Each subcommand parses, calls one public function, and prints."""

import logging
import traceback
from typing import Any

import click
from typing_extensions import override

from shardkit.base.acceleration import describe_acceleration
from shardkit.base.errors import ShardkitError, UsageError
from shardkit.base.memory import explaining_memory
from shardkit.base.messages import one_line, printable
from shardkit.base.version import __version__
from shardkit.cli.bench import bench
from shardkit.cli.convert import convert
from shardkit.cli.headings import ListingGroup
from shardkit.cli.index import index
from shardkit.cli.info import info
from shardkit.cli.shared import verbosity_options
from shardkit.cli.verify import verify

_LESS_MEMORY = "give it fewer inputs at a time, or lower --workers if it has that option"


class _Commands(ListingGroup):
    """Turns expected errors into a message and an exit status."""

    @override
    def invoke(self, context: click.Context) -> Any:
        try:
            with explaining_memory("running the command", _LESS_MEMORY):
                return super().invoke(context)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone.
        except (ShardkitError, OSError) as error:
            if logging.getLogger("shardkit").isEnabledFor(logging.INFO):
                click.echo(printable(traceback.format_exc()), err=True)
            failure = click.ClickException(printable(str(error)))
            failure.exit_code = 2 if isinstance(error, UsageError) else 1  # type: ignore[misc]
            raise failure from error


class _Formatter(logging.Formatter):
    @override
    def format(self, record: logging.LogRecord) -> str:
        line = one_line(record.getMessage())
        return f"Warning: {line}" if record.levelno >= logging.WARNING else line


def _show_version(context: click.Context, option: click.Parameter, is_asked: bool) -> None:
    if is_asked and not context.resilient_parsing:
        click.echo(f"shardkit, version {__version__} ({describe_acceleration()})")
        context.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and whether the C kernel is in use.",
)
@verbosity_options
def main() -> None:
    """Turn images, GeoTIFFs and ERA5 into tar, TFRecord or beton shards for training.

    \b
    Examples:
      shardkit convert images photos/ -o shards/
      shardkit verify shards/
      shardkit info shards/ --preview sheet.png

    \b
    Exit status: 0 success, 1 bad data, 2 bad usage.
    Completion: eval "$(_SHARDKIT_COMPLETE=bash_source shardkit)", or zsh_source or fish_source.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])


for _command in (convert, index, verify, info, bench):
    main.add_command(_command)
