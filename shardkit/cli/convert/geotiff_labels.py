"""The options of `shardkit convert geotiff` that are about labels."""

from collections.abc import Callable
from typing import Any

import click

from shardkit.cli.convert.classes import class_list
from shardkit.cli.headings import heading
from shardkit.cli.shared import Command

_FRACTION = click.FloatRange(0, 1)


def _label(context: click.Context, parameter: click.Parameter, given: str | None) -> object:
    """A whole number, any other number, or for the background "ignore"."""
    if given is None or (given == "ignore" and parameter.name == "background"):
        return given
    try:
        number = float(given)
    except ValueError:
        raise click.BadParameter(f"{given!r} is not a number") from None
    return int(given) if given.lstrip("+-").isdecimal() else number


def _classes(context: click.Context, parameter: click.Parameter, given: str | None) -> object:
    """As for images, but a single word that is no path is the name of the only class."""
    from shardkit.storage import paths

    found = class_list(context, parameter, given)
    is_name = isinstance(found, str) and not {"/", "."} & set(found)
    return [found] if is_name and not paths.locate(str(found)).exists() else found


_OPTIONS: list[Callable[[Any], Any]] = [
    heading("Labels"),
    click.option(
        "--labels",
        metavar="PATH",
        multiple=True,
        help="Take the labels from these rasters, vector files or tables.",
    ),
    click.option(
        "--label-suffix", metavar="_label", help="Take the inputs whose names end so as the labels."
    ),
    click.option(
        "--label-band",
        metavar="BAND",
        help="Take the labels from this band of --labels, or else of the scene.",
    ),
    click.option(
        "--class-map",
        metavar="1=0,9=ignore",
        help="Turn codes, names or colours such as #0000ff into classes. Any other is an error.",
    ),
    click.option(
        "--classes",
        metavar="A,B|FILE|DATASET",
        callback=_classes,
        help="Name the classes, in the order of their numbers.",
    ),
    click.option(
        "--ignore",
        metavar="NUMBER|nan",
        default="-1",
        callback=_label,
        show_default=True,
        help="Give this label to pixels with no class or target.",
    ),
    click.option(
        "--label-dtype", help="Store labels in this type.  [default: the smallest integer type]"
    ),
    click.option(
        "--background",
        metavar="NUMBER|ignore",
        callback=_label,
        help="Give this label to pixels under no feature, and do not count it as labelled.  "
        "[default: 0 for vectors]",
    ),
    click.option(
        "--min-labelled",
        type=_FRACTION,
        default=0.0,
        metavar="FRACTION",
        help="Leave out tiles with a smaller share of labelled pixels.",
    ),
    click.option(
        "--keep-empty",
        type=_FRACTION,
        metavar="FRACTION",
        help="Keep this share of the tiles under --min-labelled, or of those with no label at all.",
    ),
    heading("Labels from vectors"),
    click.option(
        "--label-property",
        metavar="NAME",
        help="Burn in the features by this property.  [default: all are 1]",
    ),
    click.option(
        "--label-layer", metavar="NAME", help="Take the features from this layer of a GeoPackage."
    ),
    click.option(
        "--all-touched", is_flag=True, help="Burn in every pixel that a feature touches at all."
    ),
    heading("Labels from tables"),
    click.option(
        "--label-column", metavar="NAME|NUMBER", help="Take the scenes' labels from this column."
    ),
    click.option(
        "--path-column", metavar="NAME|NUMBER", help="Take the scenes' names from this column."
    ),
    click.option("--columns", metavar="A,B", help="Keep these columns as fields."),
    click.option(
        "--multi-label/--no-multi-label",
        default=None,
        help="Say whether a scene may have several classes.  [default: lists are refused]",
    ),
]


def label_options(command: Command) -> Command:
    """Give a command all these options."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
