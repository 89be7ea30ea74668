"""`shardkit convert`, with a subcommand for each source."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import click

import shardkit
from shardkit import sources
from shardkit.cli.shared import CommaList, finish, json_option, progress_option, workers_option

_COUNT = click.IntRange(min=1)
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
    click.option("--shard-samples", type=_COUNT, help="The most samples in a shard, instead."),
    workers_option,
    click.option(
        "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="For the shuffle."
    ),
    click.option(
        "--shuffle/--no-shuffle",
        default=None,
        help="Shuffle the samples as they are written.  [default: images only]",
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


def _source_command(make_source: Callable[..., Any]) -> click.Command:
    """Make a subcommand of a function that builds a source from the inputs and its own options."""

    @functools.wraps(make_source)
    def run(as_json: bool, **given: Any) -> None:
        own = inspect.signature(shardkit.convert).parameters
        source = make_source(**{name: value for name, value in given.items() if name not in own})
        options = {name: value for name, value in given.items() if name in own}
        finish(shardkit.convert(source, **options), as_json)

    for option in reversed(_OUTPUT_OPTIONS):
        option(run)
    return convert.command()(run)


@_source_command
def images(**options: Any) -> Any:
    """Folders of images, with a subfolder for each class.

    JPEGs are stored untouched.

    \b
    Examples:
      shardkit convert images photos/train -o shards/
      shardkit convert images photos/train -o betons/ --format beton --shard-size 1GB
    """
    return sources.ImageFolder(**options)


@_source_command
@click.option("--tile", type=_COUNT, help="Side of a tile in pixels.  [default: whole scenes]")
@click.option("--stride", type=_COUNT, help="Pixels between tiles.  [default: the tile]")
@click.option(
    "--edge",
    type=click.Choice(["drop", "pad", "shift"]),
    default="drop",
    show_default=True,
    help="What to do with tiles that cross a scene's edge.",
)
@click.option("--bands", type=CommaList(int), help="Band numbers, from 1.  [default: all]")
def geotiff(**options: Any) -> Any:
    """GeoTIFF scenes, whole or cut into tiles that keep their georeferencing.

    \b
    Examples:
      shardkit convert geotiff scenes/ --tile 256 -o tiles/
      shardkit convert geotiff '*.tif' --tile 512 --stride 256 --bands 4,3,2 -o tiles/
    """
    return sources.GeoTiffs(**options)


@_source_command
@click.option("--vars", type=CommaList(), help="Variables, such as t2m,z.  [default: all]")
@click.option("--levels", type=CommaList(float), help="Levels, such as 500,850.  [default: all]")
@click.option("--start", metavar="DATE", help="The first time, in UTC.")
@click.option("--end", metavar="DATE", help="The last time; a date includes its whole day.")
def era5(**options: Any) -> Any:
    """ERA5 in NetCDF or Zarr, one sample for each time step.

    \b
    Examples:
      shardkit convert era5 downloads/ -o weather/
      shardkit convert era5 era5.zarr --vars t2m,z --levels 500 --end 2019-12-31 -o weather/
    """
    return sources.ERA5(**options)
