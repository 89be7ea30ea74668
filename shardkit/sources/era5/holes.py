"""Reporting the chunks that a plan's input lacks, and leaving out their times if asked."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.series.times import format_time
from shardkit.sources.era5.channels import Channel
from shardkit.sources.era5.pieces import Piece, Unwritten
from shardkit.sources.era5.placement import Placement
from shardkit.sources.era5.plan import FramePlan
from shardkit.storage.paths import is_remote

_MOST_ON_DISK, _MOST_REMOTE = 2_000_000, 100_000
"""Looking for more chunks than this would take over a minute."""


def check_chunks(
    plan: FramePlan, placements: Mapping[Piece, Placement], as_gaps: bool, notes: list[str]
) -> FramePlan:
    """Report unwritten chunks in `notes`. With `as_gaps`, their times leave the plan."""
    boxes = {
        piece: [*places, placements[piece].rows, placements[piece].columns]
        for piece, places in plan.used_places().items()
        if piece.may_lack_chunks
    }
    count = sum(_chunks_in(piece, box) for piece, box in boxes.items())
    most = _MOST_REMOTE if any(is_remote(piece.origin) for piece in boxes) else _MOST_ON_DISK
    if count > most and not as_gaps:
        notes.append(
            f"Did not look for unwritten ones among {count:,} chunks; --nan-steps gap does"
        )
        return plan

    lacking: dict[Piece, Indices] = {}
    for piece, box in boxes.items():
        if unwritten := piece.unwritten(box):
            lacking[piece] = unwritten.times
            notes.append(_described(piece, unwritten) + _when(piece, unwritten.times, as_gaps))
    return _without(plan, lacking, notes) if as_gaps and lacking else plan


def static_chunk_notes(
    channels: Sequence[Channel], placements: Mapping[Piece, Placement]
) -> Iterator[str]:
    """Notes on the unwritten chunks of the fields that have no times."""
    for channel in channels:
        piece = channel.pieces[0]
        if piece.times is None:
            places = [np.array([place]) for place in (0, 0, piece.level_place(channel.level))]
            placement = placements[piece]
            if unwritten := piece.unwritten([*places, placement.rows, placement.columns]):
                yield _described(piece, unwritten)


def _described(piece: Piece, unwritten: Unwritten) -> str:
    return (
        f"{piece.name} lacks {plural(unwritten.chunks, 'chunk')} in {piece.origin}, read as the "
        f"fill value {unwritten.fill_value}"
    )


def _chunks_in(piece: Piece, box: list[Indices]) -> int:
    sizes = zip(box, piece.chunks, strict=True)
    return int(np.prod([len(np.unique(places // size)) for places, size in sizes]))


def _when(piece: Piece, places: Indices, as_gaps: bool) -> str:
    if piece.times is None or not len(places):
        return ", in the same place at all times"
    example = format_time(piece.times[places].min(), piece.calendar)
    way_out = "" if as_gaps else "; --nan-steps gap leaves those out"
    return f", at {plural(len(places), 'time')} from {example}{way_out}"


def _without(plan: FramePlan, lacking: Mapping[Piece, Indices], notes: list[str]) -> FramePlan:
    """The plan of the times that need none of these places along the pieces' time axes."""
    has_hole = np.zeros(len(plan.times), bool)
    for _, track, terms in plan.tracks():
        records = track.table.records
        for number, piece in enumerate(track.pieces):
            if piece in lacking:
                is_hole = (records.piece_numbers == number) & np.isin(
                    records.places, lacking[piece]
                )
                has_hole |= terms.any_of(is_hole)
    if has_hole.all():
        raise DataError(
            f"every step lacks a chunk, as of {next(iter(lacking)).origin}; copy the store again, "
            "or if those chunks hold only the fill value, use --nan-steps keep"
        )
    if has_hole.any():
        notes.append(f"Left out {plural(int(has_hole.sum()), 'step')} with unwritten chunks")
    return plan.at(~has_hole)
