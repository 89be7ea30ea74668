"""`shardkit convert`, and the options that all its subcommands share."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import click

import shardkit
from shardkit.base.errors import DataError
from shardkit.cli.convert.config import load_config
from shardkit.cli.convert.guessing import likely_command
from shardkit.cli.headings import HeadedCommand, ListingGroup, heading
from shardkit.cli.shared import (
    COUNT,
    finish,
    output_options,
    progress_option,
    scheduler_option,
    workers_option,
)

_ALSO_TAKES = {"coco": "images", "yolo": "images", "voc": "images", "geotiff": "shards"}


def _part(
    context: click.Context, parameter: click.Parameter, value: str | None
) -> tuple[int, int] | None:
    if value is None:
        return None
    numbers = re.fullmatch(r"(\d+)\s*[/,]\s*(\d+)", value.strip())  # A TOML list has a comma.
    if not numbers:
        raise click.BadParameter("write it like 3/16, for the fourth of 16 parts")
    return int(numbers[1]), int(numbers[2])


_OUTPUT_OPTIONS = (
    click.argument("inputs", nargs=-1, required=True, metavar="INPUT..."),
    click.option(
        "-o",
        "--output",
        required=True,
        metavar="FOLDER",
        help="Write to this new or empty folder, or URL.",
    ),
    click.option(
        "--format",
        type=click.Choice(["tar", "tfrecord", "beton"]),
        help="Write shards for WebDataset, TensorFlow or FFCV.  [default: tar]",
    ),
    click.option(
        "--shard-size", metavar="SIZE", help="Make shards of about this size.  [default: 256MB]"
    ),
    click.option("--shard-samples", type=COUNT, help="Put at most this many samples in a shard."),
    workers_option,
    scheduler_option,
    click.option(
        "--seed",
        type=click.IntRange(min=0),
        default=0,
        show_default=True,
        help="Seed the shuffle and the splits.",
    ),
    click.option(
        "--shuffle/--no-shuffle",
        default=None,
        help="Shuffle the samples as they are written.  [default: images and tiles]",
    ),
    click.option(
        "--compression",
        type=click.Choice(["blosc", "zstd"]),
        help="Compress arrays losslessly. Other tools' readers then see bytes.",
    ),
    click.option(
        "--on-error",
        type=click.Choice(["fail", "skip"]),
        default="fail",
        show_default=True,
        help="Stop at a bad sample, or list it in the manifest and go on.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace the dataset in the output folder."),
    click.option(
        "--append",
        is_flag=True,
        help="Add the samples that the dataset in the output folder lacks, in its format.",
    ),
    click.option(
        "--replace",
        is_flag=True,
        help="With --append, replace the stored samples whose content has changed.",
    ),
    click.option("--fresh", is_flag=True, help="Keep no shard of an earlier run."),
    click.option(
        "--part",
        metavar="I/N",
        callback=_part,
        help="Write only this share of the shards, from 0. The same command without it commits.",
    ),
    click.option(
        "--dry-run", is_flag=True, help="Show the fields, counts and size; write nothing."
    ),
    click.option(
        "--config",
        metavar="FILE.toml",
        is_eager=True,
        expose_value=False,
        callback=load_config,
        help="Read options from this file, under the same names.",
    ),
    progress_option,
    output_options,
)


class _Sources(ListingGroup):
    def resolve_command(self, context: click.Context, arguments: list[str]) -> Any:
        if arguments[0] not in self.commands and not context.resilient_parsing:
            likely = likely_command(arguments[:1]) or f"{{{','.join(sorted(self.commands))}}}"
            context.fail(f"say first what the input is: shardkit convert {likely} INPUT -o FOLDER")
        return super().resolve_command(context, arguments)


@click.group(cls=_Sources)
def convert() -> None:
    """Convert images, GeoTIFFs, ERA5, arrays or other shards into shards.

    Inputs are files, folders, URLs, globs or brace patterns. After any failure, the same command
    goes on from the finished shards.

    \b
    Examples:
      shardkit convert images photos/train -o shards/
      shardkit convert geotiff scenes/ --tile 256 -o tiles/ --format beton
      shardkit convert era5 'era5_{2010..2019}.zarr' -o weather/
    """


def source_command(make_source: Callable[..., Any]) -> click.Command:
    """Make a subcommand of a function that builds a source from the inputs and its own options."""

    @functools.wraps(make_source)
    def run(as_json: bool, **given: Any) -> None:
        # The commands' --fields and --schema are their sources', and not those of `convert`.
        own = inspect.signature(shardkit.convert).parameters.keys() - {"fields", "schema"}
        shared = inspect.signature(make_source).parameters  # Such as the seed, if it asks.
        try:
            source = make_source(**{n: v for n, v in given.items() if n not in own or n in shared})
            result = shardkit.convert(source, **{n: v for n, v in given.items() if n in own})
        except DataError as error:
            command, likely = make_source.__name__, likely_command(given["inputs"])
            if likely in (None, command, _ALSO_TAKES.get(command)):
                raise
            raise DataError(
                f"{error}\nThese files look like input for `shardkit convert {likely}`."
            ) from None
        finish(result, as_json)

    heading("Options")(run)  # For those of its own that have none.
    for option in reversed(_OUTPUT_OPTIONS):
        option(run)
    heading("Output", is_last=True)(run)
    return convert.command(cls=HeadedCommand)(run)
