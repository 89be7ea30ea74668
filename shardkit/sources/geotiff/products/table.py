"""The products that are known by their paths."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardkit.base.units import plural
from shardkit.sources.geotiff.files import RasterFile
from shardkit.sources.geotiff.products import landsat, sentinel2
from shardkit.sources.geotiff.products.factors import Factors
from shardkit.sources.path_pattern import PathPattern


@dataclass(frozen=True)
class Product:
    """One kind of product."""

    name: str
    band_files: PathPattern
    """Matches the whole path of each, and gives its `{band}`."""
    metadata: str
    """The path of the metadata from a band file's folder. It may use the pattern's `{scene}`."""
    read_factors: Callable[[str], dict[str, Factors]]
    """From the text of the metadata to the factors of each band."""


def _pattern(text: str) -> PathPattern:
    return PathPattern(text, ("scene", "band"))


_LANDSAT = "**/{scene:L[COTEM]0?_L%s??_??????_????????_????????_02_??}_{band}.{TIF,tif}"

PRODUCTS = (
    Product(
        "Sentinel-2 Level-2A",
        _pattern("**/IMG_DATA/R??m/*T?????_????????T??????_{band:???}_??m.jp2"),
        "../../../../MTD_MSIL2A.xml",
        sentinel2.read_factors,
    ),
    Product(
        "Sentinel-2 Level-1C",
        _pattern("**/IMG_DATA/T?????_????????T??????_{band:???}.jp2"),
        "../../../MTD_MSIL1C.xml",
        sentinel2.read_factors,
    ),
    Product("Landsat Level-2", _pattern(_LANDSAT % 2), "{scene}_MTL.txt", landsat.read_level_2),
    Product("Landsat Level-1", _pattern(_LANDSAT % 1), "{scene}_MTL.txt", landsat.read_level_1),
)

_QUALITY_MASK = re.compile(r"/GRANULE/[^/]+/QI_DATA/[^/]+\Z")


class ProductFile(NamedTuple):
    """What the path of a product's band file says."""

    product: Product
    band: str
    metadata: str
    """The path of its metadata, from its own folder."""


def recognise(file: RasterFile) -> ProductFile | None:
    """What a file is in a known product; None if it is no band file of one."""
    path = posixpath.normpath(file.address).lstrip("/")
    for product in PRODUCTS:
        if parts := product.band_files.match(path):
            return ProductFile(product, parts["band"], product.metadata.format(**parts))
    return None


def without_quality_masks(files: Sequence[RasterFile], notes: list[str]) -> Sequence[RasterFile]:
    """The files but for Sentinel-2's masks of detectors and defects, which are named like bands."""
    masks = {file for file in files if _QUALITY_MASK.search(file.address)}
    if not masks or len(masks) == len(files):
        return files
    notes.append(f"Passed over {plural(len(masks), 'raster')} in QI_DATA")
    return [file for file in files if file not in masks]
