"""`shardkit convert`, with a module for each source that adds its subcommand."""

from shardkit.cli.convert import arrays, detection, era5, geotiff, images, parquet, shards  # noqa: F401
from shardkit.cli.convert.command import convert

__all__ = ["convert"]
