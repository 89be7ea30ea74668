"""GeoTIFF scenes, whole or as tiles, and predictions back into GeoTIFFs."""

from shardkit.sources.geotiff.labels.class_map import ByBand
from shardkit.sources.geotiff.predictions import write_predictions
from shardkit.sources.geotiff.source import GeoTiffs

__all__ = ["ByBand", "GeoTiffs", "write_predictions"]
