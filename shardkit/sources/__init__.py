"""The built-in sources. Each is imported on first use, since GDAL and xarray are slow to load."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardkit.sources.arrays import Arrays
    from shardkit.sources.detection import Coco, Voc, Yolo
    from shardkit.sources.era5 import ERA5, Gridded
    from shardkit.sources.geotiff import GeoTiffs
    from shardkit.sources.images import ImageFolder
    from shardkit.sources.parquet import Parquet

__all__ = ["ERA5", "Arrays", "Coco", "GeoTiffs", "Gridded", "ImageFolder", "Parquet", "Voc", "Yolo"]

_HOMES = {
    "Arrays": "arrays",
    "Coco": "detection",
    "ERA5": "era5",
    "GeoTiffs": "geotiff",
    "Gridded": "era5",
    "ImageFolder": "images",
    "Parquet": "parquet",
    "Voc": "detection",
    "Yolo": "detection",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'shardkit.sources' has no attribute {name!r}")
        return getattr(importlib.import_module(f"shardkit.sources.{_HOMES[name]}"), name)
