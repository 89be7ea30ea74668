"""The progress bar that long operations show on stderr."""

import time
from typing import Self

from tqdm.std import TqdmDefaultWriteLock, tqdm  # type: ignore[attr-defined]

from shardkit.base.units import format_size


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # The monitor thread would outlive the bar and rule out forked workers.


# Only the part of tqdm's lock that is for threads. Making the part for processes would fix
# multiprocessing's start method, which the user could then no longer set.
_Bar.set_lock(TqdmDefaultWriteLock.th_lock)


class Progress:
    """A bar that counts items and bytes. With `show=None` it appears only on a terminal."""

    def __init__(self, action: str, total: int, unit: str, show: bool | None) -> None:
        hidden = None if show is None else not show
        self._bar = _Bar(desc=action, total=total, unit=f" {unit}", disable=hidden, leave=False)
        self._bytes = 0
        self._started = time.perf_counter()

    def advance(self, items: int, size: int) -> None:
        """Count the items and bytes done since the last call."""
        self._bytes += size
        rate = self._bytes / (time.perf_counter() - self._started)
        self._bar.set_postfix_str(
            f"{format_size(self._bytes)}, {format_size(rate)}/s", refresh=False
        )
        self._bar.update(items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()
