"""Reading a gzip or zlib file as the bytes in it, without unpacking it to disk."""

import bisect
import threading
import zlib
from dataclasses import dataclass, replace
from typing import Any

from shardkit.base.errors import DataError
from shardkit.base.limits import require_within
from shardkit.storage.reading import File

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_INPUT_BYTES, _PIECE_BYTES = 1 << 18, 1 << 20
_CHECKPOINT_BYTES = 1 << 23  # A checkpoint takes about 40 kB, and some input.
_MOST_CHECKPOINTS = 512


def inflated_head(head: bytes, size: int) -> bytes:
    """The start of what a file holds, or nothing if it is neither gzip nor zlib."""
    try:
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, size)
    except zlib.error:
        return b""


@dataclass
class _Place:
    state: Any
    packed: int = 0
    """Bytes of the file that `state` has taken in, or holds as its unconsumed tail."""
    unpacked: int = 0


class InflatedFile(File):
    """Forward reads stream. A backward one starts again from a saved state of the decoder."""

    def __init__(self, packed: File, size: int | None = None) -> None:
        self.path, self._packed, self._lock = packed.path, packed, threading.Lock()
        self._checkpoints = [_Place(zlib.decompressobj(_GZIP_OR_ZLIB))]
        self._spacing = _CHECKPOINT_BYTES
        self._resume(self._checkpoints[0])
        if size is None:
            while self._advance():
                require_within("unpacked_bytes", self._at.unpacked, f"{self.path}, unpacked")
        self.size = self._at.unpacked if size is None else size

    def read(self, offset: int, size: int) -> bytes:
        self._require_inside(offset, size)
        with self._lock:
            found = bisect.bisect_right(self._checkpoints, offset, key=lambda p: p.unpacked) - 1
            nearest = self._checkpoints[found]
            if (
                offset < self._at.unpacked - len(self._piece)
                or nearest.unpacked > self._at.unpacked
            ):
                self._resume(nearest)
            parts = []
            while True:
                start = self._at.unpacked - len(self._piece)
                if offset < self._at.unpacked:
                    parts.append(self._piece[max(offset - start, 0) : offset + size - start])
                if offset + size <= self._at.unpacked:
                    return b"".join(parts)
                if not self._advance():
                    raise self._cut_short(self._at.unpacked)

    def _resume(self, place: _Place) -> None:
        self._at, self._piece = replace(place, state=place.state.copy()), b""

    def _advance(self) -> bool:
        """Unpack the next piece. False at the end."""
        at, packed = self._at, self._packed
        data = at.state.unused_data if at.state.eof else at.state.unconsumed_tail
        if not data:
            data = packed.read(at.packed, min(_INPUT_BYTES, packed.size - at.packed))
            at.packed += len(data)
        if at.state.eof:  # Another gzip member may follow, or a tape's padding.
            while not (data := data.lstrip(b"\0")) and at.packed < packed.size:
                data = packed.read(at.packed, min(_INPUT_BYTES, packed.size - at.packed))
                at.packed += len(data)
            if not data:
                return False
            at.state = zlib.decompressobj(_GZIP_OR_ZLIB)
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
        if not at.state.eof and at.unpacked >= self._checkpoints[-1].unpacked + self._spacing:
            self._checkpoints.append(replace(at, state=at.state.copy()))
            if len(self._checkpoints) > _MOST_CHECKPOINTS:
                self._checkpoints, self._spacing = self._checkpoints[::2], 2 * self._spacing
        return True
