"""Files derived from data that may be read-only, such as indexes. Deleting them loses nothing."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from shardkit.storage.reading import checksum
from shardkit.storage.writing import write_atomically


def cached(sources: Sequence[Path], purpose: str, make: Callable[[], bytes]) -> Path:
    """A file with what `make` returns, made again whenever a source changes."""
    states = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in sources]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardkit"
    path = folder / checksum(ascii((purpose, states)).encode())
    if not path.exists():
        content = make()
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    return path
