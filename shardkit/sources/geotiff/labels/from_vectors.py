"""Labels from polygons, lines and points, burnt in by a property."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.sources.geotiff.grid import Box
from shardkit.sources.geotiff.labels.options import LabelOptions
from shardkit.sources.geotiff.labels.pixels import PixelLabels, label_dtype, require_fit
from shardkit.sources.geotiff.labels.vector_classes import VectorClasses
from shardkit.sources.geotiff.labels.vector_pairing import VectorPartners, no_overlap
from shardkit.sources.geotiff.rasters import Reader
from shardkit.sources.geotiff.scenes import Scene
from shardkit.sources.geotiff.vectors.burning import NO_SHAPE, Overlay
from shardkit.sources.geotiff.vectors.finding import stored_in
from shardkit.sources.geotiff.vectors.reading import Choice
from shardkit.sources.geotiff.vectors.shapes import VectorFile, on_files, read_vector_files

_NAMES_SHOWN = 6


class VectorLabels(PixelLabels):
    """The labels in vector files. Where features overlap, the later one lies on top.

    Attributes:
        scenes: Those that have their labels. For each of the others there is a message in `faults`.
    """

    def __init__(
        self, scenes: Sequence[Scene], options: LabelOptions, pair_by: str | None, faults: list[str]
    ) -> None:
        self._options, self._notes = options, list[str]()
        choice = Choice(options.label_property, options.label_layer, "--label-layer")
        files = read_vector_files(options.found.files, choice, faults)
        self._files_of = self._paired(scenes, files, pair_by, faults)
        self.scenes = [scene for scene in scenes if scene.name in self._files_of]

        classes = VectorClasses(files, options)
        burnt = np.unique(np.concatenate(list(classes.labels.values())))
        if not burnt.size:
            raise DataError(
                f"{files[0]} has no feature with a geometry and a value; check the file"
            )
        known = [options.ignore, classes.background, classes.without_value]
        extremes = (
            [] if options.are_targets else [int(each) for each in np.nan_to_num(burnt[[0, -1]])]
        )
        dtype = label_dtype(options.label_dtype, [*known, *extremes])
        super().__init__(dtype, known, options.ignore, classes.background)
        self._attrs = classes.attrs
        # A shape with no value has the code -1, and so takes the last entry.
        self._labels: dict[str, NDArray[Any]] = {}
        for file in files:
            labels = classes.labels[file.path]
            require_fit(labels, dtype, f"{options.label_property} in {file}")
            self._labels[file.path] = np.append(labels, classes.without_value).astype(dtype)
        self._notes += [*self._describe(files, burnt), *on_files(files)]

    def _paired(
        self,
        scenes: Sequence[Scene],
        files: Sequence[VectorFile],
        pair_by: str | None,
        faults: list[str],
    ) -> dict[str, list[VectorFile]]:
        partners, files_of, bare = VectorPartners(scenes, files, pair_by), {}, []
        for number, scene in enumerate(scenes):
            try:
                own = files_of[scene.name] = partners.of(number)
            except DataError as error:
                faults.append(str(error))
                continue
            if partners.by_name:
                has_features = not own[0].is_empty
            else:
                has_features = any(Overlay(f, scene.grid).near(scene.grid.box).size for f in own)
            if not has_features:
                bare.append(scene)
        if not files_of:
            raise DataError(faults[0])
        if len(bare) == len(files_of) and not partners.by_name:
            raise no_overlap(files[0], scenes[0])
        self._notes += partners.notes()
        if bare:
            count = plural(len(bare), "scene")
            self._notes.append(f"No feature lies on {count}, such as {bare[0].base.file}")
        return files_of

    def _describe(self, files: Sequence[VectorFile], burnt: NDArray[Any]) -> Iterator[str]:
        """Lines for the summary: which labels the features give, and which the rest gets."""
        name, classes = self._options.label_property, self._attrs.get("classes")
        features = plural(sum(file.features for file in files), "feature")
        if not name:
            yield f"Burnt in {features} as {burnt[0]}; --label-property takes a property's values"
        elif classes:
            first = self._attrs.get("first_label", 0)
            shown = [f"{classes[label - first]}={label}" for label in burnt[:_NAMES_SHOWN].tolist()]
            more = f" and {len(burnt) - _NAMES_SHOWN:,} more" if len(burnt) > _NAMES_SHOWN else ""
            yield f"Burnt in {features} by {name}, as {', '.join(shown)}{more}"
        else:
            yield f"Burnt in {features} by {name}, with labels from {burnt[0]:g} to {burnt[-1]:g}"
        if self._options.background is not None:
            return
        if self._is_ignored(np.array(self.background)):
            yield "Pixels under no feature are ignored; --background gives them a label"
        else:
            shared = ", as some features are" if self.background in burnt else ""
            yield (
                f"Pixels under no feature are 0{shared}; if their class is not known, "
                "pass --background ignore"
            )

    def _is_ignored(self, labels: NDArray[Any]) -> NDArray[np.bool_]:
        is_ignored: NDArray[np.bool_] = (labels == self.ignore) | np.isnan(labels)
        return is_ignored

    @override
    def files_of(self, scene: Scene) -> Sequence[str]:
        return [part for file in self._files_of[scene.name] for part in stored_in(file.path)]

    @override
    def attrs(self) -> dict[str, Any]:
        return super().attrs() | self._attrs

    @override
    def notes(self) -> Iterator[str]:
        yield from self._notes
        yield from super().notes()

    @override
    def _fill(
        self, label: NDArray[Any], reader: Reader, scene: Scene, box: Box, valid: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        label[valid] = self.background
        for file in self._files_of[scene.name]:
            numbers = Overlay(file, scene.grid).burn(box, self._options.all_touched)
            covered = valid & (numbers != NO_SHAPE)
            label[covered] = self._labels[file.path][file.shapes().codes[numbers[covered]]]
        return ~self._is_ignored(label)
