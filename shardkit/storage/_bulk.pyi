from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

def read_files(paths: list[str], largest: int, /) -> list[bytes | None]:
    """The content of each file, or None for one that is larger or cannot be read."""

def stat_files(paths: list[str], /) -> list[tuple[int, int] | None]:
    """The size of each file and when it was changed, in nanoseconds, or None if that fails."""

def read_samples(
    indices: NDArray[np.int64],
    slots: NDArray[np.int64],
    starts: NDArray[np.int64],
    open_shard: Callable[[int], tuple[Any, int, int, int, Any, bytes, bytes]],
    wanted: tuple[tuple[int, int, Any, Any], ...],
    features: tuple[tuple[bytes, int], ...],
    /,
) -> bool:
    """Put values of sample `indices[i]` into row `slots[i]` of their columns.

    Args:
        starts: The index of each shard's first sample, and then the number of all samples.
        open_shard: Gives a file, its descriptor, size and `st_ctime_ns`, and its table's `packed`
            form.
        wanted: A `BulkValue` and a column for each value, in the order of their places.
        features: The name and kind of each feature, if the samples are Examples.

    Returns:
        False if a read failed, a value is damaged or a file has another `st_ctime_ns` afterwards.
        The columns then hold anything.
    """

def parse_tar_index(
    lines: bytes, extensions: tuple[tuple[bytes, int], ...], values: int, /
) -> bytearray | None:
    """An int64 table of shape (values + 1, 2, samples), from some whole lines of an index.

    Each extension comes with the number of the value that it holds. A value gets its member's
    offset and size, or zeros. Last come the offset of each sample's first member and the size of
    its stem. The result is None if the lines are malformed, or a sample has a value twice.
    """
