"""From the paths that the user gave to the rasters of the scenes and of their labels."""

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.sources.geotiff.files import LABEL_SUFFIXES, Listing, find_rasters
from shardkit.sources.geotiff.rasters import Heeded, Raster, read_headers
from shardkit.storage import paths


def find(
    inputs: paths.Inputs,
    labels: paths.Inputs | None,
    label_suffix: str | None,
    heeded: Heeded,
    notes: list[str],
    faults: list[str],
) -> tuple[list[Raster], list[Raster] | None]:
    """The scenes' rasters and the labels'. Labels may lie among the scenes."""
    found, marked = find_rasters(inputs), Listing()
    if labels or label_suffix:
        marked = find_rasters(labels or inputs, LABEL_SUFFIXES)
        marked.files = [file for file in marked.files if file.name.endswith(label_suffix or "")]
        if not marked.files:
            raise DataError(f"no raster's name ends with {label_suffix!r}; check --label-suffix")
    shown = {file.shown for file in marked.files}
    files = [file for file in found.files if file.shown not in shown]
    if not files:
        raise UsageError("every input is among the labels; tell them apart with --label-suffix")
    faults += dict.fromkeys(found.faults + marked.faults)
    # A PNG can be a label but not a scene, so the search for scenes passed those over.
    others = sorted(set(found.others) - {f"{file.name}.png" for file in marked.files})
    if others:
        notes.append(f"Passed over {plural(len(others), 'other file')}, such as {others[0]}")
    images, masks = read_headers(files, faults, heeded), read_headers(marked.files, faults)
    if not images or (marked.files and not masks):
        raise DataError(faults[-1])
    return images, masks or None
