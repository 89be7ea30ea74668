"""Groups of bars, each with the range of its runs."""

import io
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

_WIDTH, _LABELS, _FIGURES, _LINE, _MARGIN = 900, 300, 90, 22, 12
_OURS, _THEIRS, _INK = (40, 110, 190), (165, 170, 178), (20, 20, 20)


class Bar(NamedTuple):
    """One bar: its label, and the rate in each run. Its length is their median."""

    label: str
    runs: Sequence[float]


def draw_chart(groups: Mapping[str, Sequence[Bar]]) -> bytes:
    """The groups of bars, by title, as a PNG file. Each group has its own scale, from zero."""
    lines = sum(len(bars) + 2 for bars in groups.values())
    picture = PIL.Image.new("RGB", (_WIDTH, max(lines, 1) * _LINE + _MARGIN), "white")
    draw = PIL.ImageDraw.Draw(picture)
    top = _MARGIN
    for title, bars in groups.items():
        draw.text((_MARGIN, top), title, _INK, PIL.ImageFont.load_default(16))
        scale = (_WIDTH - _LABELS - _FIGURES) / max(max(bar.runs) for bar in bars)
        for number, bar in enumerate(bars, 1):
            _draw_bar(draw, bar, top + number * _LINE + _LINE // 2, scale)
        top += (len(bars) + 2) * _LINE
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()


def _draw_bar(draw: PIL.ImageDraw.ImageDraw, bar: Bar, middle: int, scale: float) -> None:
    font = PIL.ImageFont.load_default(13)
    colour = _OURS if bar.label.startswith("shardkit") else _THEIRS
    median = statistics.median(bar.runs)
    low, end, high = (_LABELS + rate * scale for rate in (min(bar.runs), median, max(bar.runs)))
    draw.text((_LABELS - 8, middle), bar.label, _INK, font, "rm")
    draw.rectangle((_LABELS, middle - 7, end, middle + 7), colour)
    draw.line((low, middle, high, middle), _INK)
    draw.text((high + 6, middle), f"{median:,.0f}", _INK, font, "lm")
