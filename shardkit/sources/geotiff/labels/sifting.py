"""Leaving out tiles with few labelled pixels, but for a share of them."""

from dataclasses import dataclass

from shardkit.base.errors import UsageError
from shardkit.base.randomness import make_key, uniform
from shardkit.core.source import Omitted


@dataclass(frozen=True)
class Sieve:
    """Which tiles are empty, and what share of those is kept all the same."""

    min_labelled: float
    keep_empty: float

    @classmethod
    def checked(cls, min_labelled: float, keep_empty: float | None) -> "Sieve | None":
        """A sieve from the user's arguments; None if every tile is kept."""
        if not (0 <= min_labelled <= 1 and 0 <= (keep_empty or 0) <= 1):
            raise UsageError("min_labelled and keep_empty are fractions from 0 to 1")
        return (
            cls(min_labelled, keep_empty or 0) if min_labelled or keep_empty is not None else None
        )

    def require_kept(self, key: str, share_labelled: float) -> None:
        """Raise `Omitted` for an empty tile, unless its key draws it."""
        if share_labelled > 0 and share_labelled >= self.min_labelled:
            return
        if uniform(make_key("empty tiles", key), 1).item() >= self.keep_empty:
            how_few = f"under {100 * self.min_labelled:g}%" if self.min_labelled else "no"
            raise Omitted(f"with {how_few} labelled pixels")
