"""`shardkit convert`, and the options that all its subcommands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import click

import shardkit
from shardkit.cli.shared import finish, json_option, progress_option, workers_option

COUNT = click.IntRange(min=1)
_OUTPUT_OPTIONS = (
    click.argument("inputs", nargs=-1, required=True, metavar="INPUT..."),
    click.option("-o", "--output", required=True, metavar="FOLDER", help="A new or empty folder."),
    click.option(
        "--format",
        type=click.Choice(["tar", "tfrecord", "beton"]),
        default="tar",
        show_default=True,
    ),
    click.option("--shard-size", metavar="SIZE", help="Rough size of a shard.  [default: 256MB]"),
    click.option("--shard-samples", type=COUNT, help="The most samples in a shard, instead."),
    workers_option,
    click.option(
        "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="For the shuffle."
    ),
    click.option(
        "--shuffle/--no-shuffle",
        default=None,
        help="Shuffle the samples as they are written.  [default: images and tiles]",
    ),
    click.option(
        "--compression",
        type=click.Choice(["blosc", "zstd"]),
        help="Compress arrays losslessly. Other tools' readers then see bytes.",
    ),
    click.option(
        "--on-error",
        type=click.Choice(["fail", "skip"]),
        default="fail",
        show_default=True,
        help="Stop at a bad sample, or list it in the manifest and go on.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace the dataset in the output folder."),
    progress_option,
    json_option,
)


@click.group()
def convert() -> None:
    """Convert images, GeoTIFFs or ERA5 into shards.

    Inputs are files, folders, globs or brace patterns.

    \b
    Examples:
      shardkit convert images photos/train -o shards/
      shardkit convert geotiff scenes/ --tile 256 -o tiles/ --format beton
      shardkit convert era5 'era5_{2010..2019}.zarr' -o weather/
    """


def source_command(make_source: Callable[..., Any]) -> click.Command:
    """Make a subcommand of a function that builds a source from the inputs and its own options."""

    @functools.wraps(make_source)
    def run(as_json: bool, **given: Any) -> None:
        own = inspect.signature(shardkit.convert).parameters
        shared = inspect.signature(make_source).parameters  # Such as the seed, if it asks.
        source = make_source(**{n: v for n, v in given.items() if n not in own or n in shared})
        options = {name: value for name, value in given.items() if name in own}
        finish(shardkit.convert(source, **options), as_json)

    for option in reversed(_OUTPUT_OPTIONS):
        option(run)
    return convert.command()(run)
