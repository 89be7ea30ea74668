"""`shardkit convert geotiff`."""

from typing import Any

import click

from shardkit import sources
from shardkit.cli.convert.command import COUNT, source_command
from shardkit.cli.shared import CommaList


@source_command
@click.option("--tile", type=COUNT, help="Side of a tile in pixels.  [default: whole scenes]")
@click.option("--stride", type=COUNT, help="Pixels between tiles.  [default: the tile]")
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
