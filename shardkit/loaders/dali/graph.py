"""DaliLoader's graph, the same for both devices, and what the host feeds into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, types

from shardkit.core.fields import Image
from shardkit.loaders.dali.outputs import from_dali
from shardkit.pixels import codec
from shardkit.transforms import RandomQuarterTurn
from shardkit.transforms.groups import Member, Undecoded
from shardkit.transforms.pipeline import FieldPipeline

_FILTERS = {
    "bilinear": {"interp_type": types.INTERP_LINEAR, "antialias": True},
    "bicubic": {"interp_type": types.INTERP_CUBIC, "antialias": True},
    "nearest": {"interp_type": types.INTERP_NN, "antialias": False},
}


def runs_in_dali(member: Member) -> bool:
    """Whether the graph can decode and transform a field. Others are made on the host."""
    steps = member.pipeline.steps
    is_image = isinstance(member.pipeline.field, Image) and not member.is_nullable
    if not (is_image and steps.is_one_cut):
        return False
    return not any(step.pads or isinstance(step, RandomQuarterTurn) for step, _ in steps.salted)


@dataclass(frozen=True)
class ImageBranch:
    """The part of the graph that decodes and transforms one image field.

    Its crops are drawn on the host, so they are the same as in `Loader`.
    """

    pipeline: FieldPipeline
    stacks: bool
    """Whether results that share a shape are stacked."""

    @property
    def input_count(self) -> int:
        """How many inputs it takes: the files, and five arrays that describe any crops."""
        return 6 if self.pipeline.steps.runs else 1

    def inputs(self, images: Sequence[Undecoded]) -> list[Any]:
        """The values to feed for one batch, in the order in which `node` takes them."""
        files = [np.frombuffer(_as_file(image.stored), np.uint8) for image in images]
        if not self.pipeline.steps.runs:
            return [files]
        cuts = np.stack([image.cut for image in images])
        low, high, start, end, size, flip, _ = np.split(cuts, range(2, 14, 2), axis=1)
        # DALI mirrors an axis whose box runs backwards.
        start, end = np.where(flip, end, start), np.where(flip, start, end)
        floats = (array.astype(np.float32) for array in (start, end, size))
        return [files, low.astype(np.int32), (high - low).astype(np.int32), *floats]

    def node(self, inputs: Sequence[Any], on_gpu: bool) -> Any:
        """Add the branch to the current pipeline, and return its output."""
        pipeline = self.pipeline
        decoding: dict[str, Any] = {"device": "cpu", "use_fast_idct": pipeline.fast}
        if on_gpu:
            decoding = {"device": "mixed", "jpeg_fancy_upsampling": not pipeline.fast}
        if pipeline.steps.runs:
            files, corner, extent, start, end, size = inputs
            # Only the region under the crop is decoded.
            images = fn.decoders.image_slice(
                files, start=corner, shape=extent, axis_names="HW", **decoding
            )
            images = fn.resize(
                images,
                size=size,
                roi_start=start,
                roi_end=end,
                **_FILTERS[pipeline.steps.interpolation],
            )
        else:
            images = fn.decoders.image(inputs[0], **decoding)
        if not pipeline.normalize:
            return images
        return fn.crop_mirror_normalize(
            images,
            mean=np.broadcast_to(pipeline.mean, 3).tolist(),
            std=np.broadcast_to(pipeline.std, 3).tolist(),
            output_layout=pipeline.normalize.layout,
            dtype=types.FLOAT if pipeline.normalize.dtype == np.float32 else types.FLOAT16,
        )

    def tensors(self, output: Any) -> Any:
        """The branch's output as one tensor, or as a list if sizes can vary."""
        is_alike = len({tuple(shape) for shape in output.shape()}) == 1
        tensors = from_dali(output, stacked=self.stacks and is_alike)
        if not (self.pipeline.normalize and self.pipeline.normalize.is_bfloat16):
            return tensors
        if isinstance(tensors, list):
            return [tensor.to(torch.bfloat16) for tensor in tensors]
        return tensors.to(torch.bfloat16)


def _as_file(image: codec.StoredImage) -> bytes:
    """Raw pixels get a PPM header, so that they can share a batch with JPEGs."""
    if isinstance(image, bytes):
        return image
    return b"P6 %d %d 255\n%b" % (image.shape[1], image.shape[0], image.tobytes())
