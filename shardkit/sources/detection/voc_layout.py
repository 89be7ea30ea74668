"""Finding the parts of a Pascal VOC dataset: each annotation's image, and the splits."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.detection.tree import Members, Tree, read_lines
from shardkit.sources.detection.voc_file import VocFile, read_voc_file
from shardkit.sources.labelling.matching import ImageNames, looks_like_a_file
from shardkit.storage import paths
from shardkit.storage.naming import without_suffix
from shardkit.storage.paths import Location

_MASK_FOLDER = re.compile(r"(?:^|/)(?:segmentation(?:class|object)\w*|masks?)/", re.IGNORECASE)
_FOLDER_OF_A_KIND = re.compile(
    r"(?<![^/])(?:annotations?|labels|xmls?|jpegimages|images?|imgs?|data)/", re.IGNORECASE
)
_IMAGE_SET = re.compile(r"(.*?)(?<![^/])ImageSets/(?:Main/)?([^/]+)\.txt", re.IGNORECASE)


def _identifier(name: str) -> str:
    """What an image and its annotation share: the path less Annotations/ or JPEGImages/."""
    return _FOLDER_OF_A_KIND.sub("", without_suffix(name))


class VocLayout:
    """A dataset's files, given its folder, which may hold several years.

    Attributes:
        annotations: The content of each annotation file, or what is wrong with it.
        members: The annotation files of each split. One that is listed may not be there.
    """

    def __init__(self, root: Location, image_sets: Sequence[str] | None) -> None:
        self.tree = tree = Tree(root)
        names = tree.named(r"[^/]*\.xml")
        read = paths.for_each(read_voc_file, [tree.location(name) for name in names])
        self.annotations = {name: each for name, each in zip(names, read, strict=True) if each}
        if not self.annotations:
            raise DataError(
                f"{root} holds no VOC annotations; give the folder that holds both the images and "
                "their XML files, such as VOC2012/"
            )
        tree.note("Passed over {} of another kind", "XML file", set(names) - set(self.annotations))
        self._images = ImageNames([name for name in tree.images if not _MASK_FOLDER.search(name)])
        self._by_identifier: defaultdict[str, list[str]] = defaultdict(list)
        for image in self._images.names:
            self._by_identifier[_identifier(image)].append(image)

        members = self._listed_splits(image_sets) or tree.by_folder(list(self.annotations))
        self.members = tree.without_repeats(members)
        used = {name for names in self.members.values() for name in names}
        tree.note("Left out {} in no image set", "annotation", self.annotations.keys() - used)
        annotated = {image for name in self.annotations for image in self.images_of(name)}
        tree.note("Left out {} with no annotation", "image", set(self._images.names) - annotated)

    def images_of(self, annotation: str) -> list[str]:
        """The images that fit a file's own name, or else the name in it, which is often stale."""
        content = self.annotations[annotation]
        stated = content.image_name if isinstance(content, VocFile) else ""
        found = self._by_identifier.get(_identifier(annotation), [])
        for name in (posixpath.basename(without_suffix(annotation)), stated):
            if name and not found:
                found = [self._images.names[number] for number in self._images.find(name)]
        as_stated = [image for image in found if posixpath.basename(image) == stated]
        return as_stated or found

    def _listed_splits(self, chosen: Sequence[str] | None) -> Members:
        """The splits that ImageSets/Main gives. Lists of one name in several years are joined."""
        lists = defaultdict(list)
        for name in self.tree.others:
            if match := _IMAGE_SET.fullmatch(name):
                lists[match[2]].append((match[1], name))
        for split in chosen or ():
            if split not in lists:
                present = ", ".join(_usual_sets(list(lists))) or "none"
                raise UsageError(f"{self.tree.root} has no image set {split!r}; it has {present}")
        members: Members = {}
        for split in chosen or _usual_sets(list(lists)):
            for year, name in lists[split]:
                listed = self._annotations_in_list(year, name)
                if self.annotations.keys() & listed:
                    members.setdefault(split, []).extend(listed)
                else:
                    self.tree.notes.append(f"Left out {name}, which lists no annotated image")
        if lists and not members:
            raise DataError(
                f"{self.tree.root}: no image in ImageSets has an annotation of its name; "
                "mend the lists, or remove them to take all the images"
            )
        if members:
            self.tree.notes.append(f"Took the image sets {', '.join(members)}")
        return members

    def _annotations_in_list(self, year: str, name: str) -> list[str]:
        """The annotation files that a list names. One that is not there stays as it is written."""
        by_identifier = {_identifier(each): each for each in self.annotations}
        listed = []
        for line in read_lines(self.tree.location(name)):
            written, _, mark = line.rpartition(" ")
            if mark == "-1":  # A list for one class marks the images without it.
                continue
            stem = written.strip() if written and mark in ("0", "1") else line
            path = year + stem.replace("\\", "/")
            identifier = _identifier(path if looks_like_a_file(path) else f"{path}.xml")
            listed.append(by_identifier.get(identifier, f"{stem} in {name}"))
        return listed


def _usual_sets(names: Sequence[str]) -> list[str]:
    """The image sets less those for one class, such as cat_val, and less a redundant trainval."""
    whole = [name for name in names if "_" not in name or name.rpartition("_")[2] not in names]
    if "train" in whole and "val" in whole:
        return [name for name in whole if name != "trainval"]
    return whole
