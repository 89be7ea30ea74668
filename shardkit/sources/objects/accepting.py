"""Telling apart the kinds of object that `convert` takes."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardkit.base.errors import UsageError
from shardkit.core.fields import Field
from shardkit.core.source import Source, as_source
from shardkit.sources.objects.indexed import Indexed
from shardkit.sources.parquet import from_hugging_face, is_hugging_face

Samples = Source | Iterable[Any] | Any
"""A source, a list, a torch or Hugging Face Dataset, or any iterable of samples."""


@dataclass(frozen=True)
class Stream:
    """Samples that can only be read in order, with the attrs that describe them."""

    samples: Iterable[Any]
    attrs: Mapping[str, Any]


def field_names(fields: str | Iterable[str] | None) -> list[str] | None:
    """The argument `fields`, checked."""
    if fields is None:
        return None
    names = [fields] if isinstance(fields, str) else list(fields)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise UsageError(f"fields= takes a different name for each value, not {fields!r}")
    return names


def has_splits(given: object) -> bool:
    """Whether it is a dict of splits, and not one whole whose splits must be read together."""
    return isinstance(given, Mapping) and not is_hugging_face(given)


def accepted(
    given: Any, names: Sequence[str] | None = None, schema: Mapping[str, Field] | None = None
) -> Source | Stream:
    """What a user gave as samples: a source if it has an index, and otherwise a stream."""
    is_path = isinstance(given, str | bytes | os.PathLike)
    if _has_own_fields(given) or is_path:
        source = _with_own_fields(given)
        if names or schema:
            raise UsageError(
                f"a {type(given).__name__} has its own fields, so leave out fields= and schema=; "
                "to change them, use its select, rename or map"
            )
        return source
    _refuse_tables(given)
    if _has_index(given):
        return Indexed(given, names, schema)
    if not isinstance(given, Iterable):
        return as_source(given)  # It says what the object lacks.
    return _hugging_face_stream(given) or Stream(given, {})


def in_form_of_dataset(given: Any, dataset: Source) -> Source:
    """Samples to compare with a dataset. Those that come with no fields take the dataset's."""
    if _has_own_fields(given):
        return _with_own_fields(given)
    source = accepted(given, list(dataset.schema), dataset.schema)
    if isinstance(source, Stream):
        raise UsageError("an iterable has no index to compare by; pass a list or a Source")
    source.attrs = {**dataset.attrs, **source.attrs}
    return source


def _has_own_fields(given: object) -> bool:
    return hasattr(given, "schema") or is_hugging_face(given)


def _with_own_fields(given: object) -> Source:
    return from_hugging_face(given) if is_hugging_face(given) else as_source(given)


def _has_index(given: object) -> bool:
    # torch's IterableDataset inherits a `__getitem__` that only raises.
    is_only_iterable = any(base.__name__ == "IterableDataset" for base in type(given).__mro__)
    return hasattr(given, "__len__") and hasattr(given, "__getitem__") and not is_only_iterable


def _refuse_tables(given: object) -> None:
    """These have a length and items, but their items are columns."""
    kind = type(given).__module__.partition(".")[0], type(given).__name__
    if kind == ("pandas", "DataFrame"):
        raise UsageError('pass the rows of a DataFrame, as frame.to_dict("records")')
    if kind == ("xarray", "Dataset"):
        raise UsageError("pass an xarray Dataset as shardkit.sources.Gridded(dataset)")


def _hugging_face_stream(given: Any) -> Stream | None:
    """A dataset that was loaded with `streaming=True`, with its class names and image files."""
    library = sys.modules.get("datasets")
    is_streamed = isinstance(given, getattr(library, "IterableDataset", ()))
    if not (is_streamed and given.features):
        return None
    classes = getattr(given.features.get("label"), "names", None)
    return Stream(given.decode(False), {"classes": list(classes)} if classes else {})
