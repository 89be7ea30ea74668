"""`shardkit verify`."""

from typing import Any

import click

import shardkit
from shardkit.cli.shared import finish, json_option, progress_option, workers_option


@click.command()
@click.argument("datasets", nargs=-1, required=True, metavar="PATH...")
@workers_option
@progress_option
@json_option
def verify(as_json: bool, **options: Any) -> None:
    """Check datasets against their manifests.

    Every shard must be present, with the right size, checksum and count, and an index that agrees
    with it.

    \b
    Examples:
      shardkit verify shards/
      shardkit verify shards/shard-000003.tar --json
    """
    result = shardkit.verify(**options)
    finish(result, as_json, [finding.message for finding in result.findings])
