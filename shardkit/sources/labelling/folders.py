"""Splits and classes from the folders that files lie in, where no pattern states them."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from shardkit.base.errors import DataError
from shardkit.storage.naming import is_split_name

IMAGE_FOLDER = re.compile(r"images?|imgs?|jpegimages", re.IGNORECASE)
"""The names of folders that say only what kind of file they hold."""
_SPLIT_OF_IMAGES = re.compile(r"(.+)([_ -](?:images?|imgs?))", re.IGNORECASE)


@dataclass
class Layout:
    """What the paths of some files say about them."""

    splits: list[str]
    """For each file; empty if there are no splits."""
    classes: list[str]
    """For each file, with "" for none."""
    vacant: list[str] = field(default_factory=list)
    """Classes that have a folder and no files. They keep their numbers, as in other copies."""
    wrapped: set[str] = field(default_factory=set)
    """The splits whose files all lie in a folder such as images/."""
    notes: list[str] = field(default_factory=list)


def split_folders(where: str, names: Sequence[str], given: bool | None) -> list[str]:
    """Each file's first-level folder if those are splits: as `given`, or else by their names."""
    tops = {name[: name.find("/") + 1] for name in names}  # With the slash; "" for a loose image.
    if given and "" in tops:
        raise DataError(f"{where} has images beside its split folders; move them into one")
    splits = sorted(top for top in tops if is_split_name(top.removesuffix("/")))
    others = tops.difference(splits)
    if given is None and len(splits) > 1 and others:
        raise DataError(
            f"{where} holds {' and '.join(splits)}, which look like splits, and also "
            f"{min(others) or 'loose images'}; say which with --split-folders or --no-split-folders"
        )
    are_splits = not others if given is None else given
    return [name.partition("/")[0] for name in names] if are_splits else []


def read_folders(
    where: str, names: Sequence[str], empty: Sequence[str], are_splits: bool | None, depth: int
) -> Layout:
    """The layout in which a class is `depth` levels of folders, below any splits."""
    folder_of = [name.rpartition("/")[0] for name in names]
    levels = {folder: folder.split("/") if folder else [] for folder in dict.fromkeys(folder_of)}
    # A greater depth is the user's own count, from the input down.
    outer = _outer_folders(list(levels.values())) if depth == 1 and are_splits is None else []
    prefix = "".join(f"{folder}/" for folder in outer)
    splits = split_folders(where, [name.removeprefix(prefix) for name in names], are_splits)
    layout = Layout(splits, [])
    by_split = defaultdict(list)
    for folder, parts in levels.items():
        by_split[parts[len(outer)] if splits else ""].append(folder)

    class_of: dict[str, str] = {}
    vacant: set[str] = set()
    for split, folders in by_split.items():
        above = [*outer, split] if split else outer
        inside = [levels[folder][len(above) :] for folder in folders]
        if split and depth == 1 and _is_wrapped(inside, split):
            above = [*above, inside[0][0]]
            layout.wrapped.add(split)
        below = {folder: levels[folder][len(above) :] for folder in folders}
        class_of |= {folder: "/".join(parts[:depth]) for folder, parts in below.items()}
        vacant |= _classes_among(empty, above, depth)
        _refuse_loose_files(where, below, names, folder_of)
        if depth == 1:
            _refuse_false_classes(where, {class_of[folder] for folder in folders}, above, split)
        layout.notes += _on_deeper_folders(below, above, depth)
    layout.notes = layout.notes[:1]
    if outer or layout.wrapped:
        example = next(name for name in names if outer or name.split("/")[0] in layout.wrapped)
        skipped = "/".join(outer or example.split("/")[:2])
        layout.notes.append(f"The folder {skipped}/ only holds the files, so it is not a class")
    layout.classes = [class_of[folder] for folder in folder_of]
    if any(class_of.values()):
        tops = [[*outer, split] for split in _classes_among(empty, outer, 1)] if splits else []
        vacant = vacant.union(*(_classes_among(empty, top, depth) for top in tops))
        layout.vacant = sorted(vacant.difference(class_of.values()))
    return layout


def _only_folder(levels: Sequence[list[str]]) -> str | None:
    """The one folder that all these paths begin with."""
    firsts = {parts[0] if parts else None for parts in levels}
    return firsts.pop() if len(firsts) == 1 else None


def _outer_folders(levels: Sequence[list[str]]) -> list[str]:
    """The folders around everything that are no class: images/, or one that holds the splits."""
    folder = _only_folder(levels)
    if folder is None or is_split_name(folder):
        return []
    inside = [parts[1:] for parts in levels]
    holds_splits = all(parts and is_split_name(parts[0]) for parts in inside)
    further = _outer_folders(inside)
    return [folder, *further] if further or holds_splits or IMAGE_FOLDER.fullmatch(folder) else []


def _is_wrapped(levels: Sequence[list[str]], split: str) -> bool:
    """Whether all of a split lies in val/images/ or in val/val/."""
    folder = _only_folder(levels)
    return folder is not None and (folder == split or bool(IMAGE_FOLDER.fullmatch(folder)))


def _classes_among(folders: Sequence[str], above: list[str], depth: int) -> set[str]:
    """The class names of those folders that lie just where a class does."""
    levels = [folder.split("/") for folder in folders]
    inside = [parts[len(above) :] for parts in levels if parts[: len(above)] == above]
    return {"/".join(parts) for parts in inside if len(parts) == depth}


def _refuse_loose_files(
    where: str, below: dict[str, list[str]], names: Sequence[str], folder_of: Sequence[str]
) -> None:
    loose = [folder for folder, parts in below.items() if not parts]
    if loose and len(below) > 1:
        raise DataError(
            f"{where}: {names[folder_of.index(loose[0])]} lies beside the class folders, so it has "
            "no label; move it into one, or out of the input, or state the layout with --pattern"
        )


def pattern_option(above: Sequence[str], rest: str) -> str:
    """The `--pattern` for what lies below some folders, of which any may be a split."""
    folders = ["{split}" if is_split_name(folder) else folder for folder in above]
    return f"--pattern {shlex.quote('/'.join([*folders, rest]))}"


def _refuse_false_classes(
    where: str, classes: Collection[str], above: list[str], split: str
) -> None:
    """Raise for folders such as images/ or train_images/, which would pass for classes."""
    for name in sorted(classes):
        match = _SPLIT_OF_IMAGES.fullmatch(name)
        if IMAGE_FOLDER.fullmatch(name):
            meaning, rest = "only those in it", f"{name}/**"
        elif match and is_split_name(match[1]) and not split:
            meaning, rest = "such folders as splits", f"{{split}}{match[2]}/**"
        else:
            continue
        raise DataError(
            f"{where}: the folder {'/'.join([*above, name])}/ would be a class, and is not named "
            f"like one; add {pattern_option(above, rest)} to take {meaning}, "
            f"or {pattern_option(above, '{label}/**')} if it is a class"
        )


def _on_deeper_folders(below: dict[str, list[str]], above: list[str], depth: int) -> list[str]:
    deeper = {folder: parts[depth] for folder, parts in below.items() if len(parts) > depth}
    if all(map(IMAGE_FOLDER.fullmatch, deeper.values())):
        return []
    if depth == 1 and all(map(is_split_name, deeper.values())):
        way_out = f"{pattern_option(above, '{label}/{split}/**')} makes them splits"
    elif any(not is_split_name(folder) for folder in above):
        way_out = f"{pattern_option(above, '*/{label}/**')} makes them classes"
    else:
        way_out = f"--class-depth {depth + 1} makes them classes"
    return [f"Folders such as {next(iter(deeper))} count as part of their class; {way_out}"]
