"""The options that all the subcommands for images share."""

from typing import Any

import click

from shardkit.cli.shared import COUNT, Command

_IMAGE_OPTIONS = (
    click.option(
        "--max-side", type=COUNT, help="Shrink images whose longer side is more than this."
    ),
    click.option(
        "--encoding",
        type=click.Choice(["auto", "jpeg", "lossless", "raw"]),
        default="auto",
        show_default=True,
        help="Store images that must change in this way; jpeg and raw apply to all images.",
    ),
    click.option(
        "--quality",
        type=click.IntRange(1, 100),
        default=95,
        show_default=True,
        help="Encode new JPEGs with this quality.",
    ),
    click.option(
        "--restart-markers/--no-restart-markers",
        default=None,
        help="Encode JPEGs again so that crops load faster.  [default: new JPEGs]",
    ),
    click.option("--decode-all", is_flag=True, help="Check every image by decoding it."),
)


def image_options(command: Command, annotated_on: str = "file") -> Command:
    """Give a command the options that decide how image files are stored."""
    click.option(
        "--annotated-on",
        type=click.Choice(["file", "upright"]),
        default=annotated_on,
        show_default=True,
        help="Masks and boxes lie on these pixels, where their size does not tell for an "
        "image that is rotated by EXIF.",
    )(command)
    for option in reversed(_IMAGE_OPTIONS):
        option(command)
    return command


def check_encoding(format: str, options: dict[str, Any]) -> None:
    """Raise if the format cannot hold images in the encoding that was asked for."""
    if options["encoding"] == "raw" and format != "beton":
        raise click.UsageError("only betons hold raw pixels; add --format beton")
