"""`shardkit convert images`."""

from typing import Any

from shardkit import sources
from shardkit.cli.convert.command import source_command


@source_command
def images(**options: Any) -> Any:
    """Folders of images, with a subfolder for each class.

    JPEGs are stored untouched.

    \b
    Examples:
      shardkit convert images photos/train -o shards/
      shardkit convert images photos/train -o betons/ --format beton --shard-size 1GB
    """
    return sources.ImageFolder(**options)
