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
    label: str
    runs: Sequence[float]


def draw_chart(groups: Mapping[str, Sequence[Bar]]) -> bytes:
    """A PNG file. Each group has its own scale, from zero."""
    lines = sum(len(bars) + 2 for bars in groups.values())
    picture = PIL.Image.new("RGB", (_WIDTH, max(lines, 1) * _LINE + _MARGIN), "white")
    draw, top = PIL.ImageDraw.Draw(picture), _MARGIN
    for title, bars in groups.items():
        draw.text((_MARGIN, top), title, _INK, PIL.ImageFont.load_default(16))
        scale = (_WIDTH - _LABELS - _FIGURES) / max(max(bar.runs) for bar in bars)
        for number, (label, runs) in enumerate(bars, 1):
            middle, median, font = (
                top + number * _LINE + _LINE // 2,
                statistics.median(runs),
                PIL.ImageFont.load_default(13),
            )
            low, end, high = (_LABELS + rate * scale for rate in (min(runs), median, max(runs)))
            draw.text((_LABELS - 8, middle), label, _INK, font, "rm")
            draw.rectangle(
                (_LABELS, middle - 7, end, middle + 7),
                _OURS if label.startswith("shardkit") else _THEIRS,
            )
            draw.line((low, middle, high, middle), _INK)
            draw.text((high + 6, middle), f"{median:,.0f}", _INK, font, "lm")
        top += (len(bars) + 2) * _LINE
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
