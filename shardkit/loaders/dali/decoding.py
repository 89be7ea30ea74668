"""The decoder in DaliLoader's graph: its arguments, and the way of raw pixels around it."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn

from shardkit.base.errors import UsageError
from shardkit.base.private_api import PrivateApi
from shardkit.core.stats import FieldStats
from shardkit.pixels import codec

# The public way to these two is `if` in a graph, for which DALI would rewrite all our source.
_PRIVATE = PrivateApi("nvidia.dali", "2.4", "put raw pixels and files in one batch")

_FANCY = "jpeg_fancy_upsampling"
_CHANGE_THE_RESULT = ("device", "dtype", "output_type", "adjust_orientation", "name")

# NVIDIA's ResNet example reserves this much in each of its threads, for ImageNet's largest sides.
_EXAMPLE_HEIGHT, _EXAMPLE_WIDTH, _EXAMPLE_THREADS = 6430, 5980, 4
_EXAMPLE_PADDING = {"device_memory_padding": 211_025_920, "host_memory_padding": 140_544_512}
_DEFAULT_PADDING = {"device_memory_padding": 16 << 20, "host_memory_padding": 8 << 20}

_NO_FILE = np.empty(0, np.uint8)
_NO_PIXELS = np.empty((0, 0, 3), np.uint8)


def checked_options(
    argument: str, options: Mapping[str, Any] | None, taker: Callable[..., Any], ours: Sequence[str]
) -> dict[str, Any]:
    """A user's keyword arguments for `taker`. Raises for those that it lacks or that are `ours`."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise UsageError(f"{argument} is a dict of DALI's keyword arguments, not {options!r}")
    parameters = inspect.signature(taker).parameters.values()
    allowed = [p.name for p in parameters if p.kind != p.POSITIONAL_ONLY and p.name not in ours]
    for name in options:
        if name not in allowed:
            reason = "DaliLoader depends on" if name in ours else "DALI does not know"
            raise UsageError(
                f"{argument} has {name!r}, which {reason}; it takes {', '.join(allowed)}"
            )
    return dict(options)


def checked_decoder_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The `decoder_options` of a loader."""
    return checked_options("decoder_options", options, fn.decoders.image, _CHANGE_THE_RESULT)


@dataclass(frozen=True)
class Decoder:
    """Turns one field's stored images, or a region of each, into pixels on the device."""

    stats: FieldStats = dataclasses.field(default_factory=FieldStats)
    """What the manifest says of the field, if anything."""
    threads: int = 1
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The user's arguments for DALI's operator, which outrank ours."""

    @property
    def _takes_pixels(self) -> bool:
        """Whether the graph needs a way for raw pixels, as it does unless all are JPEGs."""
        return "jpegs" not in self.stats or self.stats["jpegs"] != self.stats.get("images")

    @property
    def input_count(self) -> int:
        """How many inputs it takes: the files, and perhaps the pixels and which samples are raw."""
        return 3 if self._takes_pixels else 1

    def inputs(
        self, images: Sequence[codec.StoredImage], regions: NDArray[np.int32] | None
    ) -> list[Any]:
        """The values to feed for one batch. A region is a row of top, left, bottom and right."""
        if not self._takes_pixels:
            return [[np.frombuffer(codec.to_file(image), np.uint8) for image in images]]
        files, pixels = [_NO_FILE] * len(images), [_NO_PIXELS] * len(images)
        is_raw = np.zeros(len(images), np.bool_)
        for row, image in enumerate(images):
            if isinstance(image, bytes):
                files[row] = np.frombuffer(image, np.uint8)
                continue
            is_raw[row] = True
            top, left, bottom, right = (None,) * 4 if regions is None else regions[row]
            pixels[row] = image[top:bottom, left:right]
        return [files, pixels, is_raw]

    def node(self, inputs: Sequence[Any], region: Sequence[Any], on_gpu: bool, fast: bool) -> Any:
        """The pixels' node. `region` holds the nodes of the corners and extents, or is empty."""
        if not self._takes_pixels:
            return self._decoded(inputs[0], region, on_gpu, fast)
        files, pixels, is_raw = inputs
        split, merge = (_PRIVATE.get(fn, f"_conditional.{name}") for name in ("split", "merge"))
        pixels, _ = split(pixels, predicate=is_raw)
        pixels = fn.reshape(pixels.gpu() if on_gpu else pixels, layout="HWC")
        files, *region = (split(node, predicate=is_raw)[1] for node in (files, *region))
        return merge(pixels, self._decoded(files, region, on_gpu, fast), predicate=is_raw)

    def _decoded(self, files: Any, region: Sequence[Any], on_gpu: bool, fast: bool) -> Any:
        arguments: dict[str, Any] = {"device": "cpu", "use_fast_idct": fast}
        if on_gpu:
            arguments = {"device": "mixed", _FANCY: not (region or fast), **self._reservations()}
        arguments |= self.options
        if not region:
            return fn.decoders.image(files, **arguments)
        box = {"start": region[0], "shape": region[1], "axis_names": "HW"}
        if on_gpu and arguments[_FANCY]:
            # Before nvJPEG 13.2, a region of a 4:2:0 file with smooth colour goes to the CPU.
            return fn.slice(fn.decoders.image(files, **arguments), **box)
        return fn.decoders.image_slice(files, **box, **arguments)

    def _reservations(self) -> dict[str, int]:
        """Memory for the largest image, so that nvJPEG does not stall to allocate in mid-epoch.

        One huge image must not take the machine's memory, so NVIDIA's example is the limit.
        """
        if "max_size" not in self.stats:
            return {}
        height, width = self.stats["max_size"]
        share = height * width / (_EXAMPLE_HEIGHT * _EXAMPLE_WIDTH)
        share = min(share, 1, _EXAMPLE_THREADS / self.threads)
        paddings = {
            name: max(round(share * size), _DEFAULT_PADDING[name])
            for name, size in _EXAMPLE_PADDING.items()
        }
        return paddings | {
            "preallocate_height_hint": min(height, _EXAMPLE_HEIGHT),
            "preallocate_width_hint": min(width, _EXAMPLE_WIDTH),
        }
