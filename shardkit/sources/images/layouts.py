"""Which of the files that were found are the images and which their masks, as the layout tells."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.sources.images.listing import Listing, find_images
from shardkit.sources.images.masks import pair_masks, take_masks
from shardkit.sources.labelling.classes import Numbering
from shardkit.sources.labelling.folders import IMAGE_FOLDER, Layout, pattern_option, split_folders
from shardkit.sources.labelling.patterns import match_patterns, stated_layout
from shardkit.sources.labelling.request import Found, Request
from shardkit.sources.pairing import pair_by_name
from shardkit.sources.path_pattern import Parts
from shardkit.storage import paths
from shardkit.storage.naming import keys_for, without_suffix

_PARTS = ("split", "label", "key")
_BOX_FOLDERS = {"yolo": ("labels", "txt"), "voc": ("Annotations", "xml")}
_BOX_FILE = re.compile(r"(?:^|/)(?:labels/.*\.txt|Annotations/.*\.xml)$")
_MASK_CLASS = re.compile(
    r"(?:\w+[_-])?(?:masks|labels|annotations|segmentations?|trimaps|gt|gtfine|ground_?truths?)"
    r"(?:[_-]\w+)?",
    re.IGNORECASE,
)
_JPEG_NAME = re.compile(r"\.jpe?g$", re.IGNORECASE)
_VOC_SPLITS = re.compile(r"ImageSets/Segmentation/(?:train|val)\.txt$")
_VOC_MASKS = re.compile(r"/SegmentationClass(?:Aug)?/")


@dataclass
class Selection:
    """The images of a listing that a layout means, and the masks that may go with them."""

    listing: Listing
    names: list[str]
    """The images' names, without the folder that sets them apart from the masks."""
    parts: list[Parts] = field(default_factory=list)
    """For each image; empty if no pattern was given."""
    masks: Listing | None = None
    mask_parts: list[Parts] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def keep(self, places: list[int]) -> None:
        """Keep only the images at these places."""
        self.listing.keep(places)
        self.names = [self.names[place] for place in places]
        self.parts = [self.parts[place] for place in places] if self.parts else []

    def layout(self, where: str, request: Request) -> Layout | None:
        """The splits and classes, unless they are left for the folders to tell."""
        if self.parts and (request.class_depth != 1 or request.split_folders is not None):
            raise UsageError(
                "a pattern says which folders are classes and splits; "
                "leave out --class-depth and --split-folders"
            )
        if self.parts:
            return stated_layout(self.parts)
        if self.masks:  # Folders of scenes or of cities are no classes.
            splits = split_folders(where, self.names, request.split_folders)
            return Layout(splits, [""] * len(self.names))
        return None

    def keys(self, splits: Sequence[str]) -> list[str]:
        """The images' keys. Those from a pattern need only differ within each split."""
        names = self.listing.names
        if not any("key" in parts for parts in self.parts):
            return keys_for(names)
        pairs = zip(self.parts, names, strict=True)
        keys = [parts.get("key", without_suffix(name)) for parts, name in pairs]
        owners: dict[tuple[str, str], str] = {}
        for name, key, split in zip(names, keys, splits or [""] * len(keys), strict=True):
            owner = owners.setdefault((split, key), name)
            if owner is not name:
                raise DataError(
                    f"{owner} and {name} would both have the key {key!r}; write * for {{key}}"
                )
        return keys

    def mask_of_each(self) -> dict[int, str]:
        """The mask file of each image that has just one, by row. The others go into `faults`."""
        masks, listing = self.masks, self.listing
        assert masks
        if self.parts and self.mask_parts and "key" in self.parts[0].keys() & self.mask_parts[0]:
            paired = self._paired_by_parts(masks)
        else:
            paired = pair_masks(listing, self.names, masks, self.notes, self.faults)
        if _VOC_MASKS.search(masks.files[0]):  # Pascal VOC segments only some of its images.
            lacking = [fault for fault in self.faults if "has no mask" in fault]
            self.faults = [fault for fault in self.faults if "has no mask" not in fault]
            if lacking:
                first = next(name for row, name in enumerate(listing.names) if row not in paired)
                count = plural(len(lacking), "image")
                self.notes.append(f"Left out {count} with no mask, such as {first}")
        return paired

    def _paired_by_parts(self, masks: Listing) -> dict[int, str]:
        """Pairs in which all the parts that both patterns have are the same."""
        shared = [name for name in self.mask_parts[0] if all(name in each for each in self.parts)]
        by_parts = defaultdict(list)
        for file, parts in zip(masks.files, self.mask_parts, strict=True):
            by_parts[tuple(parts[name] for name in shared)].append(file)
        paired = {}
        for row, (file, parts) in enumerate(zip(self.listing.files, self.parts, strict=True)):
            fitting = by_parts.get(tuple(parts[name] for name in shared), [])
            if len(fitting) == 1:
                paired[row] = fitting[0]
            elif fitting:
                self.faults.append(f"{file} fits both {fitting[0]} and {fitting[1]}; remove one")
            else:
                self.faults.append(f"{file} has no mask with its key; add one")
        if not paired:
            raise DataError(self.faults[0])
        unused = sorted(set(masks.files).difference(paired.values()))
        if unused:
            count = plural(len(unused), "mask")
            self.notes.append(f"No image goes with {count}, such as {unused[0]}")
        return paired


