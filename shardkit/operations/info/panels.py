"""One sample as pictures: a photo with its boxes, a stretched tile, or fields with colour bars."""

import colorsys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
from numpy.typing import NDArray

from shardkit.core.fields import BOX_DIMS, Array, Field, Image, Nullable
from shardkit.core.schema import KEY, Sample
from shardkit.datasets.dataset import Dataset
from shardkit.operations.info.contents import class_name, label_field
from shardkit.operations.info.coverage import coordinates, is_weather
from shardkit.operations.info.maps import as_map

SIDE = 256
FONT = PIL.ImageFont.load_default(13)
BACKGROUND, INK = (250, 250, 250), (20, 20, 20)

_MISSING = (128, 128, 128)
_RAMP = np.array([(38, 24, 95), (40, 100, 165), (45, 170, 150), (170, 215, 80), (255, 240, 120)])
_MOST_CHANNELS, _MASK_OPACITY, _BAR_HEIGHT = 4, 0.45, 26
_MASKS = ("label", "mask", "seg", "y")
_RGB_BANDS = (("red", "green", "blue"), ("b04", "b03", "b02"), ("b4", "b3", "b2"))


class Panel(NamedTuple):
    """One picture on a contact sheet."""

    picture: PIL.Image.Image
    caption: str
    classes: tuple[int, ...] = ()
    """The classes whose colours it shows, for the legend."""


