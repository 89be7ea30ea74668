"""The channels of a field, on which all the scenes must agree."""

from collections.abc import Sequence

from shardkit.base.errors import DataError
from shardkit.sources.geotiff.rasters import Band
from shardkit.sources.geotiff.scenes import Scene


def distinct_kinds(scenes: Sequence[Scene]) -> list[Scene]:
    """The first scene with each set of bands."""
    kinds: dict[tuple[Band, ...], Scene] = {}
    for scene in scenes:
        kinds.setdefault(tuple(scene.bands), scene)
    return list(kinds.values())


def common_channels(scenes: Sequence[Scene], chosen: bool, applies_scale: bool) -> list[str]:
    """Distinct names for the image's channels. Raises if two scenes disagree on what they hold.

    `chosen` says whether the user chose the bands.
    """
    kinds = distinct_kinds(scenes)
    # Against the best described, since a scene with no descriptions agrees with any.
    model = max(kinds, key=_count_descriptions)
    for scene in kinds:
        _require_alike(model, scene, chosen, applies_scale)
    channels = []
    for bands in zip(*(scene.bands for scene in kinds), strict=True):
        names = {band.description for band in bands if band.description}
        channels.append(names.pop() if len(names) == 1 else f"band_{bands[0].number}")
    return [
        name if channels.count(name) == 1 else f"{name}_{place}"
        for place, name in enumerate(channels, 1)
    ]


def _count_descriptions(scene: Scene) -> int:
    return len([band for band in scene.bands if band.description])


def _descriptions_in_files(scene: Scene) -> set[str | None]:
    """The descriptions of all the bands in the image's files, chosen or not."""
    return {band.description for layer in scene.image for band in layer.raster.bands}


def _require_alike(a: Scene, b: Scene, chosen: bool, applies_scale: bool) -> None:
    def differ(what: str, ours: object, theirs: object, remedy: str) -> DataError:
        return DataError(
            f"the scenes differ in their {what}: {a.base.file} has {ours}, and {b.base.file} has "
            f"{theirs}; {remedy}, or convert them separately"
        )

    if len(a.bands) != len(b.bands):
        raise differ("bands", len(a.bands), len(b.bands), "choose shared ones with --bands")
    in_a, in_b = _descriptions_in_files(a), _descriptions_in_files(b)
    for ours, theirs in zip(a.bands, b.bands, strict=True):
        if ours.dtype != theirs.dtype:
            raise differ("dtype", ours.dtype, theirs.dtype, "export them alike")
        if not applies_scale and (ours.scale, ours.offset) != (theirs.scale, theirs.offset):
            figures = (ours.scale, ours.offset), (theirs.scale, theirs.offset)
            raise differ("scale and offset", *figures, "pass --apply-scale")
        is_renamed = len({ours.description, theirs.description} - {None}) > 1
        # Names that hold a date may differ under chosen numbers. Names that moved may not.
        has_moved = ours.description in in_b or theirs.description in in_a
        if is_renamed and (has_moved or not chosen):
            our_names = [band.description for band in a.bands]
            their_names = [band.description for band in b.bands]
            raise differ("bands", our_names, their_names, "choose shared ones with --bands")
