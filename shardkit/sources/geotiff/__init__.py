"""GeoTIFF scenes, whole or as tiles."""

from shardkit.sources.geotiff.source import GeoTiffs

__all__ = ["GeoTiffs"]
