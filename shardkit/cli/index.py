"""`shardkit index`."""

from typing import Any

import click

import shardkit
from shardkit.cli.shared import finish, output_options, progress_option, workers_option


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("-o", "--output", help="Write the index to this file, or several to this folder/.")
@workers_option
@progress_option
@output_options
def index(as_json: bool, **options: Any) -> None:
    """Write DALI's FILE.idx for tar, TFRecord and RecordIO files.

    Replaces wds2idx and tfrecord2idx. A cut, compressed or foreign file is an error and gets no
    index.

    \b
    Examples:
      shardkit index 'data/train-{0000..0127}.tar'
      shardkit index train.tfrecord -o train.idx
      shardkit index /readonly/imagenet/ -o indexes/
    """
    report = shardkit.index(strict=False, **options)
    finish(report, as_json, report.errors)
