"""From the options to the labels of some scenes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.sources.geotiff.labels.from_rasters import RasterLabels
from shardkit.sources.geotiff.labels.of_scenes import label_scenes
from shardkit.sources.geotiff.labels.options import LabelOptions
from shardkit.sources.geotiff.labels.pixels import PixelLabels
from shardkit.sources.geotiff.labels.sifting import Sieve
from shardkit.sources.geotiff.layout.finding import LABEL, Layout
from shardkit.sources.geotiff.scenes import Scene
from shardkit.sources.labelling.annotations import Annotations
from shardkit.storage.paths import states_of


@dataclass(frozen=True)
class Labels:
    """The labels of a source's scenes: for each pixel, for each scene, or none."""

    of_pixels: PixelLabels | None = None
    sieve: Sieve | None = None
    of_scenes: Annotations | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def state(self, scenes: Iterable[Scene], numbers: Indices) -> list[object]:
        """JSON that changes with the labels of some tiles, given their scenes and those numbers.

        It is empty for rasters, which are among the scenes' own files.
        """
        if self.of_scenes:
            return [self.attrs, *self.of_scenes.state(numbers)]
        labels = self.of_pixels
        if not labels:
            return []
        files = sorted({file for scene in scenes for file in labels.files_of(scene)})
        # Another scene's file may change how the names are numbered.
        return [self.attrs, states_of(files)] if files else []


def make_labels(
    scenes: Sequence[Scene], options: LabelOptions, sieve: Sieve | None, layout: Layout
) -> tuple[Sequence[Scene], Labels]:
    """The scenes that have labels, or all if none has, and those labels."""
    kind, has_class_folders = options.found.kind, scenes[0].class_name is not None
    if kind in ("rasters", "vectors"):
        if has_class_folders:
            raise UsageError(
                "both the pattern's {label} and the labels of the pixels would be the field label; "
                "write * in place of {label}"
            )
        return _of_pixels(scenes, options, sieve, layout)
    if sieve:
        raise UsageError("--min-labelled and --keep-empty need labels from rasters or vectors")
    if kind == "tables" or has_class_folders:
        scenes, annotations, notes = label_scenes(scenes, options, str(scenes[0].base.file))
        attrs = annotations.labelling.numbering.attrs
        return scenes, Labels(of_scenes=annotations, attrs=attrs, notes=notes)
    if options.classes:
        raise UsageError("classes need labels: give --labels, --label-suffix or --label-band")
    return scenes, Labels()


def _of_pixels(
    scenes: Sequence[Scene], options: LabelOptions, sieve: Sieve | None, layout: Layout
) -> tuple[Sequence[Scene], Labels]:
    labels: PixelLabels
    if options.found.kind == "vectors":
        from shardkit.sources.geotiff.labels.from_vectors import VectorLabels  # Needs the extra.

        labels = VectorLabels(scenes, options, layout.pair_by.get(LABEL), layout.faults)
        scenes = labels.scenes
    else:
        labels = RasterLabels(scenes, options)
    notes = list(labels.notes())
    if sieve and labels.background is None and not options.are_targets:
        notes.append(
            "Every pixel that is not ignored counts as labelled; if a class means that nothing "
            "is there, name it with --background"
        )
    attrs = labels.attrs()
    if "classes" not in attrs:
        attrs |= options.class_attrs()
    return scenes, Labels(labels, sieve, attrs=attrs, notes=notes)
