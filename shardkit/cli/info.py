"""`shardkit info`."""

from typing import Any

import click

import shardkit
from shardkit.cli.shared import finish, output_options


@click.command()
@click.argument("path", nargs=-1, required=True)
@click.option("--preview", metavar="OUT.png", help="Draw a contact sheet of some samples.")
@click.option(
    "--footprints", metavar="OUT.geojson", help="Write each map tile's outline, for a GIS."
)
@output_options
def info(as_json: bool, **options: Any) -> None:
    """Show what a dataset, or another tool's shards, hold.

    \b
    Examples:
      shardkit info shards/
      shardkit info tiles/ --preview tiles.png --footprints tiles.geojson
      shardkit info 's3://bucket/train-{0000..0127}.tar' --json
    """
    finish(shardkit.info(**options), as_json)
