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
    help="Time this loader: shardkit, shardkit-fast, shardkit-processes, shardkit-torch, "
    "shardkit-dali, dali, ffcv, tensorflow, webdataset or raw-read. Repeat it for several.  "
    "[default: all]",
)
@click.option(
    "--batch-size",
    type=COUNT,
    help="Load batches of this size.  [default: 128, or fewer for large samples]",
)
@click.option(
    "--threads",
    type=CommaList(int),
    help="Give each loader this many threads, or try several counts.  [default: all cores]",
)
@click.option("--seconds", type=SECONDS, help="Time each run for this long.  [default: 3]")
@click.option("--runs", type=COUNT, help="Run each loader this often.  [default: 3]")
@click.option("--all-formats", is_flag=True, help="Try the same samples in all three formats.")
@click.option(
    "--full/--quick", default=False, help="Choose the size of the suite.  [default: quick]"
)
@click.option("--photos", metavar="FOLDER", help="Cut the suite's images from these photographs.")
@click.option(
    "--scratch", metavar="FOLDER", help="Put temporary data here. The full suite takes 10 GB."
)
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
