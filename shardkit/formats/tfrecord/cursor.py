"""Stepping through the features of shardkit's own Examples, many records at a time.

The features come in a known order, so nothing is parsed in general: one regular expression for each
feature matches all that precedes its value.
"""

import operator
import re
from collections.abc import Callable, Sequence

import numpy as np

from shardkit.base.errors import DataError
from shardkit.formats.extents import Extents
from shardkit.formats.protobuf import decode_varint, wrap
from shardkit.formats.tfrecord.features import Feature
from shardkit.formats.tfrecord.framing import HEADER_BYTES
from shardkit.storage.reading import File

_WINDOW = 4096  # Holds a small record whole, and the small features of a large one.
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"

HeaderMatcher = Callable[[bytes, int], re.Match[bytes] | None]
"""Matches, at a position, all that precedes a feature's value. Group 1 is the value's length."""


def header_matchers(features: Sequence[Feature]) -> list[HeaderMatcher]:
    """A matcher for each feature of a record.

    The first starts at the record's frame, and each other where the previous value ends.
    """
    patterns = [_entry_pattern(feature) for feature in features]
    frame_header = rb"(?s:.{%d})" % HEADER_BYTES
    feature_map = _tag(1) + _LENGTH
    patterns[0] = frame_header + feature_map + patterns[0]
    return [re.compile(pattern).match for pattern in patterns]


def _entry_pattern(feature: Feature) -> bytes:
    """The five nested protobuf fields before a value, with the feature's name and kind."""
    name = feature.name.encode()
    map_entry = _tag(1) + _LENGTH
    map_key = re.escape(wrap(1, len(name)) + name)
    map_value = _tag(2) + _LENGTH
    value_list = _tag(feature.kind) + _LENGTH
    value = _tag(1) + b"(" + _LENGTH + b")"
    return map_entry + map_key + map_value + value_list + value


def _tag(number: int) -> bytes:
    """A pattern for the first byte of a length-delimited protobuf field."""
    return re.escape(wrap(number, 0)[:1])


class Cursor:
    """A place in each of some records, all at the same feature.

    It holds a window of each record's bytes, which moves when a header lies beyond it. Every list
    here has an entry for each record, and is worked on by `map` to keep the loops in C.
    """

    def __init__(self, file: File, records: Extents) -> None:
        offsets, sizes = records.offsets.tolist(), records.sizes.tolist()
        self._file = file
        self._record_ends: list[int] = list(map(operator.add, offsets, sizes))
        self._window_offsets: list[int] = offsets
        self._windows = file.read_many(offsets, [min(size, _WINDOW) for size in sizes])
        # The bounds of the current value count from the start of the window.
        self._value_starts = [0] * len(offsets)
        self._value_ends = [0] * len(offsets)

    def advance(self, match: HeaderMatcher) -> None:
        """Move on to the next feature. Raises DataError unless `match` finds it in every record."""
        in_window = map(match, self._windows, self._value_ends)
        headers = [
            header or self._match_in_next_window(row, match) for row, header in enumerate(in_window)
        ]
        sizes = [decode_varint(header[1]) for header in headers]
        self._value_starts = [header.end() for header in headers]
        self._value_ends = list(map(operator.add, self._value_starts, sizes))
        ends_in_file = map(operator.add, self._window_offsets, self._value_ends)
        if any(map(operator.gt, ends_in_file, self._record_ends)):
            raise _unexpected_record(self._window_offsets[0])

    def _match_in_next_window(self, row: int, match: HeaderMatcher) -> re.Match[bytes]:
        """Move one record's window to where its current value ends, and match there."""
        offset = self._window_offsets[row] + self._value_ends[row]
        left_in_record = max(0, self._record_ends[row] - offset)
        self._window_offsets[row] = offset
        self._windows[row] = self._file.read(offset, min(left_in_record, _WINDOW))
        header = match(self._windows[row], 0)
        if not header:
            raise _unexpected_record(offset)
        return header

    def extents(self) -> Extents:
        """Where the current feature's values lie in the file."""
        starts = np.array(self._value_starts)
        return Extents(starts + self._window_offsets, self._value_ends - starts)

    def values(self) -> list[bytes]:
        """The current feature's values. Only those that reach past their window cost a read."""
        read = self._file.read
        spans = zip(
            self._windows, self._window_offsets, self._value_starts, self._value_ends, strict=True
        )
        return [
            window[start:end] if end <= len(window) else read(offset + start, end - start)
            for window, offset, start, end in spans
        ]


def _unexpected_record(offset: int) -> DataError:
    return DataError(
        f"the record near offset {offset} lacks the features that the manifest lists; "
        "run `shardkit verify`"
    )
