"""What the summary of a conversion says about the scenes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from shardkit.base.units import plural
from shardkit.sources.geotiff.band_fields import BandField, pictures_of
from shardkit.sources.geotiff.conditions import Condition
from shardkit.sources.geotiff.layers import Extended, Stored, Warped
from shardkit.sources.geotiff.scenes import IMAGE, Scene
from shardkit.sources.geotiff.tiling import Tiling

_SAME_SIZE = 1.01
_PLACED_BY_POINTS = "Placed by ground control points (GCPs), which --no-control-points ignores"


def scene_notes(scenes: Sequence[Scene], tiling: Tiling) -> Iterator[str]:
    """Notes on what was left out, resampled or assumed."""
    yield from _pixels_left_out(scenes, tiling)
    yield from _mixed_resolutions(scenes)
    yield from _masking_by_alpha(scenes)
    for text, applies in (
        ("Smaller than a tile, and left out", lambda scene: not tiling.fits(scene.grid)),
        ("With no CRS", lambda scene: not scene.grid.crs),
        ("With the pages of a TIFF taken as bands", _has_pages),
        ("With pages of another size or place, which are left out", _has_other_pages),
        ("With bands that end just short of the edge, and repeat their last pixels", _is_extended),
        (_PLACED_BY_POINTS, lambda scene: scene.base.has_control_points),
        ("Resampled onto a new grid", lambda scene: scene.grid != scene.base.grid),
        ("With bands of several resolutions, resampled to one", _has_coarser_bands),
        ("With dates on other grids, which are put on the first date's", _has_moved_dates),
        ("With labels warped onto the image's grid", _has_warped_labels),
    ):
        if found := list(filter(applies, scenes)):
            yield f"{text}: {plural(len(found), 'scene')}, such as {found[0].base.file}"


def layer_notes(field: BandField, scenes: Sequence[Scene]) -> Iterator[str]:
    """Notes on the values of a `--layer`, and on how it was put on the scenes' grids."""
    pictures = pictures_of(scenes, field.name)
    yield from (f"For {field.name}: {note}" for note in field.values.notes(pictures))
    is_marked = bool(field.values.attrs(pictures).keys() & {"nodata", "fill"})
    moved = [each for each in pictures if not isinstance(each.layers[0], Stored)]
    if moved:
        gaps = "" if is_marked else "; any ground that it lacks is 0, so see --fill and --mask"
        yield (
            f"Cut, joined or warped {field.name} to fit {plural(len(moved), 'scene')}, such as "
            f"from {moved[0].file}{gaps}"
        )


def mask_notes(conditions: Sequence[Condition], attrs: Mapping[str, object]) -> Iterator[str]:
    """A note on `--mask-where`, given the attributes that say what marks a missing pixel."""
    if conditions:
        marker = attrs.get("fill", attrs.get("nodata"))
        becomes = "the nodata value, or else 0; see --fill and --mask" if marker is None else marker
        yield f"Pixels where {' or '.join(map(str, conditions))} are missing, and become {becomes}"


def _pixels_left_out(scenes: Sequence[Scene], tiling: Tiling) -> Iterator[str]:
    left_out = sum(tiling.pixels_left_out(scene.grid) for scene in scenes)
    if left_out:
        share = left_out / np.sum([scene.grid.height * scene.grid.width for scene in scenes])
        remedy = "; --edge pad or shift keeps the edges" if tiling.edge == "drop" else ""
        yield f"Left out {plural(left_out, 'pixel')} ({share:.1%}) that no tile covers{remedy}"


def _mixed_resolutions(scenes: Sequence[Scene]) -> Iterator[str]:
    placed = [scene for scene in scenes if scene.grid.is_placed]
    if not placed:
        return
    fine, coarse = (pick(placed, key=lambda scene: scene.grid.pixel_size) for pick in (min, max))
    if coarse.grid.pixel_size > fine.grid.pixel_size * _SAME_SIZE:
        remedy = "--resolution" if fine.grid.crs == coarse.grid.crs else "--crs"
        yield (
            f"The scenes differ in resolution: pixels are {fine.grid.pixel_size:.4g} in "
            f"{fine.base.file} and {coarse.grid.pixel_size:.4g} in {coarse.base.file}, in the "
            f"units of each CRS; {remedy} gives them all one"
        )


def _masking_by_alpha(scenes: Sequence[Scene]) -> Iterator[str]:
    layers = (layer for scene in scenes for layer in scene.picture_layers)
    alphas = ((each.raster, band) for each in layers for band in each.raster.bands if band.is_alpha)
    for raster, band in itertools.islice(alphas, 1):
        yield (
            f"Band {band.number} of {raster.file} is tagged as alpha, so all bands are missing "
            "where it is 0; if it holds infrared or other data, pass --no-alpha"
        )


def _has_warped_labels(scene: Scene) -> bool:
    is_own_grid = scene.grid == scene.base.grid
    return is_own_grid and any(layer.has_step(Warped) for layer in scene.labels.values())


def _has_coarser_bands(scene: Scene) -> bool:
    return len({layer.raster.grid.width for layer in scene.pictures[IMAGE][0].layers}) > 1


def _has_pages(scene: Scene) -> bool:
    return bool(scene.base.pages) or scene.base.file.page > 1


def _has_other_pages(scene: Scene) -> bool:
    return any(raster.other_pages for raster in scene.rasters)


def _is_extended(scene: Scene) -> bool:
    return any(layer.has_step(Extended) for layer in scene.layers)


def _has_moved_dates(scene: Scene) -> bool:
    first, *later = (picture.layers[0].raster.grid for picture in scene.pictures[IMAGE])
    return any(grid != first for grid in later)
