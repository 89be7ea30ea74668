"""Reading a gzip or zlib file as the bytes in it, without unpacking it to disk."""

import bisect
import threading
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.limits import limit, require_within
from shardkit.storage.reading import File

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_INPUT_BYTES, _PIECE_BYTES = 1 << 18, 1 << 20
_CHECKPOINT_BYTES = 1 << 23  # A checkpoint takes about 40 kB, and some input.
_MOST_CHECKPOINTS = 512

Peek = Callable[[int, int], bytes]
"""Gives the bytes at an offset: as many as were asked for, or fewer at the end of the file."""


def inflated_head(head: bytes, size: int) -> bytes:
    """The start of what a file holds, or nothing if it is neither gzip nor zlib."""
    try:
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, size)
    except zlib.error:
        return b""


@dataclass
class _Place:
    """A state of the decoder, and how far it has come in the packed and unpacked bytes."""

    state: Any
    packed: int = 0
    """Bytes of the file that `state` has taken in, or holds as its unconsumed tail."""
    unpacked: int = 0


class InflatedFile(File):
    """The unpacked bytes of a gzip or zlib file. Without `size`, one pass is made to find it.

    Forward reads stream. A backward one starts again from a saved state of the decoder.

    `claims` goes along with that pass, and gives the size that each header states. So a value past
    the limit is refused before it is unpacked.
    """

    def __init__(
        self,
        packed: File,
        size: int | None = None,
        claims: Callable[[Peek], Iterable[int]] = lambda peek: (),
    ) -> None:
        self.path, self._packed, self._lock = packed.path, packed, threading.Lock()
        self._checkpoints = [_Place(zlib.decompressobj(_GZIP_OR_ZLIB))]
        self._spacing = _CHECKPOINT_BYTES
        self._resume(self._checkpoints[0])
        self._is_measured = size is not None
        self.size = self._measure(claims) if size is None else size

    def _measure(self, claims: Callable[[Peek], Iterable[int]]) -> int:
        largest = limit("sample_bytes")
        for claimed in claims(self._peek):
            if claimed > largest:
                require_within("sample_bytes", claimed, f"{self.path}, the size in a header")
        while self._advance():
            pass
        self._is_measured = True
        return self._at.unpacked

    @property
    @override
    def innermost(self) -> File:
        return self._packed.innermost

    @override
    def read(self, offset: int, size: int) -> bytes:
        self._require_inside(offset, size)
        with self._lock:
            data = self._peek(offset, size)
            if len(data) < size:
                raise self._cut_short(self._at.unpacked)
            return data

    def _peek(self, offset: int, size: int) -> bytes:
        self._go_back_or_skip_to(offset)
        parts = []
        while True:
            start = self._at.unpacked - len(self._piece)
            if offset < self._at.unpacked:
                parts.append(self._piece[max(offset - start, 0) : offset + size - start])
            if offset + size <= self._at.unpacked or not self._advance():
                return b"".join(parts)

    def _go_back_or_skip_to(self, offset: int) -> None:
        """Resume from the last checkpoint before `offset`, unless reading on gets there sooner."""
        after = bisect.bisect_right(self._checkpoints, offset, key=lambda place: place.unpacked)
        nearest = self._checkpoints[after - 1]
        is_behind = offset < self._at.unpacked - len(self._piece)
        if is_behind or nearest.unpacked > self._at.unpacked:
            self._resume(nearest)

    def _resume(self, place: _Place) -> None:
        self._at, self._piece = replace(place, state=place.state.copy()), b""

    def _advance(self) -> bool:
        """Unpack the next piece. Returns False at the end of the file."""
        at = self._at
        if at.state.eof:  # Another gzip member may follow, or a tape's padding.
            data = self._after_padding(at.state.unused_data)
            if not data:
                return False
            at.state = zlib.decompressobj(_GZIP_OR_ZLIB)
        else:
            data = at.state.unconsumed_tail or self._more_input()
        try:
            self._piece = at.state.decompress(data, _PIECE_BYTES)
            if not (data or self._piece or at.state.eof):
                raise zlib.error("it is cut short")
        except zlib.error as error:
            raise DataError(
                f"{self.path} cannot be unpacked ({error}, before offset {at.packed}); "
                "copy it again"
            ) from None
        at.unpacked += len(self._piece)
        if not self._is_measured:
            require_within("unpacked_bytes", at.unpacked, f"{self.path}, unpacked")
        self._save_checkpoint_if_due()
        return True

    def _more_input(self) -> bytes:
        size = min(_INPUT_BYTES, self._packed.size - self._at.packed)
        data = self._packed.read(self._at.packed, size)
        self._at.packed += len(data)
        return data

    def _after_padding(self, data: bytes) -> bytes:
        """The input from its next byte that is not zero, or nothing if the file ends first."""
        data = data.lstrip(b"\0")
        while not data and self._at.packed < self._packed.size:
            data = self._more_input().lstrip(b"\0")
        return data

    def _save_checkpoint_if_due(self) -> None:
        at = self._at
        if at.state.eof or at.unpacked < self._checkpoints[-1].unpacked + self._spacing:
            return
        self._checkpoints.append(replace(at, state=at.state.copy()))
        if len(self._checkpoints) > _MOST_CHECKPOINTS:
            self._checkpoints, self._spacing = self._checkpoints[::2], 2 * self._spacing
