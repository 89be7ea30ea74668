"""The options of `GeoTiffs` that are about labels, and what kind of file `labels` names."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from numpy.typing import DTypeLike

from shardkit.base.errors import UsageError
from shardkit.core.fields import Scalar
from shardkit.sources.geotiff.choosing import BandChoice
from shardkit.sources.geotiff.files import LABEL_SUFFIXES
from shardkit.sources.geotiff.labels import colours
from shardkit.sources.geotiff.labels.class_map import ClassMap
from shardkit.sources.geotiff.notation import expand_names
from shardkit.sources.geotiff.rasters import BandName
from shardkit.sources.geotiff.vectors.finding import files_at, suffix_of, vector_files
from shardkit.sources.labelling.class_list import ClassList
from shardkit.sources.labelling.classes import Numbering
from shardkit.storage import paths

Kind = Literal["rasters", "vectors", "tables"]

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet")
_KINDS_OF_OPTION: dict[str, tuple[Kind, ...]] = {
    **dict.fromkeys(("label_suffix", "label_band"), ("rasters",)),
    **dict.fromkeys(("label_property", "label_layer", "all_touched"), ("vectors",)),
    **dict.fromkeys(("label_column", "path_column", "columns", "multi_label"), ("tables",)),
    **dict.fromkeys(("class_map", "label_dtype", "background"), ("rasters", "vectors")),
}


class LabelFiles(NamedTuple):
    """What the labels are made from. Rasters are listed with the scenes, and not here."""

    kind: Kind | None
    files: Sequence[str] = ()


@dataclass(frozen=True)
class LabelOptions:
    """The arguments of `GeoTiffs` of the same names, checked against each other."""

    labels: paths.Inputs | None
    label_suffix: str | None
    label_band: BandName | None
    class_map: str | Mapping[Any, Any] | None
    classes: paths.PathLike | Iterable[str] | None
    ignore: float
    label_dtype: DTypeLike | None
    label_property: str | None
    label_layer: str | None
    all_touched: bool
    background: float | str | None
    label_column: str | int | None
    path_column: str | int | None
    columns: str | Sequence[str] | None
    multi_label: bool | None

    def __post_init__(self) -> None:
        for name, kinds in _KINDS_OF_OPTION.items():
            value = getattr(self, name)
            if value is not None and value is not False and self.found.kind not in kinds:
                raise UsageError(
                    f"--{name.replace('_', '-')} needs labels from {' or '.join(kinds)}; "
                    "give such files as --labels, or leave it out"
                )
        if math.isnan(self.ignore) and self.class_map is not None:
            raise UsageError("--ignore nan is for the targets of a regression, and not for classes")
        if not isinstance(self.background, numbers.Real | None) and self.background != "ignore":
            raise UsageError(f"background is a number or 'ignore', not {self.background!r}")

    @cached_property
    def found(self) -> LabelFiles:
        """The kind of the labels. Where a folder holds several kinds, the options tell."""
        if not self.labels:
            are_among_inputs = self.label_suffix or self.label_band is not None
            return LabelFiles("rasters" if are_among_inputs else None)
        files = files_at(self.labels)
        has_rasters = any(suffix_of(file) in LABEL_SUFFIXES for file in files)
        wants_vectors = self.label_property or self.label_layer or not has_rasters
        if wants_vectors and (vectors := vector_files(files)):
            return LabelFiles("vectors", vectors)
        if all(path.suffix.lower() in _TABLE_SUFFIXES for path in paths.expand(self.labels)):
            return LabelFiles("tables", files)
        wants_records = self.label_column is not None or self.multi_label or not has_rasters
        if wants_records and (records := [file for file in files if suffix_of(file) == ".json"]):
            return LabelFiles("tables", records)
        return LabelFiles("rasters")

    @property
    def raster_files(self) -> paths.Inputs | None:
        """`labels`, if it names rasters."""
        return self.labels if self.found.kind == "rasters" else None

    @property
    def has_label_files(self) -> bool:
        """Whether the labels lie in files of their own, and not in a band of the scenes."""
        return bool(self.labels or self.label_suffix)

    @cached_property
    def raster_map(self) -> ClassMap | None:
        """The class map, if the labels are rasters."""
        if self.class_map is None or self.found.kind != "rasters":
            return None
        return ClassMap(self.class_map, int(self.ignore))

    def band_choice(self, image: Sequence[BandName] | None, nodata: float | None) -> BandChoice:
        """The bands of the image, with those that the labels are made from."""
        mapping = self.raster_map
        chosen = None if self.label_band is None else expand_names(self.label_band)[0]
        if not (mapping and mapping.is_of_colours):
            return BandChoice(image, chosen, mapping.bands if mapping else [], nodata)
        if chosen is not None:
            raise UsageError("colours are read from bands 1 to 3; leave out --label-band")
        return BandChoice(image, colours.BANDS[0], colours.BANDS[1:], nodata, reads_colours=True)

    @property
    def are_targets(self) -> bool:
        """Whether the labels are floats."""
        has_float_type = bool(self.label_dtype and Scalar(self.label_dtype).dtype.kind == "f")
        return has_float_type or math.isnan(self.ignore)

    @property
    def background_label(self) -> float | None:
        """The background as a number, if one was given."""
        return self.ignore if isinstance(self.background, str) else self.background

    def class_attrs(self) -> dict[str, Any]:
        """The attributes that name the classes, if `classes` does."""
        if not self.classes:
            return {}
        reading = ClassList.of(self.classes).readings[0]
        return Numbering({}, reading.names, reading.first).attrs
