"""One sample as pictures: a photo with its boxes, a stretched tile, or fields with colour bars."""

import colorsys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
from numpy.typing import NDArray

from shardkit.core.fields import BOX_DIMS, Array, Image, Nullable
from shardkit.core.schema import KEY, Sample
from shardkit.datasets.dataset import Dataset
from shardkit.operations.info.contents import class_name, label_field

SIDE = 256
FONT = PIL.ImageFont.load_default(13)
BACKGROUND, INK = (250, 250, 250), (20, 20, 20)

_MISSING = (128, 128, 128)
_RAMP = np.array([(38, 24, 95), (40, 100, 165), (45, 170, 150), (170, 215, 80), (255, 240, 120)])
_MOST_CHANNELS, _MASK_OPACITY, _BAR_HEIGHT = 4, 0.45, 26
_MASKS = ("label", "mask", "seg", "y")
_RGB_BANDS = (("red", "green", "blue"), ("b04", "b03", "b02"), ("b4", "b3", "b2"))


class Panel(NamedTuple):
    picture: PIL.Image.Image
    caption: str
    classes: tuple[int, ...] = ()
    """Those whose colours it shows."""


def colour_of(label: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.85, 1))


def panels(data: Dataset, sample: Sample) -> Iterator[Panel]:
    """Nothing, if the sample has no field that can be drawn."""
    fields = {
        n: f.field if isinstance(f, Nullable) else f
        for n, f in data.schema.items()
        if sample[n] is not None
    }
    grids = {
        n: f
        for n, f in fields.items()
        if isinstance(f, Array)
        and sample[n].ndim > 1
        and sample[n].size
        and f.dims != BOX_DIMS
        and f.dtype.kind != "c"
    }
    masks = [
        n
        for n in grids
        if sample[n].dtype.kind in "iub"
        and any(m in n.replace(".", "_").split("_") for m in _MASKS)
    ]
    mask = _plane(sample[masks[0]]) if masks else None
    label = label_field(data)
    caption = (
        class_name(data, sample[label]) if label and isinstance(sample[label], int) else sample[KEY]
    )
    if photos := [name for name, field in fields.items() if isinstance(field, Image)]:
        panel = _overlaid(data, sample[photos[0]], mask, caption)
        if getattr(fields.get("boxes"), "dims", None) == BOX_DIMS:
            _draw_boxes(
                data, panel.picture, sample, panel.picture.width / sample[photos[0]].shape[1]
            )
        yield panel
    elif "latitude" in data.attrs and grids:
        name = next(iter(grids))
        planes = sample[name].reshape(-1, *sample[name].shape[-2:])
        for channel, plane in list(zip(grids[name].channels or (name,), planes, strict=False))[
            :_MOST_CHANNELS
        ]:
            units = data.attrs.get("units", {}).get(channel, "") * (
                "stored_normalization" not in data.attrs
            )
            yield Panel(_with_colour_bar(plane, units), f"{channel} {sample[KEY]}")
    elif names := [name for name in grids if name not in masks[:1]] or masks:
        yield _overlaid(
            data,
            _stretched(
                grids[names[0]], sample[names[0]], sample.get("mask") if "crs" in sample else None
            ),
            None if masks[:1] == ["mask"] and "crs" in sample else mask,
            caption,
        )


