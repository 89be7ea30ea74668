"""`shardkit convert parquet`."""

from typing import TYPE_CHECKING, Any

import click

from shardkit import sources
from shardkit.cli.convert.command import source_command
from shardkit.cli.convert.image_options import check_encoding, image_options
from shardkit.cli.shared import CommaList

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.source import Source


@source_command
@click.option(
    "--columns",
    type=CommaList(),
    help="Take only these columns. image=img renames one, and photo:image, :mask, :bytes or :text "
    "states what one holds.",
)
@click.option(
    "--key-column",
    metavar="COLUMN",
    help="Take each sample's key from this column.  [default: the file's name and the row]",
)
@click.option(
    "--ignore-splits", is_flag=True, help="Take all the files as one dataset, whatever their names."
)
@image_options
def parquet(format: str, **options: Any) -> "Source":
    """Parquet files: Hugging Face's image datasets, and plain tables.

    Each row is a sample. Class names and splits are kept, and JPEGs pass through untouched.

    \b
    Examples:
      shardkit convert parquet food101/ --shuffle -o shards/
      shardkit convert parquet cifar100/ --columns image=img,label=fine_label -o shards/
      shardkit convert parquet 's3://bucket/embeddings/*.parquet' --key-column id -o shards/
    """
    check_encoding(format, options)
    return sources.Parquet(**options)
