"""Other readings of a layout: what the paths seem to say, and the option that takes them so.

None of them is taken unasked, since each file as a scene of its own may be just what is meant.
"""

import re
import shlex
from collections.abc import Iterator, Sequence

from shardkit.base.units import plural
from shardkit.sources.geotiff.files import RasterFile
from shardkit.sources.geotiff.layout.places import Place
from shardkit.sources.geotiff.layout.stacks import POLARISATIONS, find_stacks, in_band_order
from shardkit.storage.naming import is_split_name

_LABEL_WORD = r"(?:masks?|labels?|gts?|ground_?truths?|annotations?|targets?)"
_LABEL_FOLDER = re.compile(rf"(?:.*[_ -])?{_LABEL_WORD}", re.IGNORECASE)
_LABEL_SUFFIX = re.compile(rf"[_.-]{_LABEL_WORD}\Z", re.IGNORECASE)
_POLARISATION = re.compile(rf"(?<![^\W_])(?:{'|'.join(POLARISATIONS)})(?![^\W_])")


def on_masks(places: Sequence[Place]) -> str | None:
    """A hint if some of the scenes, but not all, are named like labels."""
    files = [_file(place) for place in places]
    by_suffix = [file for file in files if _LABEL_SUFFIX.search(file.name)]
    by_folder = [file for file in files if _label_folder(file)]
    if 0 < len(by_folder) < len(files):
        folders = sorted({str(_label_folder(file)) for file in by_folder})
        found, option = by_folder, f"--labels {shlex.quote(_glob_of(folders))}"
    elif 0 < len(by_suffix) < len(files):
        (suffix,) = _LABEL_SUFFIX.findall(by_suffix[0].name)
        found, option = by_suffix, f"--label-suffix={suffix}"
    else:
        return None
    return (
        f"Took {plural(len(found), 'file')} such as {found[0]} for scenes; if they are labels, "
        f"pass {option}"
    )


def _label_folder(file: RasterFile) -> str | None:
    """The whole path of the folder below the inputs that is named like one of labels."""
    folders = file.relative[1].split("/")[:-1]
    for depth, folder in enumerate(folders):
        if _LABEL_FOLDER.fullmatch(folder):
            return file.address.rsplit("/", len(folders) - depth)[0]
    return None


def _glob_of(folders: Sequence[str]) -> str:
    """A glob for the folders that lie as deep as the first, with * where they differ."""
    paths = [folder.split("/") for folder in folders]
    levels = zip(*(path for path in paths if len(path) == len(paths[0])), strict=True)
    return "/".join(names[0] if len(set(names)) == 1 else "*" for names in levels)


def on_polarisations(places: Sequence[Place]) -> Iterator[str]:
    """A hint if single-band scenes are named after several polarisations."""
    alone = [place.stacks[0].rasters.get("") for place in places]
    rasters = [raster for raster in alone if raster and len(raster.bands) == 1]
    words = {word for raster in rasters for word in _POLARISATION.findall(raster.file.name)}
    if len(words) < 2:
        return
    names = in_band_order(words)
    do_stack = len(find_stacks(rasters, names, stack=None, notes=[])[0].rasters) > 1
    option = f"--bands {','.join(names)}" if do_stack else "a --pattern with {scene} and {band}"
    listed = " and ".join(names)
    yield f"Took the files of {listed} for separate scenes; to stack them, pass {option}"


def on_folders(places: Sequence[Place], may_be_classes: bool) -> Iterator[str]:
    """A hint if the scenes' folders are named like splits, or could be their classes."""
    files = [_file(place) for place in places]
    paths = [file.relative[1].split("/")[:-1] for file in files]
    levels = [sorted(set(names)) for names in zip(*paths, strict=False)]
    parts = ["*"] * len(levels)
    clauses: list[str] = []
    for depth, names in enumerate(levels):
        if len(names) > 1 and all(map(is_split_name, names)) and not clauses:
            parts[depth] = "{split}"
            clauses.append(f"{' and '.join(names)} for splits")
    is_even = len(set(map(len, paths))) == 1
    has_last_level = is_even and parts[-1:] == ["*"] and len(levels[-1]) > 1
    if may_be_classes and has_last_level and all(map(_is_one_file_in_a_folder, places)):
        parts[-1] = "{label}"
        clauses.append(f"the {len(levels[-1]):,} folders such as {levels[-1][0]} for classes")
    if clauses:
        pattern = shlex.quote("/".join([*parts, "*" if is_even else "**"]))
        yield (
            f"The scenes of all the folders go into one dataset; to take {', and '.join(clauses)}, "
            f"pass --pattern {pattern}"
        )


def _is_one_file_in_a_folder(place: Place) -> bool:
    """Whether its folder is neither that of its own band files, nor just a tar."""
    file = _file(place)
    return "" in place.stacks[0].rasters and (not file.container or "/" in file.member)


def _file(place: Place) -> RasterFile:
    return place.stacks[0].first.file
