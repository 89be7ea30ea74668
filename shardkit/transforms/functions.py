"""Calling the functions in a list, and checking what they hand to the built-in steps after them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import TransformError
from shardkit.base.randomness import Keys
from shardkit.pixels import codec
from shardkit.transforms.steps import Seeded
from shardkit.transforms.torchvision import Torchvision, ignores_arrays

_MOST_CHANNELS = 4
# Floats this small, made of a picture this bright, are no longer on its scale.
_SMALL, _BRIGHT = 4, 64


def call_on_each(
    step: Any, values: Iterable[Any], keys: Keys, channels_last: bool
) -> Iterator[Any]:
    """A function's result for each value, made on demand."""
    needs_wrapping = ignores_arrays(step)
    # A generator, since `map` would take a function's StopIteration for the end of the batch.
    for value, key in zip(values, keys.tolist(), strict=True):
        if isinstance(step, Torchvision):
            yield step.apply(value, key, channels_last)
        elif isinstance(step, Seeded):
            yield step.function(owned(value), np.random.default_rng(key))
        elif needs_wrapping and isinstance(value, np.ndarray):
            raise TransformError(
                f"{type(step).__name__} does not act on NumPy arrays; "
                "wrap it in shardkit.transforms.Torchvision(...)"
            )
        else:
            yield step(owned(value))


def owned(value: Any) -> Any:
    """An array as its receiver expects it, contiguous and writable; any other value as it is."""
    return np.require(value, None, ("C", "W")) if isinstance(value, np.ndarray) else value


def as_picture(value: Any) -> NDArray[Any]:
    """What a function made of an image, as the (H, W, C) array that a built-in step takes."""
    array = np.asarray(value)
    is_from_torchvision = type(value).__module__.startswith("torchvision.")
    has_channels_first = array.ndim == 3 and array.shape[0] <= _MOST_CHANNELS < array.shape[2]
    if array.ndim != 3 or has_channels_first or is_from_torchvision:
        raise TransformError(
            f"a function gave an image of shape {array.shape}, and shardkit's transforms after it "
            "take (height, width, channels); put them first, or wrap torchvision's transforms in "
            "shardkit.transforms.Torchvision(...)"
        )
    return array


def require_same_size(before: Any, after: Any, channels_last: bool) -> None:
    """Raise if a function has changed the size of a picture that other fields follow."""
    sizes = [_size_of(each, channels_last) for each in (before, after)]
    if sizes[0] != sizes[1]:
        raise TransformError(
            f"a function changed a picture's size from {sizes[0]} to {sizes[1]}, which other "
            "fields cannot follow; use shardkit's own crops and resizes, or a sample_transform"
        )


def _size_of(value: Any, channels_last: bool) -> tuple[int, ...]:
    shape = tuple(np.shape(value))
    has_channels_first = len(shape) == 3 and shape[0] <= _MOST_CHANNELS < shape[2]
    return shape[:2] if channels_last and not has_channels_first else shape[-2:]


def to_pixel_scale(floats: NDArray[Any]) -> NDArray[Any]:
    """The floats that a `Torchvision` returned, from 0 to 255 as `Normalize` takes them."""
    if floats.max() > _SMALL:
        raise TransformError(
            f"Torchvision(...) returned floats of up to {floats.max():.3g}, and they must lie in "
            "[0, 1]; give it uint8 pixels, and use ToDtype with scale=True"
        )
    scaled: NDArray[Any] = floats * np.float32(255)
    return scaled


def require_pixel_scale(picture: NDArray[Any], original: Any) -> None:
    """Raise if functions have scaled an image to [0, 1], which `Normalize` would do again."""
    if picture.dtype.kind != "f" or not 0 < np.abs(picture).max() <= _SMALL:
        return
    pixels = np.asarray(codec.decode(original))
    if pixels.dtype.kind == "f" or pixels.max() >= _BRIGHT:
        raise TransformError(
            f"a function gave floats of at most {picture.max():.2g}, and Normalize takes an image "
            "from 0 to 255; leave the values on that scale, or wrap torchvision's transforms in "
            "shardkit.transforms.Torchvision(...)"
        )
