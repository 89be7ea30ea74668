"""FFCV: many betons as one dataset, through the real `ffcv.Loader`."""

from shardkit.base.extras import needs

with needs("ffcv"):
    import ffcv  # noqa: F401

from shardkit.loaders.ffcv.loader import ChunkedLoader

__all__ = ["ChunkedLoader"]
