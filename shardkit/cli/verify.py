"""`shardkit verify`."""

from typing import Any

import click

import shardkit
from shardkit.cli import shared


@click.command()
@click.argument("datasets", nargs=-1, required=True, metavar="PATH...")
@click.option("--deep", is_flag=True, help="Decode every sample, and report ranges, NaN and inf.")
@click.option("--against-source", is_flag=True, help="Compare with the original inputs.")
@click.option(
    "--with",
    "with_readers",
    multiple=True,
    type=click.Choice(["webdataset", "tensorflow", "ffcv", "dali"]),
    help="Read with that library too, and compare. Repeat it for several.",
)
@click.option(
    "--timeout",
    type=shared.SECONDS,
    default=300,
    show_default=True,
    help="Allow that library this many seconds for each shard.",
)
@shared.indexes_option
@click.option("--strict", is_flag=True, help="Count warnings as faults.")
@click.option(
    "--bad-keys",
    metavar="FILE",
    help="Check as --deep does, and write the bad samples' keys to this file.",
)
@shared.workers_option
@shared.scheduler_option
@shared.progress_option
@shared.output_options
def verify(as_json: bool, **options: Any) -> None:
    """Find damage in datasets, or in other tools' shards.

    Checks presence, sizes, checksums, framing, CRCs, indexes, stray shards and repeated keys, and
    warns of what would trip DALI, FFCV or webdataset. Lists every fault with its remedy.

    \b
    Examples:
      shardkit verify shards/
      shardkit verify shards/ --deep --against-source --with dali
      shardkit verify shards/ --bad-keys bad.txt
      shardkit verify 'imagenet/train-*' --indexes imagenet/idx/
    """
    result = shardkit.verify(**options)
    shared.finish(result, as_json, [finding.message for finding in result.findings])
