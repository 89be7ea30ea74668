"""`shardkit convert images`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from shardkit import sources
from shardkit.cli.convert.classes import class_list
from shardkit.cli.convert.command import source_command
from shardkit.cli.convert.image_options import check_encoding, image_options
from shardkit.cli.shared import COUNT, CommaList, split_option

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.source import Source


@source_command
@click.option(
    "--pattern",
    metavar="PATTERN",
    multiple=True,
    help="State the layout, as in '{split}/{label}/*.jpg'. The first that matches counts.",
)
@click.option(
    "--labels",
    metavar="FILE",
    multiple=True,
    help="Read labels from a list, CSV or JSON Lines. Several, as train and val, are splits.",
)
@click.option("--label-column", metavar="NAME", help="Take the labels from this column.")
@click.option("--path-column", metavar="NAME", help="Take the images' names from this column.")
@click.option(
    "--row-order",
    type=click.Choice(["text", "numeric"]),
    help="Say how the files are sorted, for a list that holds labels and no names.",
)
@click.option(
    "--columns",
    type=CommaList(),
    help="Keep these columns of the labels, or of metadata.jsonl, as fields. '*' keeps all.",
)
@click.option(
    "--multi-label/--no-multi-label",
    default=None,
    help="Say whether an image may have several classes.  [default: lists are refused]",
)
@click.option(
    "--sidecars",
    type=CommaList(),
    metavar="txt,json",
    help="Keep the files with an image's name and these suffixes as fields.",
)
@click.option(
    "--classes",
    metavar="FILE|DATASET",
    callback=class_list,
    help="Number the classes as a file or a dataset does, or as listed: cat,dog or 0..9.",
)
@click.option(
    "--class-depth",
    type=COUNT,
    default=1,
    help="Make a class's name of this many levels of folders.",
)
@click.option(
    "--first-label", type=click.IntRange(min=0), default=0, help="Give the first class this number."
)
@click.option(
    "--split-folders/--no-split-folders",
    default=None,
    help="Say whether the first-level folders are splits.  [default: by names]",
)
@split_option("train=0.8,val=0.2", "Divide the images into splits that are alike in their classes.")
@click.option(
    "--masks", metavar="PATH", multiple=True, help="Pair the masks here with the images by name."
)
@click.option(
    "--mask-suffix", metavar="_mask", help="Take the files whose names end like this as the masks."
)
@click.option(
    "--mask-pattern", metavar="PATTERN", help="Take the files that match this as the masks."
)
@click.option("--mask-dtype", help="Store the masks as this type.  [default: that of the files]")
@image_options
def images(
    split: dict[str, Any], seed: int, format: str, **options: Any
) -> "Source | Mapping[str, Source]":
    """Folders of images, labelled by their subfolders, by a list, or by masks.

    JPEGs are stored untouched, unless they must be rotated, shrunk or made RGB.

    \b
    Examples:
      shardkit convert images photos/ -o shards/
      shardkit convert images photos/ --labels labels.csv --split train=0.9,val=0.1 -o shards/
      shardkit convert images photos/ --max-side 512 --format beton -o betons/
      shardkit convert images images/ --masks masks/ -o shards/
      shardkit convert images data/ --pattern '{label}/{split}/*.jpg' -o shards/
      shardkit convert images val/ --labels val.csv --classes shards/train -o val-shards/
      shardkit convert images photos/ --sidecars txt -o shards/
    """
    check_encoding(format, options)
    options["pattern"] = options["pattern"] or None  # An empty tuple would be recorded.
    source = sources.ImageFolder(**options)
    return source.split(split, seed=seed) if split else source
