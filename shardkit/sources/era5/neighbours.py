"""Inputs that give no samples of their own, but complete the sums at the ends of the others."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from shardkit.base.errors import UsageError
from shardkit.series.times import DAY, parse_duration
from shardkit.sources.era5.channels import Channel, require_alike_pieces
from shardkit.sources.era5.files import find_files
from shardkit.sources.era5.inputs import pieces_by_path
from shardkit.sources.era5.pieces import NO_TIME, Piece, Unusable
from shardkit.sources.era5.plan import MARGIN
from shardkit.storage import paths


def with_neighbours(channel: Channel, found: Sequence[Piece | Unusable]) -> Channel:
    """A channel with those of the neighbours' pieces that hold it too."""
    origins = {piece.origin for piece in channel.pieces}
    step_types = {None, channel.step_type}
    more = [
        piece
        for piece in found
        if isinstance(piece, Piece)
        and piece.name == channel.variable
        and (channel.level in piece.levels if piece.levels else channel.level is None)
        and piece.step_type in step_types
        and piece.times is not None
        and piece.origin not in origins
    ]
    for piece in more:
        piece.is_neighbour = True
    longer = Channel(channel.variable, channel.level, [*channel.pieces, *more])
    require_alike_pieces(longer)
    return longer


def needed_neighbours(arguments: Mapping[str, Any], earlier: Iterable[str]) -> list[str]:
    """The files among some earlier inputs that a call of `ERA5` needs, to go on from them."""
    step = parse_duration(arguments.get("step") or "0")
    counts_from_first_time = bool(step and DAY % step)
    if arguments.get("accumulate") != "sum" and not counts_from_first_time:
        return []
    grid = arguments.get("grid")
    grid = grid and paths.listed(grid)[0]
    own = _spans(arguments["inputs"], grid)
    others = sorted(_files_that_remain(earlier) - own.keys())
    spans = _spans(others, grid) if others else {}
    margin = max(step, MARGIN)
    needed = {
        path
        for path, (first, last) in spans.items()
        if any(start - margin <= last and first <= end + margin for start, end in own.values())
    }
    if counts_from_first_time and spans:
        needed.add(min(spans, key=spans.__getitem__))
    return sorted(needed)


def _files_that_remain(inputs: Iterable[str]) -> set[str]:
    """Downloads are often deleted once converted. The sums that then lack hours are reported."""
    found = set()
    for given in set(inputs):
        with suppress(UsageError):
            found |= {file.path for file in find_files(given)[0]}
    return found


def _spans(inputs: paths.Inputs, grid: paths.PathLike | None) -> dict[str, tuple[int, int]]:
    """The first and the last time in each file that has times."""
    spans = {}
    for path, pieces in pieces_by_path(inputs, grid).items():
        axes = [each.times for each in pieces if isinstance(each, Piece) and each.times is not None]
        times = np.concatenate([[NO_TIME], *axes])
        times = times[times != NO_TIME]
        if len(times):
            spans[path] = int(times.min()), int(times.max())
    return spans
