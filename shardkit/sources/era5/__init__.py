"""ERA5 and other gridded weather data, one sample for each time step."""

from shardkit.sources.era5.source import ERA5, Gridded

__all__ = ["ERA5", "Gridded"]
