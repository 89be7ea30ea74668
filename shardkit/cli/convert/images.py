"""`shardkit convert images`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from shardkit import sources
from shardkit.cli.convert.command import source_command
from shardkit.cli.convert.image_options import check_encoding, image_options
from shardkit.cli.shared import COUNT, split_option

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.source import Source


@source_command
@click.option("--labels", metavar="FILE", help="A list of paths and labels, CSV or JSON Lines.")
@click.option("--label-column", metavar="NAME", help="Its column with the labels.")
@click.option("--class-depth", type=COUNT, default=1, help="Levels of folders in a class's name.")
@click.option("--first-label", type=click.IntRange(min=0), default=0, help="Such as 1.")
@click.option(
    "--split-folders/--no-split-folders",
    default=None,
    help="The first-level folders are splits.  [default: by names]",
)
@split_option("train=0.8,val=0.2", "Splits that are alike in their classes.")
@click.option("--masks", metavar="PATH", multiple=True, help="Masks, paired by name.")
@click.option("--mask-suffix", metavar="_mask", help="Files named like this are the masks.")
@click.option("--mask-dtype", help="[default: that of the files]")
@image_options
def images(
    split: dict[str, Any], seed: int, format: str, **options: Any
) -> "Source | Mapping[str, Source]":
    """Folders of images, labelled by their subfolders, by a list, or by masks.

    JPEGs are stored untouched, unless they must be turned, shrunk or made RGB.

    \b
    Examples:
      shardkit convert images photos/ -o shards/
      shardkit convert images photos/ --labels labels.csv --split train=0.9,val=0.1 -o shards/
      shardkit convert images photos/ --max-side 512 --format beton -o betons/
      shardkit convert images images/ --masks masks/ -o shards/
    """
    check_encoding(format, options)
    source = sources.ImageFolder(**options)
    return source.split(split, seed=seed) if split else source
