"""`shardkit convert era5`."""

from typing import TYPE_CHECKING, Any, Literal

import click

from shardkit import sources
from shardkit.cli.convert.command import convert, source_command
from shardkit.cli.shared import CommaList, comma_parts

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.source import Source

_DateRanges = dict[str, tuple[str | None, str | None]]


def _date_ranges(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> _DateRanges:
    """Each split's first and last date. None is an open end, and a single date is both."""
    ranges: _DateRanges = {}
    for value in comma_parts(values):
        name, _, dates = value.partition("=")
        if not name or not dates or name in ranges:
            raise click.BadParameter(
                f"{value!r} is not a new NAME=START..END, such as val=2019..2020"
            )
        start, dots, end = dates.partition("..")
        if not dots:
            end = start
        ranges[name] = start or None, end or None
    return ranges


def _durations(
    context: click.Context, parameter: click.Parameter, value: str | None
) -> str | list[str] | None:
    """One duration, or with a comma a list of them, which gives the pairs a time axis."""
    if value is None or "," not in value:
        return value
    return [part for part in value.split(",") if part]


def _periods(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> str | dict[str, str] | None:
    """One period for all variables, or one for each that is named."""
    parts = list(comma_parts(values))
    if all("=" in part for part in parts):
        return dict(part.split("=", 1) for part in parts) or None
    if len(parts) > 1:
        raise click.BadParameter("give one period, or NAME=PERIOD for each variable")
    return parts[0]


@source_command
@click.option(
    "--vars", type=CommaList(), help="Keep these variables, such as t2m,z.  [default: all]"
)
@click.option(
    "--levels", type=CommaList(float), help="Keep these levels, such as 500,850.  [default: all]"
)
@click.option("--members", type=CommaList(int), help="Keep these ensemble members.  [default: all]")
@click.option("--start", metavar="DATE", help="Begin at this time, in UTC.")
@click.option("--end", metavar="DATE", help="End at this time; a date includes its whole day.")
@click.option("--step", metavar="6h", help="Keep one time in each such step.")
@click.option(
    "--accumulate",
    type=click.Choice(["sum", "sample"]),
    help="Give each step's total of accumulations such as tp, or keep the stored values.",
)
@click.option(
    "--period",
    multiple=True,
    callback=_periods,
    metavar="[NAME=]PERIOD",
    help="Say what accumulations cover: a duration such as 1h, since-midnight or since-start.",
)
@click.option(
    "--forecast-hours", type=CommaList(), metavar="6..12", help="Keep these leads of forecasts."
)
@click.option(
    "--runs",
    type=click.Choice(["latest"]),
    help="Take a time that several forecast runs have from the latest of them.",
)
@click.option(
    "--step-type",
    type=click.Choice(["instant", "accum", "avg", "max", "min"]),
    help="Keep this kind of a variable that comes in several.",
)
@click.option(
    "--region", type=CommaList(float), metavar="N,W,S,E", help="Cut out this area, as CDS does."
)
@click.option(
    "--grid", metavar="FILE", help="Take coordinates from this file, for inputs that have none."
)
@click.option(
    "--nan-steps",
    type=click.Choice(["keep", "gap"]),
    default="keep",
    show_default=True,
    help="Keep or leave out steps in which a channel is all NaN or lacks a Zarr chunk.",
)
@click.option(
    "--split",
    multiple=True,
    callback=_date_ranges,
    metavar="NAME=START..END",
    help="Make a split by dates; repeat it. Either end may be left open.",
)
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float16"]),
    default="float32",
    show_default=True,
    help="Store the values in this precision.",
)
@click.option(
    "--normalize", is_flag=True, help="Store normalised, by the train split's statistics."
)
@click.option(
    "--stats", type=CommaList(), metavar="FILE[,FILE]", help="Normalise by your own means and stds."
)
@click.option(
    "--inputs", "input_channels", type=CommaList(), help="Write forecast pairs with these inputs."
)
@click.option(
    "--targets", type=CommaList(), help="Take these as the pairs' targets.  [default: all]"
)
@click.option(
    "--history",
    metavar="6h,0h",
    callback=_durations,
    help="Take the inputs this long before.  [default: 0h]",
)
@click.option(
    "--lead",
    metavar="6h",
    callback=_durations,
    help="Take the targets this long after.  [default: 6h]",
)
@click.option(
    "--time-features", is_flag=True, default=None, help="Add time of day and year to the pairs."
)
@click.option(
    "--forcings", type=CommaList(), help="Add these to the pairs at every time, such as tisr."
)
@click.option("--static", type=CommaList(), help="Add these static fields to each pair, once.")
@click.option(
    "--residual", is_flag=True, default=None, help="Make the targets their change since the start."
)
@click.option(
    "--init-hours",
    type=CommaList(float),
    metavar="0,12",
    help="Keep only the pairs that start at these hours, in UTC.",
)
def era5(
    split: _DateRanges,
    dtype: Literal["float32", "float16"],
    normalize: bool,
    stats: list[str] | None,
    output: str,
    append: bool,
    **options: Any,
) -> "Source | dict[str, Source]":
    """ERA5 in NetCDF, ZIP, GRIB or Zarr, with each time step stored once.

    Make forecast pairs when loading, with windows(). For other tools' readers, any of --inputs,
    --targets, --history and --lead writes the pairs themselves.

    \b
    Examples:
      shardkit convert era5 downloads/ -o weather/
      shardkit convert era5 'era5_*.zarr' --vars t2m,z --levels 500 --step 6h \\
          --split train=..2018 --split val=2019 -o weather/
      shardkit convert era5 era5.nc --targets t2m --lead 6h --format tfrecord -o pairs/
    """
    from shardkit import series
    from shardkit.core.attrs import STORED
    from shardkit.operations.convert.appending import changed_arguments, manifests_in
    from shardkit.storage.paths import locate

    of_rollouts = ("forcings", "static", "residual", "init_hours")
    of_windows = ("targets", "history", "lead", "time_features", *of_rollouts)
    given = {name: options.pop(name) for name in of_windows}
    given["inputs"] = options.pop("input_channels")
    pairs = {name: value for name, value in given.items() if value is not None}
    if stats and len(stats) > 2:
        raise click.BadParameter(
            "give one file with both, or MEAN_FILE,STD_FILE", param_hint="--stats"
        )
    # An append asks for these here, since the new inputs alone may make no source.
    manifests = manifests_in(locate(output)) if append else []
    stored = manifests[0].attrs.get(STORED) if manifests else None
    if normalize and manifests and not (stats or stored):
        raise click.UsageError(f"{output} is not stored normalised; leave --normalize out")
    if normalize and not (stats or stored) and split and "train" not in split:
        raise click.UsageError("--normalize needs a split named train, or --stats")

    source = sources.ERA5(**options, **changed_arguments("ERA5", options, manifests))
    if manifests:
        split = _with_steps(split, source)
    splits: dict[str, Source] = series.split_by_date(source, split) if split else {"train": source}
    figures = None
    if stats:
        channels = source.schema["data"].channels  # type: ignore[attr-defined]
        figures = series.Normalization.from_files(*stats, channels=channels)  # type: ignore[misc]
    elif normalize and stored:
        figures = series.Normalization(**stored)
    elif normalize:
        figures = series.Normalization.of(splits["train"])
    splits = {name: series.stored_as(each, dtype, figures) for name, each in splits.items()}
    if pairs:
        splits = {
            name: each.windows(**pairs, normalize=figures or False) for name, each in splits.items()
        }
    return splits if split else splits["train"]


def _with_steps(ranges: _DateRanges, source: "Source") -> _DateRanges:
    """The splits that get some of a source's steps; all of them if none does, which is an error."""
    from shardkit.series.calendars import Calendar
    from shardkit.series.selection import timeline
    from shardkit.series.times import within

    times, _ = timeline(source.for_writing(None))
    calendar = Calendar.of(source)
    used = {name: dates for name, dates in ranges.items() if within(times, *dates, calendar).any()}
    return used or ranges


convert.add_command(era5, "gridded")
