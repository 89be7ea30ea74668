"""Splits and classes from the folders that images lie in."""

from collections.abc import Sequence

from shardkit.base.errors import DataError
from shardkit.sources.labelling.classes import SingleLabels
from shardkit.storage.naming import is_split_name


def has_split_folders(where: str, names: Sequence[str], given: bool | None) -> bool:
    """Whether the first-level folders are splits: as `given`, or else by their names."""
    tops = {name[: name.find("/") + 1] for name in names}  # With the slash; "" for a loose image.
    if given and "" in tops:
        raise DataError(f"{where} has images beside its split folders; move them into one")
    if given is not None:
        return given
    splits = sorted(top for top in tops if is_split_name(top.removesuffix("/")))
    others = tops.difference(splits)
    if len(splits) > 1 and others:
        raise DataError(
            f"{where} holds {' and '.join(splits)}, which look like splits, and also "
            f"{min(others) or 'loose images'}; say which with --split-folders or --no-split-folders"
        )
    return not others


def from_folders(
    names: Sequence[str], files: Sequence[str], empty: Sequence[str], skip: int, depth: int
) -> SingleLabels:
    """Label images by their folders: a class is `depth` levels, below `skip` levels of splits."""
    folders = [name.rpartition("/")[0] for name in names]
    levels = {folder: folder.split("/") for folder in dict.fromkeys(folders)}
    split_of = {folder: "/".join(parts[:skip]) for folder, parts in levels.items()}
    class_of = {folder: "/".join(parts[skip : skip + depth]) for folder, parts in levels.items()}
    labelled_splits = {split_of[folder] for folder, name in class_of.items() if name}
    for folder, name in class_of.items():
        if not name and split_of[folder] in labelled_splits:
            raise DataError(
                f"{files[folders.index(folder)]} lies beside the class folders, so it has no "
                "label; move it into one, or out of the input"
            )
    # A class with no images keeps its number, as it has one in other copies of the layout.
    vacant = []
    if labelled_splits:
        vacant = sorted(_classes_among(empty, skip, depth).difference(class_of.values()))
    labelling = SingleLabels.of_names([class_of[folder] for folder in folders], vacant)
    labelling.notes += [f"Class {name} has no images" for name in vacant]
    deeper = [folder for folder, parts in levels.items() if len(parts) > skip + depth]
    if deeper:
        labelling.notes.append(
            f"Folders such as {deeper[0]} count as part of their class; "
            f"--class-depth {depth + 1} makes them classes"
        )
    return labelling


def _classes_among(folders: Sequence[str], skip: int, depth: int) -> set[str]:
    """The class names of those folders that lie just as deep as a class does."""
    levels = [folder.split("/") for folder in folders]
    return {"/".join(parts[skip:]) for parts in levels if len(parts) == skip + depth}
