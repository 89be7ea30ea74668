"""`shardkit convert geotiff`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from shardkit import sources
from shardkit.cli.convert.command import source_command
from shardkit.cli.shared import COUNT, CommaList, Splits, split_option

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.source import Source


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
@click.option("--bands", metavar="1,2,nir", help="Numbers from 1, or names.  [default: all]")
@click.option("--stack/--no-stack", default=None, help="Each band is a file.  [default: by names]")
@click.option("--nodata", type=float, help="A missing value that the files do not declare.")
@click.option("--fill", type=float, help="What missing pixels become.")
@click.option("--mask", is_flag=True, help="Store which pixels are valid.")
@click.option(
    "--missing-in",
    type=click.Choice(["any", "all"]),
    default="any",
    show_default=True,
    help="The bands in which a pixel must be missing to be invalid.",
)
@click.option(
    "--min-valid",
    type=click.FloatRange(0, 1),
    default=0.0,
    metavar="FRACTION",
    help="Leave out emptier tiles.",
)
@click.option("--apply-scale", is_flag=True, help="Apply the files' own scale and offset.")
@click.option("--clip", metavar="[BANDS=]LOW:HIGH,...", help="Limit the values.")
@click.option("--scale", metavar="[BANDS=]LOW:HIGH,...", help="Map the values onto [0, 1].")
@click.option("--dtype", help="Of the image; values that it cannot hold are an error.")
@click.option("--labels", metavar="PATH", multiple=True, help="Rasters paired by name, or one.")
@click.option("--label-suffix", metavar="_label", help="Inputs named like this are the labels.")
@click.option("--label-band", metavar="BAND", help="Of --labels, or else of the scene itself.")
@click.option("--class-map", metavar="1=0,9=ignore", help="Codes to classes; others are an error.")
@click.option("--classes", type=CommaList(), help="Names of the classes.")
@click.option("--ignore", type=int, default=-1, show_default=True, help="The label of no class.")
@click.option("--label-dtype", help="[default: the smallest integer type]")
@split_option("NAME=0.8|NAME=GROUP,...", "Splits by fraction, or by names; * takes the rest.")
@click.option(
    "--split-by", metavar="scene|folder|block|REGEX", help="What stays together.  [default: scene]"
)
@click.option("--block-size", type=COUNT, help="Side of a block in pixels.  [default: 8 strides]")
def geotiff(
    split: Splits, split_by: str | None, block_size: int | None, seed: int, **options: Any
) -> "Source | Mapping[str, Source]":
    """GeoTIFF scenes, whole or cut into tiles that keep their georeferencing.

    \b
    Examples:
      shardkit convert geotiff scenes/ --tile 256 -o tiles/
      shardkit convert geotiff scenes/ --labels masks/ --class-map 1=0,2=1,9=ignore \\
          --tile 512 --min-valid 0.5 --split train=0.8,val=0.2 -o tiles/
      shardkit convert geotiff 'shards/{kenya,ghana}-*.tar' --bands 1..6 --scale 0:10000 \\
          --fill 0 --label-band 10 --tile 250 --split 'train=*,val=ghana' \\
          --split-by '^([a-z]+)-' -o tiles/
    """
    if not split and (split_by or block_size):
        raise click.UsageError("--split-by and --block-size need --split")
    source = sources.GeoTiffs(**options)
    if not split:
        return source
    return source.split(split, split_by or "scene", block_size=block_size, seed=seed)