def _plane(values: NDArray[Any]) -> NDArray[Any]:
    """The middle slice of a volume."""
    values = values[..., 0] if values.ndim > 2 and values.shape[-1] <= 4 else values
    while values.ndim > 2:
        values = values[len(values) // 2]
    return values


def _fitted(pixels: NDArray[Any], blend: bool = True) -> PIL.Image.Image:
    scale = SIDE / max(pixels.shape[:2])
    size = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
    filters = PIL.Image.Resampling
    return PIL.Image.fromarray(pixels).resize(
        size, filters.LANCZOS if blend and scale < 1 else filters.NEAREST
    )


def _stretched(field: Array, values: NDArray[Any], valid: NDArray[Any] | None) -> NDArray[np.uint8]:
    """From the 2nd to the 98th percentile of each band."""
    bands = _plane(values)[None]
    if values.ndim == 3 and (
        field.channels or "channel" in (field.dims or ()) or values.shape[-1] == 3
    ):
        bands = np.moveaxis(values, field.channel_axis if field.dims or field.channels else -1, 0)
        names = [name.lower() for name in field.channels or ()]
        named = next((rgb for rgb in _RGB_BANDS if set(rgb) <= set(names)), None)
        bands = (
            bands[[names.index(name) for name in named]]
            if named
            else bands[: 3 if len(bands) > 2 else 1]
        )
    usable = np.isfinite(bands).all(0) & (True if valid is None else valid)
    pixels = np.full((*usable.shape, 3), _MISSING, np.uint8)
    if usable.any():
        seen = bands[:, usable].astype(np.float64)
        low, high = np.percentile(seen, (2, 98), axis=1, keepdims=True)
        pixels[usable] = (255 * ((seen - low) / np.where(high > low, high - low, 1)).clip(0, 1)).T
    return pixels


def _overlaid(
    data: Dataset, pixels: NDArray[np.uint8], mask: NDArray[Any] | None, caption: str
) -> Panel:
    picture = _fitted(pixels)
    if mask is None or mask.shape != pixels.shape[:2]:
        return Panel(picture, caption)
    labels, shown = np.asarray(_fitted(mask.astype(np.int32), blend=False)), np.array(picture)
    unmarked = data.attrs.get("ignore", 0)
    classes = tuple(label for label in np.unique(labels).tolist() if label != unmarked)
    for label in classes:
        inside = labels == label
        shown[inside] = shown[inside] * (1 - _MASK_OPACITY) + np.multiply(
            colour_of(label), _MASK_OPACITY
        )
    return Panel(PIL.Image.fromarray(shown), caption, classes)


def _draw_boxes(data: Dataset, picture: PIL.Image.Image, sample: Sample, scale: float) -> None:
    draw, boxes = PIL.ImageDraw.Draw(picture), np.nan_to_num(sample["boxes"] * scale).clip(0, SIDE)
    labels = sample["labels"].tolist() if "labels" in sample else [0] * len(boxes)
    for (left, top, right, bottom), label in zip(boxes.tolist(), labels, strict=False):
        draw.rectangle(
            (left, top, max(left, right), max(top, bottom)), outline=colour_of(label), width=2
        )
        name = class_name(data, label)
        draw.rectangle(draw.textbbox((left + 1, top), name, FONT), colour_of(label))
        draw.text((left + 1, top), name, INK, FONT)


def _coloured(shares: NDArray[Any]) -> NDArray[np.uint8]:
    steps = np.linspace(0, 1, len(_RAMP))
    colours = np.stack([np.interp(np.nan_to_num(shares), steps, part) for part in _RAMP.T], -1)
    return np.where(np.isfinite(shares)[..., None], colours, _MISSING).astype(np.uint8)


def _with_colour_bar(plane: NDArray[Any], units: str) -> PIL.Image.Image:
    finite = plane[np.isfinite(plane)].astype(np.float64)
    low, high = (finite.min(), finite.max()) if finite.size else (np.nan, np.nan)
    field = _fitted(_coloured((plane.astype(np.float64) - low) / ((high - low) or 1)))
    picture = PIL.Image.new("RGB", (SIDE, field.height + _BAR_HEIGHT), BACKGROUND)
    picture.paste(field, ((SIDE - field.width) // 2, 0))
    picture.paste(
        PIL.Image.fromarray(_coloured(np.tile(np.linspace(0, 1, SIDE), (8, 1)))),
        (0, field.height + 3),
    )
    draw = PIL.ImageDraw.Draw(picture)
    for x, text, anchor in (
        (0, f"{low:.6g}", "la"),
        (SIDE // 2, units, "ma"),
        (SIDE, f"{high:.6g}", "ra"),
    ):
        draw.text((x, field.height + 11), text, INK, FONT, anchor)
    return picture
