"""`shardkit convert images` and `shardkit convert coco`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from shardkit import sources
from shardkit.cli.convert.command import source_command
from shardkit.cli.shared import COUNT, Command, split_option

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.source import Source

_IMAGE_OPTIONS = (
    click.option("--max-side", type=COUNT, help="Shrink larger images."),
    click.option(
        "--encoding",
        type=click.Choice(["auto", "jpeg", "lossless", "raw"]),
        default="auto",
        show_default=True,
        help="Of images that must change; jpeg and raw apply to all.",
    ),
    click.option(
        "--quality",
        type=click.IntRange(1, 100),
        default=95,
        show_default=True,
        help="Of new JPEGs.",
    ),
    click.option(
        "--restart-markers/--no-restart-markers",
        default=None,
        help="Encode JPEGs again so that crops load faster.  [default: new JPEGs]",
    ),
    click.option("--decode-all", is_flag=True, help="Check every image by decoding it."),
    click.option(
        "--annotated-on",
        type=click.Choice(["file", "upright"]),
        default="file",
        show_default=True,
        help="Where masks and boxes lie, if an EXIF turn keeps the size.",
    ),
)


def _image_options(command: Command) -> Command:
    for option in reversed(_IMAGE_OPTIONS):
        option(command)
    return command


def _check_encoding(format: str, options: dict[str, Any]) -> None:
    if options["encoding"] == "raw" and format != "beton":
        raise click.UsageError("only betons hold raw pixels; add --format beton")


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
@_image_options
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
    _check_encoding(format, options)
    source = sources.ImageFolder(**options)
    return source.split(split, seed=seed) if split else source


@source_command
@click.option("--images", metavar="FOLDER", multiple=True, help="[default: near the annotations]")
@click.option("--contiguous", is_flag=True, help="Number the categories from 0, not by their ids.")
@click.option("--clip-boxes", is_flag=True, help="Cut boxes that reach outside their image.")
@_image_options
def coco(format: str, **options: Any) -> "Source":
    """COCO annotation files with their images: boxes and labels for detection.

    Several annotation files give splits.

    \b
    Examples:
      shardkit convert coco coco/ --format tfrecord -o records/
      shardkit convert coco instances_val2017.json --images val2017/ --max-side 640 -o shards/
    """
    _check_encoding(format, options)
    return sources.Coco(**options)