def select(
    where: str,
    listing: Listing,
    patterns: Sequence[str],
    masks: paths.Inputs | None,
    mask_suffix: str | None,
    mask_pattern: str | None,
) -> Selection:
    """Divide a listing into images and masks. With a pattern, no folder is taken for masks."""
    if mask_pattern:
        if mask_suffix:
            raise UsageError("a mask pattern says how masks end; leave out --mask-suffix")
        selection = _with_matching_masks(where, listing, masks, mask_pattern)
    elif masks or mask_suffix or not patterns:
        found, names = take_masks(listing, masks, mask_suffix)
        selection = Selection(listing, names, masks=found)
    else:
        selection = Selection(listing, listing.names)
    if patterns:
        matches = match_patterns(patterns, _PARTS, listing.names, where)
        selection.keep([row for row, parts in enumerate(matches.parts) if parts is not None])
        selection.parts = [parts for parts in matches.parts if parts is not None]
        selection.notes += matches.notes
    elif selection.masks:
        _pass_over_other_annotations(selection)
    return selection


def _with_matching_masks(
    where: str, listing: Listing, inputs: paths.Inputs | None, pattern: str
) -> Selection:
    masks = find_images(inputs) if inputs else Listing(list(listing.files), list(listing.names))
    shown = paths.listed(inputs)[0] if inputs else where
    matches = match_patterns([pattern], _PARTS, masks.names, shown).parts
    masks.keep([row for row, parts in enumerate(matches) if parts is not None])
    taken = set(masks.files)
    listing.keep([row for row, file in enumerate(listing.files) if file not in taken])
    if not listing.files:
        raise UsageError(f"all the files in {where} match the mask pattern; make it narrower")
    parts = [each for each in matches if each is not None]
    return Selection(listing, listing.names, masks=masks, mask_parts=parts)


def _pass_over_other_annotations(selection: Selection) -> None:
    """Drop what repeats the names of images/ in a folder beside it, as SegmentationObject/ does."""
    names = selection.listing.names
    places = [_around_image_folder(name) for name in names]
    of_images = set(filter(None, places))

    def is_annotation(name: str) -> bool:
        parts = without_suffix(name).split("/")
        around = ((tuple(parts[:at]), tuple(parts[at + 1 :])) for at in range(len(parts) - 1))
        return not of_images.isdisjoint(around)

    dropped = {row for row, name in enumerate(names) if not places[row] and is_annotation(name)}
    if dropped:
        selection.notes.append(
            f"Passed over {plural(len(dropped), 'file')} named like the images but outside their "
            f"folder, such as {names[min(dropped)]}; --masks takes such a folder as the masks"
        )
        selection.keep([row for row in range(len(names)) if row not in dropped])


def _around_image_folder(name: str) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The folders before one such as images/, and the rest of the path without its suffix."""
    parts = without_suffix(name).split("/")
    for at in reversed(range(len(parts) - 1)):
        if IMAGE_FOLDER.fullmatch(parts[at]):
            return tuple(parts[:at]), tuple(parts[at + 1 :])
    return None


def refuse_boxes(where: str, listing: Listing) -> None:
    """Raise for the layouts of YOLO and Pascal VOC, whose labels are boxes in other files."""
    others = set(filter(_BOX_FILE.search, listing.others))
    for name in listing.names if others else ():
        around = _around_image_folder(name)
        if around is None:
            continue
        before, after = around
        for command, (folder, suffix) in _BOX_FOLDERS.items():
            boxes = f"{'/'.join([*before, folder, *after])}.{suffix}"
            if boxes in others:
                raise DataError(
                    f"{where} has boxes in files such as {boxes}; to keep them, run "
                    f"`shardkit convert {command} {shlex.quote(where)}`, or for the images alone "
                    f"add {pattern_option(name.split('/')[:-1], '*')}"
                )


def on_image_sets(found: Found) -> list[str]:
    """A note on the lists in which Pascal VOC states the splits of its segmented images."""
    lists = [file for name, file in found.others.items() if _VOC_SPLITS.search(name)]
    flags = " ".join(f"--labels {shlex.quote(path)}" for path in lists)
    return [f"For the splits that it comes with, add {flags}"] if len(lists) == 2 else []


def check_class_folders(found: Found, numbering: Numbering) -> list[str]:
    """Raise if a class folder holds the masks of the other images. A note if it only may."""
    suspects = list(filter(_MASK_CLASS.fullmatch, numbering.numbers))
    if len(suspects) != 1:
        return []
    folder = suspects[0]
    masks = [name for name in found.names if f"/{folder}/" in f"/{name}"]
    images = [name for name in found.names if f"/{folder}/" not in f"/{name}"]
    if all(map(_JPEG_NAME.search, masks)) or not 0 < len(images) <= 2 * len(masks):
        return []
    pairs = pair_by_name(list(map(without_suffix, images)), list(map(without_suffix, masks)))
    if sum(len(fitting) == 1 for fitting in pairs) > len(images) / 2:
        way_out = f"add --mask-pattern {shlex.quote(f'**/{folder}/**')}"
    elif _inner_folders(masks) == _inner_folders(images) != {""}:
        way_out = "give --pattern and --mask-pattern, each with {key} for the name that they share,"
    else:
        return [f"{folder}/ is taken for a class; if it holds masks, see --masks"]
    above = f"/{masks[0]}".partition(f"/{folder}/")[0].split("/")[1:]
    raise DataError(
        f"{found.where}: {folder}/ would be a class, and its files are laid out like the other "
        f"images; {way_out} if they are their masks, "
        f"or {pattern_option(above, '{label}/**')} if it is a class"
    )


def _inner_folders(names: Sequence[str]) -> set[str]:
    return {"/".join(name.split("/")[1:-1]) for name in names}
