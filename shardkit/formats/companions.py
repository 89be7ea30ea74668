"""Files that may lie beside other tools' shards."""

from shardkit.storage.paths import Location
from shardkit.storage.retries import DeniedError


def is_present(path: Location) -> bool:
    """Whether a file that need not exist does. A store may deny one that is absent."""
    try:
        return path.is_file()
    except (DeniedError, PermissionError):
        return False
