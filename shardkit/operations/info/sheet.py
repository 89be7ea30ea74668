"""Laying panels out as a contact sheet."""

import io
import itertools
import math
from collections.abc import Mapping

import numpy as np
import PIL.Image
import PIL.ImageDraw

from shardkit.base.errors import UsageError
from shardkit.base.messages import one_line
from shardkit.datasets.dataset import Dataset
from shardkit.operations.info.contents import class_name
from shardkit.operations.info.panels import BACKGROUND, FONT, INK, SIDE, Panel, colour_of, panels

_COLUMNS, _ROWS, _GAP, _LINE = 4, 3, 8, 20
_LEGEND_WIDTH, _MOST_IN_LEGEND = 130, 32


def contact_sheet(datasets: Mapping[str, Dataset], as_png: bool) -> bytes:
    """A PNG or JPEG file of evenly spaced samples, with rows for each split and a legend."""
    rows = _rows_of_panels(datasets)
    data = next(iter(datasets.values()))
    if not rows:
        raise UsageError(
            f"there is no image or 2D array to draw in {data.schema}; leave out the preview"
        )
    shown_classes = {label for panel in itertools.chain(*rows) for label in panel.classes}
    classes = sorted(shown_classes)[:_MOST_IN_LEGEND]
    width = _GAP + max(map(len, rows)) * (SIDE + _GAP)
    classes_per_line = width // _LEGEND_WIDTH
    heights = [max(panel.picture.height for panel in row) + _LINE + _GAP for row in rows]
    *tops, legend_top = itertools.accumulate(heights, initial=_GAP)
    legend_height = math.ceil(len(classes) / classes_per_line) * _LINE

    sheet = PIL.Image.new("RGB", (width, legend_top + legend_height), BACKGROUND)
    draw = PIL.ImageDraw.Draw(sheet)
    for row, top in zip(rows, tops, strict=True):
        for column, panel in enumerate(row):
            left = _GAP + column * (SIDE + _GAP)
            draw.text((left, top + 2), _shortened(panel.caption, SIDE), INK, FONT)
            sheet.paste(panel.picture, (left, top + _LINE))
    for number, label in enumerate(classes):
        line, column = divmod(number, classes_per_line)
        left, top = _GAP + column * _LEGEND_WIDTH, legend_top + line * _LINE
        name = _shortened(class_name(data, label), _LEGEND_WIDTH - 22)
        draw.rectangle((left, top + 1, left + 12, top + 13), colour_of(label))
        draw.text((left + 17, top), name, INK, FONT)
    file = io.BytesIO()
    sheet.save(file, "PNG" if as_png else "JPEG", quality=88)
    return file.getvalue()


def _rows_of_panels(datasets: Mapping[str, Dataset]) -> list[list[Panel]]:
    rows_per_split = max(1, _ROWS // len(datasets))
    rows = []
    for split, data in datasets.items():
        found = _some_panels(data, _COLUMNS * rows_per_split)
        if split:
            found = [panel._replace(caption=f"{split}: {panel.caption}") for panel in found]
        rows += [found[first : first + _COLUMNS] for first in range(0, len(found), _COLUMNS)]
    return rows


def _some_panels(data: Dataset, wanted: int) -> list[Panel]:
    """About `wanted` panels, of evenly spaced samples."""
    panels_per_sample = max(1, len(list(panels(data, data[0]))))
    count = max(1, wanted // panels_per_sample)
    indices = np.unique(np.linspace(0, len(data) - 1, count).round().astype(int))
    return [panel for index in indices.tolist() for panel in panels(data, data[index])]


def _shortened(text: str, width: int) -> str:
    """The text cut to `width` pixels. Its end is kept, which in a key tells more than its start."""
    text = kept = one_line(text)[-100:]
    while FONT.getlength(text) > width:
        kept = kept[1:]
        text = f"...{kept}"
    return text
