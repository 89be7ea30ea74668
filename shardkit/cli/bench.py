"""`shardkit bench`."""

from typing import Any

import click

import shardkit
from shardkit.cli.shared import finish, output_options, progress_option

_COUNT = click.IntRange(min=1)


@click.command()
@click.argument("path")
@click.option(
    "--loader",
    "loaders",
    multiple=True,
    metavar="NAME",
    help="shardkit, shardkit-fast, shardkit-torch, shardkit-dali, dali, ffcv, tensorflow or "
    "webdataset; may be repeated.  [default: all]",
)
@click.option("--batch-size", type=_COUNT, help="[default: 128, or fewer for large samples]")
@click.option("--threads", type=_COUNT, help="For each loader.  [default: all usable cores]")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, min_open=True),
    default=5.0,
    show_default=True,
    help="How long each loader is timed.",
)
@progress_option
@output_options
def bench(as_json: bool, **options: Any) -> None:
    """Time each installed loader on a dataset.

    Each runs in its own process and does the same work: shuffle, read and decode, with a random
    resized crop to 224 for images of mixed or larger size.

    \b
    Examples:
      shardkit bench shards/
      shardkit bench shards/ --loader shardkit --loader ffcv --threads 8
    """
    result = shardkit.bench(**options)
    finish(result, as_json, result.errors)
