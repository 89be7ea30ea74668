"""`shardkit convert coco`."""

from typing import TYPE_CHECKING, Any

import click

from shardkit import sources
from shardkit.cli.convert.command import source_command
from shardkit.cli.convert.image_options import check_encoding, image_options

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.source import Source


@source_command
@click.option("--images", metavar="FOLDER", multiple=True, help="[default: near the annotations]")
@click.option("--contiguous", is_flag=True, help="Number the categories from 0, not by their ids.")
@click.option("--clip-boxes", is_flag=True, help="Cut boxes that reach outside their image.")
@image_options
def coco(format: str, **options: Any) -> "Source":
    """COCO annotation files with their images: boxes and labels for detection.

    Several annotation files give splits.

    \b
    Examples:
      shardkit convert coco coco/ --format tfrecord -o records/
      shardkit convert coco instances_val2017.json --images val2017/ --max-side 640 -o shards/
    """
    check_encoding(format, options)
    return sources.Coco(**options)
