"""Giving the bands of products the scale, offset and fill that their metadata states."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.sources.geotiff.files import RasterFile
from shardkit.sources.geotiff.products.factors import Factors
from shardkit.sources.geotiff.products.table import Product, recognise
from shardkit.sources.geotiff.rasters import Raster
from shardkit.sources.geotiff.scenes import Picture
from shardkit.storage import paths
from shardkit.storage.text import read_text

_BY_HAND = (
    "or in place of --reflectance give the numbers that stand for 0 and 1 as --scale LOW:HIGH"
)


def calibrated(rasters: Sequence[Raster], faults: list[str]) -> list[Raster]:
    """The rasters, with those of products declaring their factors as a GeoTIFF can.

    A product whose metadata cannot be read is left out, and `faults` gets a message.
    """
    factors_in: dict[str, Mapping[str, Factors] | None] = {}
    kept = []
    for raster in rasters:
        known = recognise(raster.file)
        if not known:
            kept.append(raster)
            continue
        metadata = _beside(raster.file, known.metadata)
        if metadata not in factors_in:
            try:
                factors_in[metadata] = _read(known.product, metadata)
            except DataError as error:
                factors_in[metadata] = None
                faults.append(str(error))
        factors = factors_in[metadata]
        if factors is not None:
            kept.append(_declaring(raster, factors.get(known.band), metadata))
    return kept


def _beside(file: RasterFile, relative: str) -> str:
    """The location of a path that is given from a raster's folder, which may be in an archive."""
    place = paths.locate(file.container or file.path)
    if file.container:
        place = paths.as_folder(place) / file.member
    for step in ("..", *relative.split("/")):
        place = place.parent if step == ".." else place / step
    return paths.as_text(place)


def _read(product: Product, metadata: str) -> dict[str, Factors]:
    path = paths.locate(metadata)
    if not path.is_file():
        raise DataError(
            f"{path} is missing, and holds the scale and offset of this {product.name} product; "
            f"copy it there, {_BY_HAND}"
        )
    try:
        factors = product.read_factors(read_text(path))
        if not factors:
            raise ValueError("it lists none")
    except ValueError as error:
        raise DataError(
            f"{path} gives no scale and offset, since {error}; copy it again, {_BY_HAND}"
        ) from None
    return factors


def _declaring(raster: Raster, factors: Factors | None, metadata: str) -> Raster:
    if factors is None:
        return raster
    scale, offset, fill = factors
    bands = tuple(replace(band, scale=scale, offset=offset, nodata=fill) for band in raster.bands)
    parts = raster.parts if raster.file.container else (*raster.parts, metadata)
    return replace(raster, bands=bands, parts=parts)


def require_factors(pictures_of_fields: Sequence[Sequence[Picture]]) -> None:
    """Raise unless some field has factors to apply, and has the same bands scaled in all scenes."""
    for pictures in pictures_of_fields:
        kinds = {tuple(band.is_scaled for band in each.bands): each for each in pictures}
        if len(kinds) > 1:
            lacking, other = kinds[min(kinds, key=sum)], kinds[max(kinds, key=sum)]
            raise DataError(
                f"{lacking.file} lacks a scale and offset that {other.file} has, so their values "
                "would not be alike; convert them separately"
            )
    if not any(band.is_scaled for pictures in pictures_of_fields for band in pictures[0].bands):
        raise UsageError(
            f"{pictures_of_fields[0][0].file} declares no scale, and is no band of reflectance in "
            "a Sentinel-2 SAFE or a Landsat Collection 2 product; in place of --reflectance, give "
            "the numbers that stand for 0 and 1 as --scale LOW:HIGH"
        )


def product_notes(pictures: Sequence[Picture], reflectance: bool) -> Iterator[str]:
    """Notes on the products among a field's pictures, and on what was done to their values."""
    known = [(found.product, each) for each in pictures if (found := recognise(each.file))]
    for name, count in Counter(product.name for product, _ in known).items():
        yield f"Recognised {plural(count, f'{name} product')}"
    if known and not reflectance:
        yield (
            "The values are the products' digital numbers, whose offset may differ from one to "
            "the next; --reflectance applies the scale, offset and fill in their metadata"
        )
    if not (known and reflectance):
        return
    bands = [band for _, picture in known for band in picture.bands]
    scaled = [band for band in bands if band.is_scaled]
    if scaled:
        scales, offsets = _span(b.scale for b in scaled), _span(b.offset for b in scaled)
        yield f"Applied each product's own scale ({scales}) and offset ({offsets})"
    plain = dict.fromkeys(band.description or "a band" for band in bands if not band.is_scaled)
    if plain:
        yield f"With no factors for reflectance, and left as stored: {', '.join(plain)}"


def _span(numbers: Iterable[float]) -> str:
    low, *higher = sorted(set(numbers))
    return f"{low:g} to {higher[-1]:g}" if higher else f"{low:g}"
