"""Transforms of torchvision and timm, in a field's list."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from shardkit.base.errors import TransformError, UsageError
from shardkit.base.extras import needs
from shardkit.transforms.seeding import seeded

Form = Literal["pil", "tensor"]

_V2 = "torchvision.transforms.v2"
_NEED_PIL = frozenset({"ToTensor", "PILToTensor"})
_NEED_TENSORS = frozenset({
    "ToDtype", "ConvertImageDtype", "Normalize", "RandomErasing", "GaussianNoise",
    "LinearTransformation", "ToPILImage",
})  # fmt: skip
_TAKE_ARRAYS = frozenset({
    "ToImage", "ToTensor", "ToPILImage", "Lambda", "Identity", "MaybeToTensor", "ToNumpy",
})  # fmt: skip
_MOVING_MODULES = ("._geometry", "auto_augment")
_MOVING_WORDS = ("Crop", "Resize", "Flip", "Rotation", "Affine", "Perspective", "Pad", "Elastic")


class Torchvision:
    """A transform of torchvision or timm, made repeatable like the built-in ones.

    It is given what it expects: a tensor with channels first, or a Pillow image. If it returns
    floats, they are taken to lie in [0, 1], and are delivered with channels first.

    Args:
        transform: A transform, a `Compose` of them, or a function of one image.
        takes: "pil" or "tensor". By default the transform decides: torchvision's v2 gets tensors,
            and timm and all others get Pillow images.
    """

    def __init__(self, transform: Callable[[Any], Any], takes: Form | None = None) -> None:
        with needs("torchvision"):
            import torchvision  # noqa: F401
        if isinstance(transform, type) or not callable(transform):
            raise UsageError(f"{transform!r} is not a transform; give an instance, or a function")
        if takes not in (None, "pil", "tensor"):
            raise UsageError(f"takes is 'pil' or 'tensor', not {takes!r}")
        self.transform = transform
        self.takes = takes or _form_for(transform)
        parts = list(_parts(transform))
        self._is_all_v2 = all(_is_v2(part) for part in parts)
        self.normalizes = any(type(part).__name__ == "Normalize" for part in parts)
        """Whether its floats are normalised already."""

    def __repr__(self) -> str:
        return f"Torchvision({type(self.transform).__name__})"

    def apply(self, value: Any, seed: int, channels_last: bool) -> NDArray[Any]:
        """Transform one array. The result has its channels where the array has."""
        import torch

        given = self._as_taken(np.asarray(value), channels_last)
        with seeded(seed, only_torch=self._is_all_v2):
            result = self.transform(given)
        if isinstance(result, PIL.Image.Image):
            return np.atleast_3d(np.asarray(result))
        if not isinstance(result, torch.Tensor):
            raise TransformError(
                f"{self} returned a {type(result).__name__}, not one image; "
                "for several views, use shardkit.transforms.From"
            )
        if result.dtype == torch.bfloat16:
            raise TransformError(f"{self} returned bfloat16; use Normalize(dtype='bfloat16')")
        array: NDArray[Any] = result.detach().as_subclass(torch.Tensor).numpy()
        return np.moveaxis(array, -3, -1) if channels_last else array

    def _as_taken(self, array: NDArray[Any], channels_last: bool) -> Any:
        import torch

        if self.takes == "pil" and channels_last and array.dtype == np.uint8:
            return PIL.Image.fromarray(array[..., 0] if array.shape[-1] == 1 else array)
        planes = np.moveaxis(array, -1, -3) if channels_last else array
        return torch.from_numpy(np.array(planes, order="C"))


def _module(transform: object) -> str:
    return type(transform).__module__


def _is_v2(transform: object) -> bool:
    """Whether a transform is all v2's own code, which a `Lambda` is not."""
    return _module(transform).startswith(_V2) and type(transform).__name__ != "Lambda"


def _parts(transform: object) -> Iterator[object]:
    """The transforms inside any `Compose`, `RandomApply` and the like, in order."""
    inner = getattr(transform, "transforms", None)
    if inner is None:
        yield transform
        return
    for each in inner:
        yield from _parts(each)


def _form_for(transform: object) -> Form:
    """The form that the first part to care needs."""
    for part in _parts(transform):
        name = type(part).__name__
        if name in _NEED_TENSORS or name == "ToImage":
            return "tensor"
        if name in _NEED_PIL or not _is_v2(part):
            return "pil"
    return "tensor"


def ignores_arrays(step: object) -> bool:
    """Whether a bare step is torchvision's or timm's, and would pass over a NumPy array or fail."""
    first = next(_parts(step), None) if _is_theirs(step) else None
    return _is_theirs(first) and type(first).__name__ not in _TAKE_ARRAYS


def _is_theirs(step: object) -> bool:
    return _module(step).startswith(("torchvision.", "timm."))


def moves_pixels(step: object) -> bool:
    """Whether a step is known to hold a crop, flip or the like of torchvision's or timm's."""
    transform = step.transform if isinstance(step, Torchvision) else step
    for part in filter(_is_theirs, _parts(transform)):
        is_named_so = any(word in type(part).__name__ for word in _MOVING_WORDS)
        if is_named_so or _module(part).endswith(_MOVING_MODULES):
            return True
    return False
