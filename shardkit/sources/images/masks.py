"""Segmentation masks, paired with their images by name."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardkit.base.errors import DataError, LossyCastError, UsageError
from shardkit.base.units import plural
from shardkit.core.fields import Array
from shardkit.pixels import codec
from shardkit.pixels.opening import open_image
from shardkit.pixels.orientation import apply_orientation
from shardkit.pixels.preparing import Picture
from shardkit.pixels.resample import resize_planes
from shardkit.pixels.values import describe_values, read_values_and_orientation
from shardkit.sources.images.files import AnnotatedOn, is_on_file_pixels
from shardkit.sources.images.listing import Listing, find_images
from shardkit.sources.pairing import pair_by_name
from shardkit.storage import paths
from shardkit.storage.naming import without_suffix
from shardkit.storage.reading import open_file, read_file

_IMAGE_FOLDER = re.compile(r"(?:(?<=/)|^)(?:images?|imgs?|jpegimages)/", re.IGNORECASE)
_MASK_FOLDER = re.compile(
    r"(?:(?<=/)|^)(?:masks?|labels|annotations|gt|segmentationclass)/", re.IGNORECASE
)
_HEADERS_TRIED = 64


def take_masks(
    images: Listing, masks: paths.Inputs | None, suffix: str | None
) -> tuple[Listing | None, list[str]]:
    """The masks, and the images' names without the folder that sets them apart from those.

    Masks that lie among the images are taken out of `images`.
    """
    found = find_images(masks) if masks else Listing(list(images.files), list(images.names))
    if suffix:
        stems = map(without_suffix, found.names)
        found.keep([number for number, stem in enumerate(stems) if stem.endswith(suffix)])
    elif not masks:
        if not _has_mask_and_image_folders(images.names):
            return None, images.names
        found.keep([number for number, name in enumerate(found.names) if _MASK_FOLDER.search(name)])
    taken = set(found.files)
    images.keep([number for number, file in enumerate(images.files) if file not in taken])
    if not images.files or not found.files:
        raise UsageError("all of the files are masks, or none is; check --masks and --mask-suffix")
    found.names = [_MASK_FOLDER.sub("", name) for name in found.names]
    return found, [_IMAGE_FOLDER.sub("", name) for name in images.names]


def _has_mask_and_image_folders(names: Sequence[str]) -> bool:
    folders = {name[: name.rfind("/") + 1] for name in names}
    of_masks = {folder for folder in folders if _MASK_FOLDER.search(folder)}
    return bool(of_masks) and any(map(_IMAGE_FOLDER.search, folders - of_masks))


def pair_masks(
    images: Listing, names: Sequence[str], masks: Listing, notes: list[str], faults: list[str]
) -> dict[int, str]:
    """The mask file of each image that has just one, by row. The others go into `faults`."""
    found = pair_by_name(list(map(without_suffix, names)), list(map(without_suffix, masks.names)))
    unused = sorted(set(range(len(masks.files))).difference(*found))
    if unused:
        example = masks.files[unused[0]]
        notes.append(f"No image goes with {plural(len(unused), 'mask')}, such as {example}")
    paired = {}
    for row, (file, numbers) in enumerate(zip(images.files, found, strict=True)):
        fitting = [masks.files[number] for number in numbers]
        if len(fitting) == 1:
            paired[row] = fitting[0]
        elif fitting:
            faults.append(f"{file} fits both {fitting[0]} and {fitting[1]}; remove one")
        else:
            faults.append(f"{file} has no mask of its name; add one")
    if len(faults) == len(images.files):
        raise DataError(faults[0])
    return paired


def mask_field(files: Sequence[str], dtype: DTypeLike | None) -> Array:
    """The field for these masks, judged by the headers of some of them.

    A mask that turns out not to fit is an error when it is read, and is never cast.
    """
    described = []
    for file in files[:: max(1, len(files) // _HEADERS_TRIED)]:
        try:
            with open_image(open_file(file).stream()) as image:
                described.append(describe_values(image))
        except (OSError, DataError):  # It is reported when it is read.
            continue
    return field_for_masks(described, dtype)


def field_for_masks(
    described: Sequence[tuple[np.dtype[Any], tuple[int, ...]]], dtype: DTypeLike | None = None
) -> Array:
    """The field for masks of these dtypes and shapes."""
    dtypes, shapes = [each[0] for each in described], [each[1] for each in described]
    dtype = dtype or np.result_type(np.uint8, *dtypes)
    if shapes and all(len(shape) == 3 for shape in shapes):
        channels = shapes[0][2]
        return Array(dtype, (None, None, channels), ("y", "x", "channel"))
    return Array(dtype, (None, None), ("y", "x"))


def mask_values(
    data: bytes, field: Array, picture: Picture | None, annotated_on: AnnotatedOn
) -> NDArray[Any]:
    """The values in the bytes of a mask file, upright and shrunk as its image was.

    A mask is rotated by its own EXIF if it has any that fits, and otherwise by its image's.
    """
    values, orientation = read_values_and_orientation(data)
    if values.ndim > len(field.shape) and (values[..., :3] == values[..., :1]).all():
        values = values[..., 0]  # Grey, saved as RGB.
    upright = apply_orientation(values, orientation)
    if picture is None:
        return field.check(upright)
    if orientation != 1 and upright.shape[:2] == picture.upright_size:
        values = upright
    elif is_on_file_pixels(picture, (values.shape[0], values.shape[1]), annotated_on):
        values = picture.to_upright(values)
    return field.check(shrunk_as(picture, values))


def shrunk_as(picture: Picture, values: NDArray[Any]) -> NDArray[Any]:
    """An upright array with the stored image's size in its first two axes, by nearest neighbour."""
    height, width = codec.size_of(picture.stored)
    if values.shape[:2] == (height, width):
        return values
    whole = (0, 0, values.shape[1], values.shape[0])
    planes = np.moveaxis(values, (0, 1), (-2, -1))
    return np.moveaxis(resize_planes(planes, whole, height, width, "nearest"), (-2, -1), (0, 1))


def read_mask(file: str, field: Array, picture: Picture, annotated_on: AnnotatedOn) -> NDArray[Any]:
    """`mask_values` for a file, which its errors name."""
    try:
        return mask_values(read_file(file), field, picture, annotated_on)
    except LossyCastError as error:
        raise DataError(f"its mask {file}: {error}; see --mask-dtype") from None
    except DataError as error:
        raise DataError(f"its mask {file}: {error}") from None
