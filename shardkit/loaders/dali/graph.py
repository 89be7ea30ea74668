"""The part of DaliLoader's graph for images, and what the host feeds into it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, types

from shardkit.core.fields import Image
from shardkit.loaders.dali.decoding import Decoder
from shardkit.loaders.dali.outputs import from_dali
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
    decoder: Decoder = field(default_factory=Decoder)

    @property
    def input_count(self) -> int:
        """How many inputs it takes: the decoder's, and five arrays that describe any crops."""
        return self.decoder.input_count + (5 if self.pipeline.steps.runs else 0)

    def inputs(self, images: Sequence[Undecoded]) -> list[Any]:
        """The values to feed for one batch, in the order in which `node` takes them."""
        stored = [image.stored for image in images]
        if not self.pipeline.steps.runs:
            return self.decoder.inputs(stored, None)
        cuts = np.stack([image.cut for image in images])
        low, high, start, end, size, flip, _ = np.split(cuts, range(2, 14, 2), axis=1)
        # DALI mirrors an axis whose box runs backwards.
        start, end = np.where(flip, end, start), np.where(flip, start, end)
        floats = (array.astype(np.float32) for array in (start, end, size))
        encoded = self.decoder.inputs(stored, np.hstack([low, high]).astype(np.int32))
        return [*encoded, low.astype(np.int32), (high - low).astype(np.int32), *floats]

    def node(self, inputs: Sequence[Any], on_gpu: bool) -> Any:
        """Add the branch to the current pipeline, and return its output."""
        pipeline = self.pipeline
        if pipeline.steps.runs:
            *stored, corner, extent, start, end, size = inputs
            images = self.decoder.node(stored, (corner, extent), on_gpu, pipeline.fast)
            images = fn.resize(
                images,
                size=size,
                roi_start=start,
                roi_end=end,
                **_FILTERS[pipeline.steps.interpolation],
            )
        else:
            images = self.decoder.node(inputs, (), on_gpu, pipeline.fast)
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
        tensors = from_dali(output, self.stacks)
        if not (self.pipeline.normalize and self.pipeline.normalize.is_bfloat16):
            return tensors
        if isinstance(tensors, list):
            return [tensor.to(torch.bfloat16) for tensor in tensors]
        return tensors.to(torch.bfloat16)
