"""Images with annotated objects, in the formats of COCO, YOLO and Pascal VOC."""

from shardkit.sources.detection.coco import Coco
from shardkit.sources.detection.voc import Voc
from shardkit.sources.detection.yolo import Yolo

__all__ = ["Coco", "Voc", "Yolo"]
