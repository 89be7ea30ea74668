"""Using what a dependency does not promise, with a clear error on a version that lacks it."""

import operator
import sys
from typing import Any, NamedTuple

from shardkit.base.errors import UnsupportedVersionError


class PrivateApi(NamedTuple):
    """The private parts of one package that shardkit cannot do without."""

    package: str
    """Its name at import."""
    tested_version: str
    purpose: str
    """What they are needed for, worded to follow "to"."""

    def get(self, owner: object, path: str) -> Any:
        """An attribute by its dotted path. Raises UnsupportedVersionError if it is absent."""
        try:
            return operator.attrgetter(path)(owner)
        except AttributeError:
            raise self._lacks(path) from None

    def _lacks(self, path: str) -> UnsupportedVersionError:
        version = getattr(sys.modules.get(self.package), "__version__", "of this version")
        return UnsupportedVersionError(
            f"{self.package} {version} has no {path}, which shardkit needs to {self.purpose}; "
            f"install version {self.tested_version} of it, or a later shardkit"
        )
