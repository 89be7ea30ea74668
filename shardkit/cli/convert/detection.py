"""`shardkit convert coco`, `yolo` and `voc`."""

import functools
from typing import TYPE_CHECKING, Any

import click

from shardkit import sources
from shardkit.cli.convert.classes import class_list
from shardkit.cli.convert.command import source_command
from shardkit.cli.convert.image_options import check_encoding, image_options
from shardkit.cli.shared import CommaList

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.source import Source

_clip_option = click.option(
    "--clip-boxes", is_flag=True, help="Cut boxes that reach outside their image."
)
_classes_option = click.option(
    "--classes",
    metavar="FILE|DATASET",
    callback=class_list,
    help="Take the classes in the order of a file or a dataset, or as listed: cat,dog.",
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


@source_command
@_classes_option
@_clip_option
@functools.partial(image_options, annotated_on="upright")
def yolo(format: str, **options: Any) -> "Source":
    """A YOLO dataset, given its folder or its data.yaml: boxes and labels for detection.

    Images with no label file are backgrounds, and a polygon gives the box around it.

    \b
    Examples:
      shardkit convert yolo dataset/ -o shards/
      shardkit convert yolo dataset/data.yaml --max-side 640 -o shards/
    """
    check_encoding(format, options)
    return sources.Yolo(**options)


@source_command
@_classes_option
@click.option(
    "--image-sets",
    type=CommaList(),
    help="Take these lists in ImageSets/Main as the splits.  [default: train, val and test]",
)
@click.option(
    "--first-pixel",
    type=click.IntRange(0, 1),
    default=1,
    show_default=True,
    help="Take the corners to count pixels from this number.",
)
@click.option(
    "--wrong-size",
    type=click.Choice(["fail", "scale", "ignore"]),
    default="fail",
    show_default=True,
    help="Stop, scale the boxes or ignore the size, where that is not the image's.",
)
@_clip_option
@image_options
def voc(format: str, **options: Any) -> "Source":
    """A Pascal VOC dataset, with an XML file for each image: boxes and labels for detection.

    \b
    Examples:
      shardkit convert voc VOCdevkit/VOC2012 -o shards/
      shardkit convert voc VOCdevkit/ --image-sets trainval,test -o shards/
    """
    check_encoding(format, options)
    return sources.Voc(**options)
