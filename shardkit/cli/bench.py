"""`shardkit bench`."""

from typing import Any

import click

import shardkit
from shardkit.cli.shared import COUNT, SECONDS, CommaList, finish, output_options, progress_option


@click.command()
@click.argument("path", required=False)
@click.option(
    "--loader",
    "loaders",
    multiple=True,
    metavar="NAME",
    help="shardkit, shardkit-fast, shardkit-processes, shardkit-torch, shardkit-dali, dali, ffcv, "
    "tensorflow, webdataset or raw-read; may be repeated.  [default: all]",
)
@click.option("--batch-size", type=COUNT, help="[default: 128, or fewer for large samples]")
@click.option(
    "--threads",
    type=CommaList(int),
    help="For each loader; several are tried in turn.  [default: all usable cores]",
)
@click.option("--seconds", type=SECONDS, help="How long each run is timed.  [default: 3]")
@click.option("--runs", type=COUNT, help="How often each is run.  [default: 3]")
@click.option("--all-formats", is_flag=True, help="Try the same samples in all three formats.")
@click.option("--full/--quick", default=False, help="The suite's size.  [default: quick]")
@click.option("--photos", metavar="FOLDER", help="Photographs to cut the suite's images from.")
@click.option("--scratch", metavar="FOLDER", help="For temporary data; the full suite takes 10 GB.")
@click.option("--chart", metavar="OUT.png", help="Draw the result.")
@progress_option
@output_options
def bench(as_json: bool, **options: Any) -> None:
    """Time each installed loader on a dataset, or with no PATH run the standard suite.

    Each runs in its own process and does the same work: shuffle, read and decode, with a random
    resized crop to 224 for images of mixed or larger size. The suite generates its inputs, and
    times writers and indexers too.

    \b
    Examples:
      shardkit bench shards/
      shardkit bench shards/ --all-formats --threads 4,8,16 --chart loaders.png
      shardkit bench --full --photos photos/ --scratch /dev/shm
    """
    result = shardkit.bench(**options)
    finish(result, as_json, result.errors)
