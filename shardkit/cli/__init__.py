"""The `shardkit` command. Each subcommand parses, calls one public function, and prints."""

import logging
from typing import Any

import click

from shardkit.cli.bench import bench
from shardkit.cli.convert import convert
from shardkit.cli.index import index
from shardkit.cli.verify import verify
from shardkit.errors import ShardkitError, UsageError
from shardkit.version import __version__


class _Commands(click.Group):
    """Turns expected errors into a message and an exit status."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone.
        except (ShardkitError, OSError) as error:
            failure = click.ClickException(str(error))
            failure.exit_code = 2 if isinstance(error, UsageError) else 1  # type: ignore[misc]
            raise failure from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="shardkit")
def main() -> None:
    """Turn images, GeoTIFFs and ERA5 into tar, TFRecord or beton shards for training.

    Exit status: 0 success, 1 bad data, 2 bad usage.
    """
    logging.basicConfig(format="Warning: %(message)s")


for _command in (convert, index, verify, bench):
    main.add_command(_command)
