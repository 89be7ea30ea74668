"""From the paths that the user gave to the files of each scene."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.sources.geotiff.files import LABEL_SUFFIXES, Listing, RasterFile, find_rasters
from shardkit.sources.geotiff.layout import hints
from shardkit.sources.geotiff.layout.partners import PAIRINGS, Partners
from shardkit.sources.geotiff.layout.patterns import ScenePattern
from shardkit.sources.geotiff.layout.places import Place, places_by_pattern, plain_places
from shardkit.sources.geotiff.layout.stacks import (
    POLARISATIONS,
    Stack,
    find_stacks,
    without_parts_of_vrts,
)
from shardkit.sources.geotiff.notation import ByField, parse_by_field
from shardkit.sources.geotiff.products.reflectance import calibrated
from shardkit.sources.geotiff.products.table import without_quality_masks
from shardkit.sources.geotiff.rasters import Heeded, Raster, read_headers
from shardkit.storage import paths

LABEL = "label"


@dataclass(frozen=True)
class Search:
    """Where to look, and how to read the names. The members are the arguments of `GeoTiffs`."""

    inputs: paths.Inputs
    pattern: str | None
    stack: bool | None
    band_names: Sequence[str]
    """The bands that the user named, which may be files."""
    labels: paths.Inputs | None
    label_suffix: str | None
    label_kind: str | None
    """Whether the labels are "rasters", "vectors" or "tables", if there are any."""
    layer: Mapping[str, paths.Inputs]
    pair_by: ByField | None
    heeded: Heeded
    reflectance: bool


@dataclass
class Layout:
    """The files of each scene, with what was decided and what was wrong on the way."""

    places: list[Place] = field(default_factory=list)
    partners: dict[str, Partners] = field(default_factory=dict)
    """By the name of their field."""
    pair_by: dict[str, str] = field(default_factory=dict)
    """What the user chose, likewise."""
    mask_hint: str | None = None
    """What to do if the scenes that are named like labels are labels."""
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def find_layout(search: Search) -> Layout:
    """List the files, read their headers, and group them. Other fields' may lie among them."""
    layout = Layout()
    of_scenes = find_rasters(search.inputs)
    of_fields: dict[str, Listing] = {}
    if search.labels or search.label_suffix:
        of_fields[LABEL] = _label_files(search)
    of_fields |= {name: find_rasters(given) for name, given in search.layer.items()}
    paired = [LABEL, *of_fields] if search.label_kind == "vectors" else list(of_fields)
    layout.pair_by = parse_by_field("pair_by", search.pair_by, PAIRINGS, paired)
    listings = (of_scenes, *of_fields.values())
    layout.faults += dict.fromkeys(fault for each in listings for fault in each.faults)
    taken = [file for listing in of_fields.values() for file in listing.files]
    layout.places = _places(search, _scene_files(of_scenes, taken, layout), layout)
    if search.pattern is None:
        _add_hints(search, layout)
    for name, listing in of_fields.items():
        stacks = _partner_stacks(name, listing.files, search, layout)
        layout.partners[name] = Partners(layout.places, stacks, name, layout.pair_by.get(name))
        layout.notes += layout.partners[name].notes()
    return layout


def _add_hints(search: Search, layout: Layout) -> None:
    """Show the other ways in which the paths could be read."""
    if search.label_kind is None:
        layout.mask_hint = hints.on_masks(layout.places)
    if layout.mask_hint:
        layout.notes.append(layout.mask_hint)
    if search.stack is None:
        layout.notes += hints.on_polarisations(layout.places)
    layout.notes += hints.on_folders(layout.places, not (search.label_kind or layout.mask_hint))


def _label_files(search: Search) -> Listing:
    suffix = search.label_suffix or ""
    listing = find_rasters(search.labels or search.inputs, LABEL_SUFFIXES)
    listing.files = [file for file in listing.files if file.name.endswith(suffix)]
    if not listing.files:
        raise DataError(f"no raster's name ends with {suffix!r}; check --label-suffix")
    return listing


def _scene_files(listing: Listing, taken: Sequence[RasterFile], layout: Layout) -> list[RasterFile]:
    """The inputs that are not `taken` for another field."""
    addresses = {file.address for file in taken}
    files = [file for file in listing.files if not addresses or file.address not in addresses]
    if not files:
        raise UsageError(
            "every input is among the labels or layers; tell them apart with globs, or with "
            "--label-suffix"
        )
    # A PNG can be a label but not a scene, so the search for scenes passed those over.
    others = sorted(set(listing.others) - {f"{file.name}.png" for file in taken})
    if others:
        count = plural(len(others), "other file")
        layout.notes.append(f"Passed over {count}, such as {others[0]}")
    zips = [name for name in others if name.lower().endswith(".zip")]
    if zips:
        layout.notes.append(
            f"Left {plural(len(zips), 'ZIP')} among the rasters unopened, such as {zips[0]}; "
            "to convert one too, name it as an input"
        )
    return files


def _places(search: Search, files: Sequence[RasterFile], layout: Layout) -> list[Place]:
    named, stack, notes = search.band_names, search.stack, layout.notes
    pattern, parts = None, {}
    if search.pattern is not None:
        pattern = ScenePattern(search.pattern)
        parts = pattern.parts_of(files, str(paths.locate(paths.listed(search.inputs)[0])), notes)
        files = list(parts)
    else:
        files = without_quality_masks(files, notes)
    rasters = without_parts_of_vrts(_headers(files, search, layout), notes)
    if pattern:
        return places_by_pattern(rasters, parts, pattern, named, stack, notes)
    return plain_places(find_stacks(rasters, named, stack, notes))


def _partner_stacks(
    name: str, files: Sequence[RasterFile], search: Search, layout: Layout
) -> list[Stack]:
    """The stacks of the labels, which are single files, or those of a layer."""
    if name == LABEL:
        as_stored = replace(search, heeded=search.heeded._replace(alpha=True), reflectance=False)
        rasters = _headers(files, as_stored, layout)
        return find_stacks(rasters, (), stack=False, notes=[])
    notes: list[str] = []
    files = without_quality_masks(files, notes)
    rasters = without_parts_of_vrts(_headers(files, search, layout), notes)
    stacks = find_stacks(rasters, POLARISATIONS, stack=None, notes=notes)
    layout.notes += [f"{note}, for {name}" for note in notes]
    return stacks


def _headers(files: Sequence[RasterFile], search: Search, layout: Layout) -> Sequence[Raster]:
    """The rasters that can be opened. Raises if none can."""
    rasters = read_headers(files, layout.faults, search.heeded)
    if search.reflectance:
        rasters = calibrated(rasters, layout.faults)
    if not rasters:
        raise DataError(layout.faults[-1])
    return rasters
