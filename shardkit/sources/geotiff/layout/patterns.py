"""The pattern that states how the files of scenes are laid out."""

import posixpath
import re
from collections.abc import Sequence

from shardkit.sources.geotiff.files import SCENE_SUFFIXES, RasterFile
from shardkit.sources.path_pattern import Parts, PathPattern, described

_PARTS = ("split", "label", "scene", "band", "date")


class ScenePattern(PathPattern):
    """A pattern of scenes' paths. Without `{scene}`, the rest of a path tells which scene it is."""

    def __init__(self, text: str) -> None:
        super().__init__(text, _PARTS)

    def parts_of(
        self, files: Sequence[RasterFile], inputs: str, notes: list[str]
    ) -> dict[RasterFile, Parts]:
        """The parts of the files that match, always with a scene among them.

        Paths are taken from each file's own input, or if none matches so, from the common folder.
        """
        paths = [file.relative[0] for file in files]
        if not any(map(self.match, paths)) and any(self.match(f.relative[1]) for f in files):
            paths = [file.relative[1] for file in files]
        matches = self.match_all(paths, inputs)
        notes += matches.notes
        found: dict[RasterFile, Parts] = {}
        for file, path, parts in zip(files, paths, matches.parts, strict=True):
            if parts is None:
                continue
            if self.names and not found:
                notes.append(f"The pattern reads {path} as {described(parts)}")
            found[file] = parts if "scene" in parts else {"scene": self._rest(file, path), **parts}
        return found

    def _rest(self, file: RasterFile, path: str) -> str:
        """A file's name without its band and its date."""
        match = self._greedy.fullmatch(path)
        varying = [name for name in ("band", "date") if name in self.names]
        if not (match and varying):
            return file.name
        rest = path
        for start, end in sorted(map(match.span, varying), reverse=True):
            rest = f"{rest[:start]}\0{rest[end:]}"
        for name in varying:
            if len(re.findall(rf"\{{{name}[:}}]", self.text)) > 1:
                rest = rest.replace(match[name], "\0")
        if rest.lower().endswith(SCENE_SUFFIXES):
            rest = posixpath.splitext(rest)[0]
        whole = file.relative[1].removesuffix(path) + rest
        folders = (re.sub(r"[_.-]?\0", "", folder).strip("_.-") for folder in whole.split("/"))
        return "/".join(filter(None, folders)) or "scene"
