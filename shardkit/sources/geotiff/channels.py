"""The channels of a field, on which all the scenes must agree."""

from collections.abc import Sequence

from shardkit.base.errors import DataError
from shardkit.sources.geotiff.rasters import Band
from shardkit.sources.geotiff.scenes import Picture


def distinct_kinds(pictures: Sequence[Picture]) -> list[Picture]:
    """The first picture with each set of bands."""
    kinds: dict[tuple[Band, ...], Picture] = {}
    for picture in pictures:
        kinds.setdefault(tuple(picture.bands), picture)
    return list(kinds.values())


def common_channels(
    pictures: Sequence[Picture], chosen: bool, applies_scale: bool, is_image: bool = True
) -> list[str]:
    """Distinct names for a field's channels. Raises if two scenes disagree on what they hold.

    `chosen` says whether the user chose the bands.
    """
    remedy = "choose shared ones with --bands" if is_image else "export them alike"
    kinds = distinct_kinds(pictures)
    # Against the best described, since a scene with no descriptions agrees with any.
    model = max(kinds, key=_count_descriptions)
    for picture in kinds:
        _require_alike(model, picture, chosen, applies_scale, remedy)
    channels = []
    for bands in zip(*(picture.bands for picture in kinds), strict=True):
        names = {band.description for band in bands if band.description}
        channels.append(
            names.pop() if len(names) == 1 else f"band_{bands[0].known_as or bands[0].number}"
        )
    return [
        name if channels.count(name) == 1 else f"{name}_{place}"
        for place, name in enumerate(channels, 1)
    ]


def _count_descriptions(picture: Picture) -> int:
    return len([band for band in picture.bands if band.description])


def _descriptions_in_files(picture: Picture) -> set[str | None]:
    """The descriptions of all the bands in its files, chosen or not."""
    return {band.description for layer in picture.layers for band in layer.raster.bands}


def _require_alike(
    a: Picture, b: Picture, chosen: bool, applies_scale: bool, for_bands: str
) -> None:
    def differ(what: str, ours: object, theirs: object, remedy: str) -> DataError:
        return DataError(
            f"the scenes differ in their {what}: {a.file} has {ours}, and {b.file} has "
            f"{theirs}; {remedy}, or convert them separately"
        )

    if len(a.bands) != len(b.bands):
        raise differ("bands", len(a.bands), len(b.bands), for_bands)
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
            raise differ("bands", our_names, their_names, for_bands)
