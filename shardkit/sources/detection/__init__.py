"""Images with annotated objects."""

from shardkit.sources.detection.coco import Coco

__all__ = ["Coco"]
