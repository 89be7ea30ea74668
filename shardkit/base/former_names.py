"""The names that modules had in the first release, which imports and pickles may still use."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_PACKAGES = {
    "base": ("errors", "version"),
    "core": ("fields", "schema", "source"),
    "datasets": ("dataset", "manifest", "opening"),
}
_PRESENT_NAMES = {
    f"shardkit.{module}": f"shardkit.{package}.{module}"
    for package, modules in _PACKAGES.items()
    for module in modules
} | {
    "shardkit.joining": "shardkit.core.joins",
    "shardkit.sources.images.coco": "shardkit.sources.detection.coco",
    "shardkit.sources.images.coco_file": "shardkit.sources.detection.coco_file",
}


class FormerNames:
    """An import hook that answers for the former names alone, each with its present module."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        """The spec of a former name, or None to leave the name to other finders."""
        return ModuleSpec(name, self) if name in _PRESENT_NAMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python to make a placeholder, which `exec_module` replaces."""

    def exec_module(self, placeholder: ModuleType) -> None:
        """Put the present module in the placeholder's place."""
        name = placeholder.__name__
        sys.modules[name] = importlib.import_module(_PRESENT_NAMES[name])
