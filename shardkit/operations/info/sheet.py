"""Laying panels out as a contact sheet."""

import io
import itertools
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
    """Evenly spaced samples, with rows for each split."""
    rows: list[list[Panel]] = []
    for split, data in datasets.items():
        found = _some_panels(data, _COLUMNS * max(1, _ROWS // len(datasets)))
        found = (
            [each._replace(caption=f"{split}: {each.caption}") for each in found]
            if split
            else found
        )
        rows += [found[first : first + _COLUMNS] for first in range(0, len(found), _COLUMNS)]
    data = next(iter(datasets.values()))
    if not rows:
        raise UsageError(
            f"there is no image or 2D array to draw in {data.schema}; leave out the preview"
        )
    classes = sorted({label for row in rows for panel in row for label in panel.classes})[
        :_MOST_IN_LEGEND
    ]
    width = _GAP + max(map(len, rows)) * (SIDE + _GAP)
    in_a_line = width // _LEGEND_WIDTH
    heights = [max(panel.picture.height for panel in row) + _LINE + _GAP for row in rows]
    tops = list(itertools.accumulate(heights, initial=_GAP))
    sheet = PIL.Image.new(
        "RGB", (width, tops[-1] + -(-len(classes) // in_a_line) * _LINE), BACKGROUND
    )
    draw = PIL.ImageDraw.Draw(sheet)
    for row, top in zip(rows, tops, strict=False):
        for column, panel in enumerate(row):
            left = _GAP + column * (SIDE + _GAP)
            draw.text((left, top + 2), _shortened(panel.caption, SIDE), INK, FONT)
            sheet.paste(panel.picture, (left, top + _LINE))
    for number, label in enumerate(classes):
        left, top = (
            _GAP + number % in_a_line * _LEGEND_WIDTH,
            tops[-1] + number // in_a_line * _LINE,
        )
        draw.rectangle((left, top + 1, left + 12, top + 13), colour_of(label))
        draw.text(
            (left + 17, top), _shortened(class_name(data, label), _LEGEND_WIDTH - 22), INK, FONT
        )
    sheet.save(file := io.BytesIO(), "PNG" if as_png else "JPEG", quality=88)
    return file.getvalue()


def _some_panels(data: Dataset, wanted: int) -> list[Panel]:
    each = max(1, len(list(panels(data, data[0]))))
    indices = np.unique(np.linspace(0, len(data) - 1, max(1, wanted // each)).round().astype(int))
    return [panel for index in indices.tolist() for panel in panels(data, data[index])]


def _shortened(text: str, width: int) -> str:
    """The end of a key tells more than its start."""
    text = kept = one_line(text)[-100:]
    while FONT.getlength(text) > width:
        kept = kept[1:]
        text = f"...{kept}"
    return text
