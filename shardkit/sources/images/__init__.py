"""Image files: in class folders, with a list of labels, or with masks."""

from shardkit.sources.images.folder import ImageFolder

__all__ = ["ImageFolder"]
