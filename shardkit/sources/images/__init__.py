"""Image files: in class folders, with a list of labels, with masks, or with COCO boxes."""

from shardkit.sources.images.coco import Coco
from shardkit.sources.images.folder import ImageFolder

__all__ = ["Coco", "ImageFolder"]
