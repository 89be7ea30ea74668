"""From the values of a property to labels: numbers as they are, and names by their numbering."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.sources.geotiff.labels.class_map import ClassMap
from shardkit.sources.geotiff.labels.options import LabelOptions
from shardkit.sources.geotiff.vectors.shapes import VectorFile
from shardkit.sources.labelling.class_list import ClassList
from shardkit.sources.labelling.classes import Numbering, are_numbers

_BACKGROUND = "background"


class VectorClasses:
    """The label that each value of some files' property stands for.

    Attributes:
        labels: By a file's path, the label of each of its distinct values.
        without_value: The label of a feature that has no value.
        background: The label of the pixels under no feature.
        attrs: What the source's attributes say about the labels.
    """

    def __init__(self, files: Sequence[VectorFile], options: LabelOptions) -> None:
        self._options = options
        self.attrs: dict[str, Any] = {}
        self.without_value = options.ignore
        given = options.background_label
        self.background = (options.ignore if options.are_targets else 0) if given is None else given

        values = {file.path: file.distinct for file in files}
        has_text = any(each.dtype == object and each.size for each in values.values())
        names = {str(name) for each in values.values() for name in each} if has_text else set()
        are_names = not are_numbers(names)
        if has_text and not are_names:  # Such as crop codes in a column of text.
            values = _numbered(values, Numbering.as_written(names, 0))
        if options.class_map is not None:
            self.labels = self._mapped(files, values, are_names)
        elif are_names:
            numbering = self._numbering(names)
            self.labels, self.attrs = _numbered(values, numbering), numbering.attrs
        else:
            self.labels = values

    def _mapped(
        self, files: Sequence[VectorFile], values: dict[str, NDArray[Any]], are_names: bool
    ) -> dict[str, NDArray[Any]]:
        options = self._options
        assert options.class_map is not None
        mapping = ClassMap(options.class_map, int(options.ignore), of_names=are_names)
        if mapping.bands or mapping.is_of_colours:
            raise UsageError("vector files have no bands or colours; map the property's values")
        self.without_value, self.attrs = mapping.of_missing, {"class_map": str(mapping)}
        return {file.path: mapping.classes_of(values[file.path], str(file)) for file in files}

    def _numbering(self, names: set[str]) -> Numbering:
        """The stated classes, or else the sorted names, after the background if that is 0."""
        options = self._options
        if options.classes is not None:
            numbering = Numbering.fixed(names, ClassList.of(options.classes), 0)
            is_taken = 0 in numbering.numbers.values() or numbering.first > 0
            if options.background is None and is_taken:
                self.background = options.ignore
            return numbering
        if self.background == 0 != options.ignore:
            classes = [_BACKGROUND, *sorted(names - {_BACKGROUND})]
            return Numbering({name: number for number, name in enumerate(classes)}, classes)
        if self.background != options.ignore:
            raise UsageError(
                f"{options.label_property} holds names, so --background is 0 or ignore; for "
                "another, number the names with --classes or --class-map"
            )
        return Numbering.sorted(names, first=1 if options.ignore == 0 else 0)


def _numbered(values: dict[str, NDArray[Any]], numbering: Numbering) -> dict[str, NDArray[Any]]:
    return {
        path: np.array([numbering.numbers[str(name)] for name in names], np.int64)
        for path, names in values.items()
    }
