"""`shardkit convert`, with a module for each source."""

from shardkit.cli.convert import era5, geotiff, images  # noqa: F401 (each adds its subcommand)
from shardkit.cli.convert.command import convert

__all__ = ["convert"]
