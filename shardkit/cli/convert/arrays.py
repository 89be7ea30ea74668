"""`shardkit convert arrays`."""

from typing import TYPE_CHECKING, Any

import click

from shardkit import sources
from shardkit.cli.convert.command import source_command
from shardkit.cli.shared import CommaList

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.source import Source


@source_command
@click.option("--fields", type=CommaList(), help="Take only these arrays.  [default: all]")
@click.option(
    "--pair-by",
    type=click.Choice(["folder", "suffix", "prefix", "name", "none"]),
    help="Say what names a file's field: images/a.npy, a_image.npy, image_a.npy or a/image.npy.  "
    "[default: by the layout]",
)
@click.option(
    "--samples",
    type=click.Choice(["files", "rows"]),
    help="Make a sample of each file, or of each row.  [default: files in a folder]",
)
def arrays(**options: Any) -> "Source":
    """NumPy files paired by name, or the rows of Zarr, HDF5 or NumPy arrays.

    \b
    Examples:
      shardkit convert arrays volumes/ --format tfrecord -o records/
      shardkit convert arrays reads.h5 --fields sequence,signal,target -o shards/
      shardkit convert arrays x.npy y.npy -o shards/
    """
    return sources.Arrays(**options)
