"""A list or a torch Dataset as a source."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from shardkit.base.errors import DataError, cause_of
from shardkit.base.randomness import Indices
from shardkit.core.fields import Field, Image, Scalar, plain
from shardkit.core.inference import as_code
from shardkit.core.origins import origin_of
from shardkit.core.schema import Columns, Sample, Schema
from shardkit.core.source import Source, with_key
from shardkit.sources.objects.inferring import Inference, has_deep_pixels
from shardkit.sources.objects.values import as_sample, in_form_of

_SAMPLES_TO_INFER_FROM = 64


class Indexed(Source):
    """Any object with a length and items by index, whose items are dicts or tuples.

    Args:
        items: The samples.
        names: What the values of a tuple are called.
        schema: The fields. By default they are inferred from all of a list's items, or from a few
            that are spread over a dataset, since reading those may be slow.
    """

    def __init__(
        self, items: Any, names: Sequence[str] | None, schema: Mapping[str, Field] | None
    ) -> None:
        self._items, self._names = items, names
        self._is_inferred = schema is None
        self.origin = origin_of(items)
        self.schema = self._inferred_schema() if schema is None else Schema(schema)
        self.attrs = _class_names(items, self.schema)

    def _inferred_schema(self) -> Schema:
        count = len(self)
        if not count:
            raise DataError(f"the {type(self._items).__name__} has no samples")
        looked_at = count if isinstance(self._items, list | tuple) else _SAMPLES_TO_INFER_FROM
        inference, failures = Inference(), []
        indices = np.unique(np.linspace(0, count - 1, looked_at).round().astype(int)).tolist()
        for index in indices:
            try:
                inference = inference.including(as_sample(self._items[index], self._names))
            except Exception as error:  # The conversion reports or skips it, when it gets there.
                failures.append((index, error))
        if len(failures) == len(indices):
            index, cause = failures[0]
            raise DataError(f"{self.describe_sample(index)}: {cause_of(cause)}") from cause
        return inference.schema

    @override
    def __len__(self) -> int:
        return len(self._items)

    @override
    def __getitem__(self, index: int) -> Sample:
        return in_form_of(self.schema, as_sample(self._items[index], self._names))

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        for index, slot in zip(indices.tolist(), slots.tolist(), strict=True):
            sample = with_key(self[index], index)
            try:
                self._require_same_depth(sample)
                self.schema.store(sample, columns, slot)
            except DataError as error:
                if not self._is_inferred:
                    raise
                raise DataError(
                    f"{error}. The fields were inferred from other samples; "
                    f"to change them, edit and pass schema={as_code(self.schema)}"
                ) from None

    def _require_same_depth(self, sample: Sample) -> None:
        """Deep pixels are scaled to 8 bits only for an Image that the user has stated."""
        for name, field in self.schema.items() if self._is_inferred else ():
            if isinstance(plain(field), Image) and has_deep_pixels(sample.get(name)):
                raise DataError(f"field {name!r}: an Image would scale its pixels to 8 bits")

    @override
    def describe_sample(self, index: int) -> str:
        return f"sample {index} of the {type(self._items).__name__}"


def _class_names(dataset: Any, schema: Schema) -> dict[str, list[str]]:
    """The attrs for the `classes` that torchvision's datasets have, if those number the labels."""
    while type(dataset).__name__ == "Subset" and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    classes, label = getattr(dataset, "classes", None), schema.get("label")
    are_names = isinstance(classes, list | tuple) and all(isinstance(c, str) for c in classes)
    field = label and plain(label)
    is_numbered = isinstance(field, Scalar) and field.dtype.kind in "iu"
    if classes and are_names and is_numbered and getattr(dataset, "target_transform", None) is None:
        return {"classes": list(classes)}
    return {}
