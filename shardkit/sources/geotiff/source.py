"""The GeoTIFF source: its arguments, and the steps from files to tiles."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.core.adapting import obeying_subclass
from shardkit.core.origins import recorded
from shardkit.core.source import Source
from shardkit.core.views import Filtered
from shardkit.sources.geotiff.band_fields import (
    BandField,
    checked_layers,
    count_dates,
    layer_field,
    pictures_of,
)
from shardkit.sources.geotiff.building import SceneBuilder
from shardkit.sources.geotiff.channels import common_channels
from shardkit.sources.geotiff.conditions import Conditions, parse_conditions
from shardkit.sources.geotiff.labels.making import make_labels
from shardkit.sources.geotiff.labels.options import LabelOptions
from shardkit.sources.geotiff.labels.sifting import Sieve
from shardkit.sources.geotiff.layout.finding import Layout, Search, find_layout
from shardkit.sources.geotiff.notation import (
    ByField,
    Ranges,
    expand_names,
    parse_by_field,
    parse_ranges,
)
from shardkit.sources.geotiff.notes import layer_notes, mask_notes, scene_notes
from shardkit.sources.geotiff.products.reflectance import product_notes, require_factors
from shardkit.sources.geotiff.projection import Projection
from shardkit.sources.geotiff.rasters import BandName, Heeded
from shardkit.sources.geotiff.resampling import METHODS
from shardkit.sources.geotiff.scenes import IMAGE, Picture
from shardkit.sources.geotiff.splits import Splits, split_tiles
from shardkit.sources.geotiff.tiles import MissingIn, Tiles, Validity
from shardkit.sources.geotiff.tiling import Edge, Tiling
from shardkit.sources.geotiff.values import BandValues
from shardkit.storage import paths

if TYPE_CHECKING:
    from shardkit.sources.geotiff.vectors.area import Area


class GeoTiffs(Filtered):
    """Scenes, or square tiles of them, with their georeferencing.

    Samples have `image` (C, H, W), `transform` (6,) in rasterio's order, `crs`, `scene`, and
    `position`: the tile's row and column, then the scene's height and width. `label` and `mask`,
    both (H, W), come if asked for. Bands are numbered from 1, or named by their descriptions.

    Args:
        inputs: Files, folders, tars, ZIPs, globs or brace patterns.
        pattern: Their layout, as in "{scene}/{date}_{band}.tif", with `{split}` and `{label}` too.
            With `{date}`, `image` is (T, C, H, W), `mask` is (T, H, W), and there is a `time`.
        layer: Further fields (C, H, W) on the scenes' grids, as in `{"dem": "dem/"}`.
        tile: The side of a tile in pixels; by default scenes stay whole.
        stride: Pixels from one tile to the next; by default `tile`.
        edge: A tile that crosses a scene's edge is dropped, padded, or shifted back inside.
        control_points: Whether those of a file with no transform place it. It is then warped.
        crs: Put all the scenes in this CRS, such as "EPSG:32633".
        resolution: Give their pixels this size, in the units of the CRS.
        resampling: "nearest", "bilinear", "cubic", "lanczos", "average", "mode", "min" or "max";
            for all fields, or in a dict by field. Labels always take the nearest pixel.
        bands: By default all, but for those that hold labels or that `mask_where` reads.
        stack: Whether each band is a file of its own; by default their names tell.
        nodata: A value that means missing, beside what the files declare.
        alpha: Whether a band that is tagged as alpha masks the others. Often it is infrared.
        fill: What missing pixels become.
        mask: Add the field `mask`, true where the pixel is valid, and `NAME_mask` for each layer.
        missing_in: A pixel is invalid if it is missing in "any" band, or only if in "all".
        min_valid: Leave out tiles with a smaller share of valid pixels.
        apply_scale: Apply the scale and offset that the files declare.
        reflectance: Apply those too, and the scale, offset and fill in the metadata of Sentinel-2
            and Landsat products.
        mask_where: Count pixels as missing where a quality band has some values or bits, as in
            "SCL=3,8..10" or "QA_PIXEL=bits:1..4". Several conditions go in a list or a dict.
        clip: (low, high), for all bands or in a dict by band.
        scale: The same, for the values that become 0 and 1.
        dtype: Of `image`. A value that it cannot hold is an error.
        aoi: A vector file of polygons. Tiles outside them are left out, and pixels are invalid.
        aoi_layer: Its layer, if it is a GeoPackage with several.
        labels: Rasters or vector files, which are paired with the scenes, or one for them all.
            Or tables, or a JSON file for each scene, which give whole scenes their `label`.
        pair_by: "name" or "footprint". By default, footprints are used only if no name fits.
        label_suffix: Inputs whose names end like this, such as "_label", are the labels.
        label_band: The band that holds the labels: of `labels` if given, or else of the scene.
        label_property: The property that vector features are burnt in by; by default all are 1.
        label_layer: Their layer, if they are in a GeoPackage with several.
        all_touched: Burn in every pixel that a feature touches, and not only by its centre.
        background: The label under no feature, or "ignore"; by default 0. In rasters, the class
            that does not count as labelled.
        min_labelled: Leave out tiles with a smaller share of pixels that have a label.
        keep_empty: The share of those tiles to keep all the same. Alone, it is about the tiles
            with no labelled pixel.
        label_column: A table's column with the labels, by name or by number from 1.
        path_column: Its column with the scenes' names, likewise.
        columns: Its columns to keep as fields.
        multi_label: Whether a scene may have several classes, which makes `label` an array.
        class_map: Codes, colours or names to classes, as `{1: 0, 9: "ignore"}`, "1=0,9=ignore" or
            "#0000ff=1". See `ByBand`.
        classes: Names of the classes in the order of their numbers: a list, a file or a dataset.
        ignore: The label of pixels that are missing or padded. NaN makes the labels float32.
        label_dtype: By default the smallest integer type that holds the labels.
    """

    @recorded
    def __init__(
        self,
        inputs: paths.Inputs,
        *,
        tile: int | None = None,
        stride: int | None = None,
        edge: Edge = "drop",
        bands: BandName | Sequence[BandName] | None = None,
        stack: bool | None = None,
        nodata: float | None = None,
        fill: float | None = None,
        mask: bool = False,
        missing_in: MissingIn = "any",
        min_valid: float = 0,
        apply_scale: bool = False,
        clip: Ranges | None = None,
        scale: Ranges | None = None,
        dtype: DTypeLike | None = None,
        labels: paths.Inputs | None = None,
        label_suffix: str | None = None,
        label_band: BandName | None = None,
        class_map: str | Mapping[Any, Any] | None = None,
        classes: paths.PathLike | Sequence[str] | None = None,
        ignore: float = -1,
        label_dtype: DTypeLike | None = None,
        pattern: str | None = None,
        layer: Mapping[str, paths.Inputs] | None = None,
        alpha: bool = True,
        pair_by: ByField | None = None,
        control_points: bool = True,
        crs: str | int | None = None,
        resolution: float | None = None,
        resampling: ByField | None = None,
        label_property: str | None = None,
        label_layer: str | None = None,
        all_touched: bool = False,
        background: float | str | None = None,
        min_labelled: float = 0,
        keep_empty: float | None = None,
        aoi: paths.Inputs | None = None,
        aoi_layer: str | None = None,
        label_column: str | int | None = None,
        path_column: str | int | None = None,
        columns: str | Sequence[str] | None = None,
        multi_label: bool | None = None,
        reflectance: bool = False,
        mask_where: Conditions | None = None,
    ) -> None:
        tiling = Tiling.checked(tile, stride, edge)
        projection = Projection.checked(crs, resolution)
        layers = checked_layers(layer)
        methods = parse_by_field("resampling", resampling, METHODS, [IMAGE, *layers])
        if missing_in not in ("any", "all") or not 0 <= min_valid <= 1:
            raise UsageError("missing_in is 'any' or 'all', and min_valid a fraction from 0 to 1")
        label_options = LabelOptions(
            labels=labels,
            label_suffix=label_suffix,
            label_band=label_band,
            class_map=class_map,
            classes=classes,
            ignore=ignore,
            label_dtype=label_dtype,
            label_property=label_property,
            label_layer=label_layer,
            all_touched=all_touched,
            background=background,
            label_column=label_column,
            path_column=path_column,
            columns=columns,
            multi_label=multi_label,
        )
        sieve = Sieve.checked(min_labelled, keep_empty)
        validity = Validity(missing_in, min_valid, is_stored=mask, area=_area(aoi, aoi_layer))
        clips, scales = parse_ranges("clip", clip), parse_ranges("scale", scale)
        choice = label_options.band_choice(None if bands is None else expand_names(bands), nodata)
        choice = replace(choice, conditions=parse_conditions(mask_where))
        apply_scale = apply_scale or reflectance
        search = Search(
            inputs=inputs,
            pattern=pattern,
            stack=stack,
            band_names=choice.names,
            labels=label_options.raster_files,
            label_suffix=label_suffix,
            label_kind=label_options.found.kind,
            layer=layers,
            pair_by=pair_by,
            heeded=Heeded(alpha, control_points),
            reflectance=reflectance,
        )

        layout = find_layout(search)
        built = SceneBuilder(layout, choice, projection, methods).build()
        scenes, labelling = make_labels(built, label_options, sieve, layout)
        pictures = pictures_of(scenes, IMAGE)
        channels = _image_channels(pictures, bands is not None, apply_scale, layout)
        if reflectance:
            require_factors([pictures_of(scenes, name) for name in (IMAGE, *layers)])
        values = BandValues(pictures[0].bands, channels, apply_scale, clips, scales, fill, dtype)
        dates = (count_dates(scenes),) if layout.places[0].is_series else ()
        layer_fields = [layer_field(name, scenes, apply_scale, fill) for name in layers]

        tiles = Tiles(
            scenes,
            tiling,
            [BandField(IMAGE, channels, values, dates), *layer_fields],
            labelling,
            validity,
        )
        if not len(tiles.regions.tiles):
            grid = max((scene.grid for scene in scenes), key=lambda g: min(g.height, g.width))
            raise DataError(
                f"no tile of {tile} pixels fits into {scenes[0].base.file} or any other scene, at "
                f"most {grid.height}x{grid.width}; choose a smaller --tile, or --edge pad"
            )
        tiles.attrs = values.attrs(pictures)
        tiles.notes = [*layout.notes, *scene_notes(scenes, tiling), *values.notes(pictures)]
        tiles.notes += product_notes(pictures, reflectance)
        tiles.notes += mask_notes(choice.conditions, tiles.attrs)
        for field in layer_fields:
            own = pictures_of(scenes, field.name)
            tiles.attrs.setdefault("layers", {})[field.name] = field.values.attrs(own)
            tiles.notes += layer_notes(field, scenes)
            tiles.notes += [f"For {field.name}: {note}" for note in product_notes(own, reflectance)]
        tiles.attrs |= labelling.attrs
        tiles.notes += labelling.notes
        if validity.area:
            tiles.notes += validity.area.notes(len(tiles), len(tiles.regions.tiles))
        tiles.faults = layout.faults
        super().__init__(tiles, may_omit=min_valid > 0 or sieve is not None)

    @recorded
    def split(
        self, splits: Splits, by: str = "scene", *, block_size: int | None = None, seed: int = 0
    ) -> dict[str, Source]:
        """Splits for `convert`, with no pixel in two of them.

        If the pattern has `{split}`, the one that `splits` names is divided and the others stay.

        Args:
            splits: Fractions of the tiles, as `{"train": 0.8, "val": 0.2}`. Or the groups of each
                split, by name or wildcard, where "*" takes the rest.
            by: What stays together: a "scene", a first-level "folder" or tar, a "block" of ground,
                or the scenes in whose names a regular expression finds the same group.
            block_size: The side of a block in pixels; by default eight strides.
            seed: For the fractions.
        """
        assert isinstance(self.parent, Tiles)
        whole, stated = self.parent, self.parent.splits
        if stated:
            named = [name for name in stated if name in splits]
            if len(named) != 1:
                raise UsageError(
                    f"the pattern gives the splits {', '.join(stated)} already; name just one of "
                    "them among the new splits, to divide it"
                )
            whole = stated[named[0]]
        parts = stated | split_tiles(whole, splits, by, block_size, seed)
        return obeying_subclass(self, {name: self.over(tiles) for name, tiles in parts.items()})

    @override
    def _derive_splits(self) -> dict[str, Source]:
        return obeying_subclass(self, super()._derive_splits())


def _image_channels(
    pictures: Sequence[Picture], chosen: bool, apply_scale: bool, layout: Layout
) -> list[str]:
    try:
        return common_channels(pictures, chosen, apply_scale)
    except DataError as error:
        if layout.mask_hint:  # That is then the likelier cause.
            raise DataError(f"{error}. {layout.mask_hint}") from None
        raise


def _area(aoi: paths.Inputs | None, layer: str | None) -> "Area | None":
    if not aoi:
        if layer:
            raise UsageError("--aoi-layer needs --aoi")
        return None
    from shardkit.sources.geotiff.vectors.area import Area  # It needs the extra.

    return Area(aoi, layer)
