"""`shardkit convert coco`."""

from typing import TYPE_CHECKING, Any

import click

from shardkit import sources
from shardkit.cli.convert.command import source_command
from shardkit.cli.convert.image_options import check_encoding, image_options

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.source import Source

_clip_option = click.option(
    "--clip-boxes", is_flag=True, help="Cut boxes that reach outside their image."
)


@source_command
@click.option(
    "--images",
    metavar="FOLDER",
    multiple=True,
    help="Look for the images in this folder.  [default: near the annotations]",
)
@click.option("--contiguous", is_flag=True, help="Number the categories from 0, not by their ids.")
@_clip_option
@click.option("--masks", is_flag=True, help="Keep each object's segmentation as a mask.")
@click.option("--keypoints", is_flag=True, help="Keep each object's keypoints.")
@image_options
def coco(format: str, **options: Any) -> "Source":
    """COCO annotation files with their images: boxes and labels for detection.

    Several annotation files give splits.

    \b
    Examples:
      shardkit convert coco coco/ --format tfrecord -o records/
      shardkit convert coco instances_val2017.json --images val2017/ --max-side 640 -o shards/
      shardkit convert coco coco/ --masks --keypoints -o people/
    """
    check_encoding(format, options)
    return sources.Coco(**options)
