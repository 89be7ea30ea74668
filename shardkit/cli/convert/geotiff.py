"""`shardkit convert geotiff`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from shardkit import sources
from shardkit.cli.convert.command import source_command
from shardkit.cli.convert.geotiff_labels import label_options
from shardkit.cli.headings import heading
from shardkit.cli.shared import COUNT, Splits, split_option

if TYPE_CHECKING:  # `--help` must not wait for NumPy.
    from shardkit.core.source import Source


def _layers(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, list[str]] | None:
    """The paths of each layer. A name may be repeated, to give it several."""
    layers: dict[str, list[str]] = {}
    for value in values:
        name, _, path = value.partition("=")
        if not path:
            raise click.BadParameter(f"{value!r} is not NAME=PATH, such as dem=elevation/")
        layers.setdefault(name, []).append(path)
    return layers or None


@source_command
@heading("Input")
@click.option(
    "--pattern",
    metavar="PATTERN",
    help="State the layout, as in '{scene}/{date}_{band}.tif', with {split} and {label} too.",
)
@click.option(
    "--bands",
    metavar="1,2,nir",
    help="Take these bands, by number from 1 or by name.  [default: all]",
)
@click.option(
    "--stack/--no-stack",
    default=None,
    help="Say whether each band is a file of its own.  [default: the names tell]",
)
@click.option(
    "--layer",
    metavar="NAME=PATH",
    multiple=True,
    callback=_layers,
    help="Add these rasters, such as another sensor or a DEM, as a field on the scene's grid.",
)
@click.option(
    "--pair-by",
    metavar="[FIELD=]name|footprint",
    help="Say how labels and layers find their scenes.  [default: footprint if no name fits]",
)
@heading("Tiles")
@click.option(
    "--tile", type=COUNT, help="Cut tiles of this many pixels a side.  [default: whole scenes]"
)
@click.option(
    "--stride", type=COUNT, help="Start tiles this many pixels apart.  [default: the tile]"
)
@click.option(
    "--edge",
    type=click.Choice(["drop", "pad", "shift"]),
    default="drop",
    show_default=True,
    help="Drop a tile that crosses the scene's edge, pad it, or shift it back inside.",
)
@click.option(
    "--min-valid",
    type=click.FloatRange(0, 1),
    default=0.0,
    metavar="FRACTION",
    help="Leave out tiles with a smaller share of valid pixels.",
)
@click.option(
    "--control-points/--no-control-points",
    default=True,
    help="Say whether to place a scene by its ground control points.  [default: yes]",
)
@click.option("--aoi", metavar="FILE", help="Keep to the polygons in this vector file.")
@click.option("--aoi-layer", metavar="NAME", help="Take the area from this layer of a GeoPackage.")
@click.option("--crs", metavar="EPSG:CODE|WKT", help="Put all the scenes in this CRS.")
@click.option("--resolution", type=float, help="Give pixels this size, in the units of the CRS.")
@click.option(
    "--resampling",
    metavar="[FIELD=]METHOD,...",
    help="Resample by nearest, bilinear, cubic, lanczos, average, mode, min or max.  "
    "[default: nearest]",
)
@heading("Values")
@click.option(
    "--nodata", type=float, help="Treat this value as missing, as well as the declared one."
)
@click.option(
    "--alpha/--no-alpha",
    default=True,
    help="Say whether a band tagged as alpha masks the others.  [default: it does]",
)
@click.option(
    "--missing-in",
    type=click.Choice(["any", "all"]),
    default="any",
    show_default=True,
    help="Count a pixel as invalid if it is missing in any band, or only if in all.",
)
@click.option(
    "--mask-where",
    metavar="BAND=[bits:]N,...",
    multiple=True,
    callback=lambda context, parameter, values: list(values) or None,
    help="Count pixels as missing where a quality band has these values or bits, as in "
    "SCL=3,8..10 or QA_PIXEL=bits:1..4.",
)
@click.option("--fill", type=float, help="Replace missing pixels with this value.")
@click.option(
    "--mask", is_flag=True, help="Store which pixels are valid, as the fields mask and LAYER_mask."
)
@click.option(
    "--apply-scale", is_flag=True, help="Apply the scale and offset that the files declare."
)
@click.option(
    "--reflectance",
    is_flag=True,
    help="Apply the scale, offset and fill in a Sentinel-2 or Landsat product's metadata.",
)
@click.option("--clip", metavar="[BANDS=]LOW:HIGH,...", help="Limit the values to this range.")
@click.option("--scale", metavar="[BANDS=]LOW:HIGH,...", help="Map this range onto [0, 1].")
@click.option(
    "--dtype", help="Store the image in this type. A value that it cannot hold is an error."
)
@label_options
@heading("Splits")
@split_option("NAME=0.8|NAME=GROUP,...", "Split by fractions, or by names, where * takes the rest.")
@click.option(
    "--split-by",
    metavar="scene|folder|block|REGEX",
    help="Keep each such group within one split.  [default: scene]",
)
@click.option(
    "--block-size", type=COUNT, help="Make blocks of this many pixels a side.  [default: 8 strides]"
)
def geotiff(
    split: Splits, split_by: str | None, block_size: int | None, seed: int, **options: Any
) -> "Source | Mapping[str, Source]":
    """GeoTIFF scenes, whole or cut into tiles that keep their georeferencing.

    \b
    Examples:
      shardkit convert geotiff scenes/ --tile 256 -o tiles/
      shardkit convert geotiff scenes/ --labels masks/ --class-map 1=0,2=1,9=ignore \\
          --tile 512 --min-valid 0.5 --split train=0.8,val=0.2 -o tiles/
      shardkit convert geotiff S2B_*.SAFE.zip --bands B02,B03,B04,B08 --reflectance \\
          --mask-where SCL=3,8..10 --labels fields.gpkg --label-property crop --tile 256 -o tiles/
      shardkit convert geotiff 'shards/{kenya,ghana}-*.tar' --bands 1..6 --scale 0:10000 \\
          --fill 0 --label-band 10 --tile 250 --split 'train=*,val=ghana' \\
          --split-by '^([a-z]+)-' -o tiles/
    """
    if not split and (split_by or block_size):
        raise click.UsageError("--split-by and --block-size need --split")
    source = sources.GeoTiffs(**options)
    if not split:
        return source
    return source.split(split, split_by or "scene", block_size=block_size, seed=seed)
