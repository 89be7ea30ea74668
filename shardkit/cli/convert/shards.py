"""`shardkit convert shards`."""

from typing import Any

import click

import shardkit
from shardkit.cli.convert.command import source_command
from shardkit.cli.shared import CommaList, indexes_option


def _renames(context: Any, parameter: Any, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [part.strip().split("=") for given in values for part in given.split(",")]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise click.BadParameter("write it like jpg=image,cls=label")
    return dict(pairs)


def _schema(context: Any, parameter: Any, value: str | None) -> Any:
    return value and shardkit.Schema.from_file(value)


@source_command
@click.option(
    "--fields", type=CommaList(), help="The fields to keep, by their old names.  [default: all]"
)
@click.option(
    "--rename", multiple=True, callback=_renames, metavar="OLD=NEW,...", help="New names."
)
@click.option("--raw", type=CommaList(), help="Fields to keep as their bytes, undecoded.")
@click.option(
    "--schema",
    metavar="FILE.json",
    callback=_schema,
    help="The fields, as `info --json` gives them.",
)
@indexes_option
def shards(
    fields: list[str] | None, rename: dict[str, str], raw: Any, on_error: Any, **options: Any
) -> Any:
    """Shards into other shards: transcode, reshard, merge or reshuffle.

    Reads shardkit's datasets, WebDataset tars, TFRecords, FFCV betons, RecordIO and Caffe LMDB,
    and gzip or zlib tars and TFRecords. JPEGs are not re-encoded.

    \b
    Examples:
      shardkit convert shards 'train-{0000..0127}.tar' --rename jpg=image,cls=label \\
          --format beton -o betons/
      shardkit convert shards 2019/ 2020/ --shuffle --shard-size 1GB -o merged/
    """
    splits = shardkit.open_splits(**options, raw=raw or (), streaming=True, on_error=on_error)
    chosen = {name: data.select(fields) if fields else data for name, data in splits.items()}
    return {name: data.rename(rename) if rename else data for name, data in chosen.items()}
