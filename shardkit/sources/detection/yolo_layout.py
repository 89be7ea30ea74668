"""Finding the parts of a YOLO dataset: its description, class names, label files and splits."""

import posixpath
import re
from collections.abc import Sequence

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.detection import yolo_config
from shardkit.sources.detection.tree import Members, Tree, read_lines
from shardkit.sources.detection.yolo_config import YoloConfig
from shardkit.sources.labelling.class_list import ClassList, Reading
from shardkit.sources.labelling.matching import ImageNames
from shardkit.storage import paths
from shardkit.storage.naming import is_split_name, without_suffix
from shardkit.storage.paths import Location
from shardkit.storage.text import read_text

_IMAGE_FOLDER = re.compile(r"(.*/|)(?:images|jpegimages)/(.*)", re.IGNORECASE)
_CLASS_FILES = r"classes\.txt|[^/]*\.names|_darknet\.labels"
_SPLIT_LISTS = r"(?:train|val|valid|validation|test)\.txt"


class YoloLayout:
    """A dataset's files, given its folder or its YAML file.

    Attributes:
        label_files: The name of the label file of each image that has one.
        members: The images of each split.
    """

    def __init__(self, given: Location) -> None:
        self.config: YoloConfig | None
        if given.name.lower().endswith(yolo_config.SUFFIXES):
            self.config = YoloConfig.read(given)
            self.tree, self._base = Tree(_folder_of(self.config)), ""
        else:
            self.tree = Tree(given)
            self._base, self.config = self._find_config()
        self._texts = {name.lower(): name for name in self.tree.named(r"[^/]*\.txt")}
        self.label_files = self._pair_labels()
        self.members = self.tree.without_repeats(self._listed_splits() or self._folder_splits())
        used = {name for names in self.members.values() for name in names}
        self.tree.note("Left out {} in no split", "image", self.tree.images.keys() - used)

    def _find_config(self) -> tuple[str, YoloConfig | None]:
        """The folder of the topmost YAML file that describes a dataset, and what it says."""
        names = self.tree.named(r"data(?:set)?\.ya?ml") or self.tree.named(r"[^/]*\.ya?ml")
        read = {name: YoloConfig.read(self.tree.location(name)) for name in names}
        configs = {name: config for name, config in read.items() if config.names}
        if not configs:
            return "", None
        first, *others = sorted(configs, key=lambda name: name.count("/"))
        if others and others[0].count("/") == first.count("/"):
            raise UsageError(
                f"{self.tree.root} has both {first} and {others[0]}; give one of them as the input"
            )
        return posixpath.dirname(first), configs[first]

    def class_names(self) -> list[str]:
        """The dataset's own names. There may be none. Raises if two files differ on them."""
        if self.config and self.config.names:
            self.tree.notes.append(f"Took the class names from {self.config.path.name}")
            return self.config.names
        files = [self.tree.location(name) for name in self.tree.named(_CLASS_FILES)]
        if not files:
            return []
        names = _read_names(files[0])
        for other in files[1:]:
            if _read_names(other) != names:
                raise DataError(f"{files[0]} and {other} differ; choose one with --classes")
        self.tree.notes.append(f"Took the class names from {files[0].name}")
        return names

    def _pair_labels(self) -> dict[str, str]:
        """A label file has its image's name, in labels/ in place of images/, or beside it."""
        paired = {}
        for image in self.tree.images:
            beside = f"{without_suffix(image)}.txt".lower()
            places = [_IMAGE_FOLDER.sub(r"\1labels/\2", beside, count=1), beside]
            found = [self._texts[place] for place in places if place in self._texts]
            if found:
                paired[image] = found[0]
        if not paired:
            raise DataError(
                f"{self.tree.root}: no image has a YOLO label file; for images/train/a.jpg it is "
                "labels/train/a.txt, so give the folder that holds both images/ and labels/"
            )
        in_labels = {name for name in self._texts.values() if "/labels/" in f"/{name.lower()}"}
        unused = in_labels.difference(paired.values(), self.tree.named(_CLASS_FILES))
        self.tree.note("No image goes with {}", "label file", unused)
        return paired

    def _folder_splits(self) -> Members:
        """Where labelled images lie in images/, pictures elsewhere are plots and the like."""
        names = list(self.tree.images)
        if all(map(_IMAGE_FOLDER.match, self.label_files)):
            names = list(filter(_IMAGE_FOLDER.match, names))
        return self.tree.by_folder(names)

    def _listed_splits(self) -> Members:
        """The splits that the YAML file gives, or else lists such as train.txt at the top."""
        if self.config and self.config.splits:
            stated = self.config.splits
        else:
            lists = set(self.tree.named(_SPLIT_LISTS)).difference(self.label_files.values())
            stated = {without_suffix(name): [name] for name in sorted(lists) if "/" not in name}
        members: Members = {}
        for split, places in stated.items():
            for place in places:
                found = self._images_at(place)
                if found:
                    members.setdefault(split, []).extend(found)
                else:
                    self.tree.notes.append(f"Found no images at {place} for the split {split}")
        return members

    def _images_at(self, written: str) -> list[str]:
        """The images in a folder or a list. Its leading folders may be those of another machine."""
        parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".")]
        for start in range(max(len(parts), 1)):
            place = posixpath.join(self._base, *parts[start:])
            if place.lower() in self._texts:
                return self._images_in_list(self._texts[place.lower()])
            folder = posixpath.join(place, "")
            found = [name for name in self.tree.images if name.startswith(folder)]
            if found or (parts and is_split_name(parts[start])):  # The rest is not this split's.
                return found
        return []

    def _images_in_list(self, name: str) -> list[str]:
        """The images that a list names. One that is not there stays as it is written."""
        images = ImageNames(list(self.tree.images))
        listed = []
        for line in read_lines(self.tree.location(name)):
            fitting = images.find(line)
            listed.append(images.names[fitting[0]] if len(fitting) == 1 else line)
        return listed


def _folder_of(config: YoloConfig) -> Location:
    """The folder that a YAML file names, if that is on this machine, and else the file's own."""
    here = config.path.absolute().parent
    if config.folder and not paths.is_remote(here) and (here / config.folder).is_dir():
        return here / config.folder
    return here


def stated_classes(given: paths.PathLike | Sequence[str]) -> ClassList:
    """The classes that the user gives, perhaps in one of YOLO's own kinds of file."""
    if isinstance(given, str) or not isinstance(given, Sequence):
        path = paths.locate(given)
        if path.name.lower().endswith(yolo_config.SUFFIXES):
            return ClassList(path.name, [Reading(YoloConfig.read(path).names)])
        if re.fullmatch(_CLASS_FILES, path.name, re.IGNORECASE):
            return ClassList(path.name, [Reading(_read_names(path))])
    return ClassList.of(given)


def _read_names(path: Location) -> list[str]:
    """The names in a file in which a class's number is that of its line."""
    names = [line.strip() for line in read_text(path).rstrip().split("\n")]
    if "" in names:
        raise DataError(
            f"{path}: line {names.index('') + 1} is empty, so the numbers of the classes are in "
            "doubt; remove it, or put a name there"
        )
    return names
