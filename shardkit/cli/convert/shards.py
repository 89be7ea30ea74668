"""`shardkit convert shards`."""

from typing import TYPE_CHECKING, Any, Literal

import click

import shardkit
from shardkit.cli.convert.command import source_command
from shardkit.cli.shared import CommaList, comma_parts, indexes_option

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.schema import Schema
    from shardkit.core.source import Source


def _renames(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    pairs = [part.split("=") for part in comma_parts(values)]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise click.BadParameter("write it like jpg=image,cls=label")
    return dict(pairs)


def _schema(
    context: click.Context, parameter: click.Parameter, value: str | None
) -> "Schema | None":
    return shardkit.Schema.from_file(value) if value else None


@source_command
@click.option(
    "--fields",
    type=CommaList(),
    help="Keep only these fields, given by their old names.  [default: all]",
)
@click.option(
    "--rename",
    multiple=True,
    callback=_renames,
    metavar="OLD=NEW,...",
    help="Give fields new names.",
)
@click.option("--raw", type=CommaList(), help="Keep these fields as their bytes, undecoded.")
@click.option(
    "--schema",
    metavar="FILE.json",
    callback=_schema,
    help="Read the fields that this file states, in the form that `info --json` gives.",
)
@click.option(
    "--without",
    metavar="FILE",
    help="Leave out the samples whose keys are in this file, one on each line.",
)
@indexes_option
def shards(
    fields: list[str] | None,
    rename: dict[str, str],
    raw: list[str] | None,
    without: str | None,
    on_error: Literal["fail", "skip"],
    **options: Any,
) -> "dict[str, Source]":
    """Shards into other shards: transcode, reshard, merge or reshuffle.

    Reads shardkit's datasets, WebDataset tars, TFRecords, FFCV betons, RecordIO and Caffe LMDB,
    and gzip or zlib tars and TFRecords. JPEGs are not re-encoded.

    \b
    Examples:
      shardkit convert shards 'train-{0000..0127}.tar' --rename jpg=image,cls=label \\
          --format beton -o betons/
      shardkit convert shards 2019/ 2020/ --shuffle --shard-size 1GB -o merged/
      shardkit convert shards shards/ --without bad.txt -o clean/
    """
    from shardkit.core.key_lists import splits_without

    opened = shardkit.open_splits(**options, raw=raw or (), streaming=True, on_error=on_error)
    splits = opened if without is None else splits_without(opened, without)
    chosen = {name: data.select(fields) if fields else data for name, data in splits.items()}
    return {name: data.rename(rename) if rename else data for name, data in chosen.items()}