def colour_of(label: int) -> tuple[int, ...]:
    """The RGB colour of a class. Steps of the golden ratio keep nearby classes' hues apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.85, 1))


def panels(data: Dataset, sample: Sample) -> Iterator[Panel]:
    """The pictures of a sample: of its first photo, or else of an array. There may be none."""
    fields = {}
    for name, field in data.schema.items():
        if sample[name] is not None:
            fields[name] = field.field if isinstance(field, Nullable) else field
    photos = [name for name, field in fields.items() if isinstance(field, Image)]
    grids = {
        name: field
        for name, field in fields.items()
        if isinstance(field, Array) and _is_grid(field, sample[name])
    }
    mask_name = next((name for name in grids if _is_mask(name, sample[name])), None)
    if photos:
        yield _photo_panel(data, sample, sample[photos[0]], mask_name, fields.get("boxes"))
    elif grids and is_weather(data):
        name = next(iter(grids))
        yield from _channel_panels(data, sample, name, grids[name])
    elif grids:
        # A mask is drawn by itself only if there is nothing to lay it over.
        name = next((name for name in grids if name != mask_name), next(iter(grids)))
        yield _array_panel(data, sample, name, grids[name], mask_name)


def _is_grid(field: Array, values: NDArray[Any]) -> bool:
    has_plane = values.ndim > 1 and values.size > 0
    return has_plane and field.dims != BOX_DIMS and field.dtype.kind != "c"


def _is_mask(name: str, values: NDArray[Any]) -> bool:
    words = name.replace(".", "_").split("_")
    return values.dtype.kind in "iub" and any(word in _MASKS for word in words)


def _caption(data: Dataset, sample: Sample) -> str:
    label = label_field(data)
    if label and isinstance(sample[label], int):
        return class_name(data, sample[label])
    return str(sample[KEY])


def _photo_panel(
    data: Dataset, sample: Sample, photo: NDArray[Any], mask_name: str | None, boxes: Field | None
) -> Panel:
    mask = _plane(sample[mask_name]) if mask_name else None
    panel = _overlaid(data, photo, mask, _caption(data, sample))
    if isinstance(boxes, Array) and boxes.dims == BOX_DIMS:
        _draw_boxes(data, panel.picture, sample, scale=panel.picture.width / photo.shape[1])
    return panel


def _channel_panels(data: Dataset, sample: Sample, name: str, field: Array) -> Iterator[Panel]:
    """The first few channels of a weather field, each with a colour bar."""
    plane_axes = 1 if (field.dims or ())[-1:] == ("cell",) else 2
    planes = sample[name].reshape(-1, *sample[name].shape[-plane_axes:])
    points = coordinates(data)
    channels = (field.channels or (name,))[:_MOST_CHANNELS]
    is_normalized = "stored_normalization" in data.attrs
    for channel, plane in zip(channels, planes, strict=False):
        units = "" if is_normalized else data.attrs.get("units", {}).get(channel, "")
        yield Panel(
            _with_colour_bar(as_map(plane, points, SIDE), units), f"{channel} {sample[KEY]}"
        )


def _array_panel(
    data: Dataset, sample: Sample, name: str, field: Array, mask_name: str | None
) -> Panel:
    valid = None
    if "crs" in sample:  # In a map tile, "mask" marks the valid pixels, and holds no classes.
        valid = sample.get("mask")
        if mask_name == "mask":
            mask_name = None
    mask = _plane(sample[mask_name]) if mask_name else None
    pixels = _stretched(_shown_bands(field, sample[name]), valid)
    return _overlaid(data, pixels, mask, _caption(data, sample))


def _plane(values: NDArray[Any]) -> NDArray[Any]:
    """One plane of an array: its first channel if those come last, and a volume's middle slice."""
    if values.ndim > 2 and values.shape[-1] <= 4:
        values = values[..., 0]
    while values.ndim > 2:
        values = values[len(values) // 2]
    return values


def _fitted(pixels: NDArray[Any], blend: bool = True) -> PIL.Image.Image:
    """The pixels as a picture whose longer side is `SIDE`."""
    scale = SIDE / max(pixels.shape[:2])
    size = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
    filters = PIL.Image.Resampling
    return PIL.Image.fromarray(pixels).resize(
        size, filters.LANCZOS if blend and scale < 1 else filters.NEAREST
    )


def _shown_bands(field: Array, values: NDArray[Any]) -> NDArray[Any]:
    """Three bands to show as red, green and blue, or one to show as grey, along the first axis."""
    seems_banded = field.channels or "channel" in (field.dims or ()) or values.shape[-1] == 3
    if values.ndim != 3 or not seems_banded:
        return _plane(values)[None]
    axis = field.channel_axis if field.dims or field.channels else -1
    bands = np.moveaxis(values, axis, 0)
    names = [name.lower() for name in field.channels or ()]
    for rgb in _RGB_BANDS:
        if set(rgb) <= set(names):
            return bands[[names.index(name) for name in rgb]]
    return bands[:3] if len(bands) >= 3 else bands[:1]


def _stretched(bands: NDArray[Any], valid: NDArray[Any] | None) -> NDArray[np.uint8]:
    """RGB pixels, with each band stretched from its 2nd to its 98th percentile."""
    usable = np.isfinite(bands).all(0)
    if valid is not None:
        usable = usable & valid
    pixels = np.full((*usable.shape, 3), _MISSING, np.uint8)
    if usable.any():
        seen = bands[:, usable].astype(np.float64)
        low, high = np.percentile(seen, (2, 98), axis=1, keepdims=True)
        shares = (seen - low) / np.where(high > low, high - low, 1)
        pixels[usable] = (255 * shares.clip(0, 1)).T
    return pixels


def _overlaid(
    data: Dataset, pixels: NDArray[np.uint8], mask: NDArray[Any] | None, caption: str
) -> Panel:
    """A panel of the pixels, tinted by the classes of the mask if that has the same size."""
    picture = _fitted(pixels)
    if mask is None or mask.shape != pixels.shape[:2]:
        return Panel(picture, caption)
    labels = np.asarray(_fitted(mask.astype(np.int32), blend=False))
    shown = np.array(picture)
    unmarked = data.attrs.get("ignore", 0)
    classes = tuple(label for label in np.unique(labels).tolist() if label != unmarked)
    for label in classes:
        inside = labels == label
        tint = np.multiply(colour_of(label), _MASK_OPACITY)
        shown[inside] = shown[inside] * (1 - _MASK_OPACITY) + tint
    return Panel(PIL.Image.fromarray(shown), caption, classes)


def _draw_boxes(data: Dataset, picture: PIL.Image.Image, sample: Sample, scale: float) -> None:
    draw = PIL.ImageDraw.Draw(picture)
    boxes = np.nan_to_num(sample["boxes"] * scale).clip(0, SIDE)
    labels = sample["labels"].tolist() if "labels" in sample else [0] * len(boxes)
    for (left, top, right, bottom), label in zip(boxes.tolist(), labels, strict=False):
        draw.rectangle(
            (left, top, max(left, right), max(top, bottom)), outline=colour_of(label), width=2
        )
        name = class_name(data, label)
        draw.rectangle(draw.textbbox((left + 1, top), name, FONT), colour_of(label))
        draw.text((left + 1, top), name, INK, FONT)


def _coloured(shares: NDArray[Any]) -> NDArray[np.uint8]:
    """The ramp's colour for each value from 0 to 1, and grey for those that are not finite."""
    steps = np.linspace(0, 1, len(_RAMP))
    colours = np.stack([np.interp(np.nan_to_num(shares), steps, part) for part in _RAMP.T], -1)
    return np.where(np.isfinite(shares)[..., None], colours, _MISSING).astype(np.uint8)


def _with_colour_bar(plane: NDArray[Any], units: str) -> PIL.Image.Image:
    finite = plane[np.isfinite(plane)].astype(np.float64)
    low, high = (finite.min(), finite.max()) if finite.size else (np.nan, np.nan)
    field = _fitted(_coloured((plane.astype(np.float64) - low) / ((high - low) or 1)))
    picture = PIL.Image.new("RGB", (SIDE, field.height + _BAR_HEIGHT), BACKGROUND)
    picture.paste(field, ((SIDE - field.width) // 2, 0))
    ramp = _coloured(np.tile(np.linspace(0, 1, SIDE), (8, 1)))
    picture.paste(PIL.Image.fromarray(ramp), (0, field.height + 3))
    draw = PIL.ImageDraw.Draw(picture)
    for x, text, anchor in (
        (0, f"{low:.6g}", "la"),
        (SIDE // 2, units, "ma"),
        (SIDE, f"{high:.6g}", "ra"),
    ):
        draw.text((x, field.height + 11), text, INK, FONT, anchor)
    return picture
