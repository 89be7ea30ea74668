"""The segments at the start of a JPEG file."""

from collections.abc import Iterator

JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
START_OF_SCAN, APP1 = 0xDA, 0xE1


def segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker of each segment, and the start and end of its content.

    The last is the first scan's header. Raises IndexError if the file ends before it.
    """
    position, marker = 2, 0
    while marker != START_OF_SCAN:
        marker = jpeg[position + 1]
        end = position + 2 + (jpeg[position + 2] << 8 | jpeg[position + 3])
        yield marker, position + 4, end
        position = end
