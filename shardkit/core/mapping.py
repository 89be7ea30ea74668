"""The view that `Source.map` returns: a user's function applied to each sample."""

import copy
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from typing_extensions import override

from shardkit.base.errors import DataError, StorageError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.attrs import FIELD_ATTRS, OF_LABELS, STEP, label_fields
from shardkit.core.dependencies import Dependencies
from shardkit.core.description import Description
from shardkit.core.fields import Field, Scalar
from shardkit.core.inference import as_code, infer_schema, passed_names, traceable, widened_schema
from shardkit.core.passed_images import OriginalImages
from shardkit.core.schema import KEY, Columns, Sample, Schema, scatter
from shardkit.core.source import Source
from shardkit.core.view import FieldView

_log = logging.getLogger(__name__)

_LABELS_PROBED = 16
_MANY_SAMPLES = 1000


class Mapped(FieldView):
    """A function applied to each decoded sample, or to some fields of it. See `Source.map`."""

    def __init__(
        self,
        parent: Source,
        function: Callable[[Sample], Sample],
        schema: Mapping[str, Field] | None = None,
        fields: Collection[str] | None = None,
        keep: Collection[str] = (),
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.parent, self._function = parent, function
        self._takes_whole_samples = fields is None
        self._given = list(parent.schema) if fields is None else [n for n in fields if n != KEY]
        parent.schema.require(self._given)
        of_fields = [name for own in parent.attrs.get(FIELD_ATTRS, {}).values() for name in own]
        _require_known(keep, dict.fromkeys([*parent.attrs, *of_fields, *parent.static]))
        self._keep, self._new_attrs = list(keep), dict(attrs or {})

        self._is_inferred = schema is None
        self._old_names: dict[str, str] = {}
        """Of the results that were inferred to be one of the given values."""
        self._returned = self._inferred() if schema is None else self._declared(Schema(schema))
        self._trusted_labels: set[str] = set()
        """The labels whose class names are kept, though the function could change them."""
        if self._takes_whole_samples:
            self._keep.append(STEP)
            self._trust_labels()
        super().__init__(parent)

    @cached_property
    def needed(self) -> list[str]:  # type: ignore[override]
        """The fields that the function is given, of which a split may lack some."""
        return [name for name in self._given if name in self.parent.schema]

    @cached_property
    @override
    def passed(self) -> dict[str, str]:
        if self._takes_whole_samples:
            return {}
        return {name: name for name in (KEY, *self.parent.schema) if name not in self._given}

    # What the function returns

    def _inferred(self) -> Schema:
        if not len(self.parent):
            raise UsageError("there is no sample to infer a schema from; pass schema=")
        given = traceable(self._decoded(self._read_needed(0)))
        result = self._call(given)
        self._old_names = passed_names(given, result)
        return infer_schema(self.parent.schema, given, result)

    def _declared(self, schema: Schema) -> Schema:
        """The part of a user's schema that describes results. It may repeat the other fields."""
        for name in schema.keys() & self.passed.keys():
            if schema[name] != self.parent.schema[name]:
                raise UsageError(f"schema= changes the field {name!r}, so add it to fields=")
        return Schema({name: field for name, field in schema.items() if name not in self.passed})

    @cached_property
    def _results(self) -> dict[str, Field]:
        """The fields that the function returns. What it passes through is as this parent has it."""
        fields = {}
        for name, field in self._returned.items():
            old_name = self._old_names.get(name)
            if old_name is None:
                fields[name] = field
            elif old_name in self.parent.schema:
                fields[name] = self.parent.schema[old_name]
        return fields

    def _trust_labels(self) -> None:
        """Keep the class names if the function leaves the labels alone in a few samples.

        Most functions of whole samples do, so the names are not dropped on suspicion.
        """
        at_stake = (self.parent.attrs.keys() & OF_LABELS) - {*self._keep, *self._new_attrs}
        labels = label_fields(self.parent.schema)
        if at_stake and self._leaves_alone(labels):
            self._keep += OF_LABELS
            self._trusted_labels = labels

    def _leaves_alone(self, labels: set[str]) -> bool:
        count = len(self.parent)
        for index in np.linspace(0, count - 1, min(count, _LABELS_PROBED), dtype=int).tolist():
            try:
                stored = self._read_needed(index)
                before = {name: copy.copy(stored[name]) for name in labels}
                result = self._call(self._decoded(stored))
            except StorageError:
                raise
            except Exception:  # Whoever needs the sample will report it.
                continue
            if not all(_has_labels(result, name, before[name]) for name in labels):
                return False
        return True

    # What is known of the results

    @override
    def _derive_description(self) -> Description:
        fields = self._results
        if not self._takes_whole_samples:
            remaining = self.passed.keys() | fields.keys()
            in_old_order = [name for name in self.parent.schema if name in remaining]
            fields = {name: self.parent.schema[name] for name in in_old_order} | fields
        changed = (
            super()._derive_description().with_changes(self._given, self._keep, self._new_attrs)
        )
        return changed.with_fields(Schema(fields), self.passed)

    @override
    def _derive_dependencies(self) -> Dependencies:
        return super()._derive_dependencies().with_unknown_inputs()

    # Reading

    def _decoded(self, stored: Sample) -> Sample:
        sample = dict.fromkeys([KEY, *self._given])  # A field that a split lacks is None.
        sample[KEY] = stored[KEY]
        for name in self.needed:
            sample[name] = self.parent.schema[name].decode(stored[name])
        return sample

    def _call(self, sample: Sample) -> Sample:
        result = self._function(dict(sample))
        if not isinstance(result, Mapping):
            raise DataError(f"the mapped function returned {type(result).__name__}, not a dict")
        result = {KEY: sample[KEY], **result}
        for name in result.keys() & self.passed.keys():
            if name != KEY:
                raise UsageError(f"the mapped function returned {name!r}, so add it to fields=")
            if result[KEY] != sample[KEY]:
                raise UsageError("the mapped function changes the key, so leave out fields=")
        return result

    @override
    def compute(self, index: int, stored: Sample, columns: Columns, slot: int) -> None:
        sample = self._decoded(stored)
        originals = OriginalImages(self.parent.schema, stored, sample)
        labels = {name: copy.copy(sample[name]) for name in self._trusted_labels}
        result = self._call(sample)
        self._warn_of_changed(labels, result)
        for name in self._returned.keys() - self._results.keys():
            if result.get(name) is None:  # It stands for a field that this split lacks.
                result.pop(name, None)
        schema = self._result_schema
        try:
            self._require_exact(result)
            originals.store(schema, result, columns, slot)
        except DataError as error:
            wider = widened_schema(schema, result) if self._is_inferred else None
            if wider is None:
                raise
            raise DataError(
                f"the schema that map() inferred from the first sample is too narrow ({error}). "
                f"Pass schema={as_code(wider)}"
            ) from None

    def _warn_of_changed(self, labels: Sample, result: Sample) -> None:
        if all(_has_labels(result, name, value) for name, value in labels.items()):
            return
        self._trusted_labels = set()  # Once is enough.
        _log.warning(
            "map() has kept the class names, but its function changes the labels of %s; if they "
            "still mean the same, pass keep='classes', and if not, attrs={'classes': [...]}",
            result[KEY],
        )

    def _require_exact(self, result: Sample) -> None:
        """Raise where a kind that a new name took over would round a Python float."""
        for name, old_name in self._old_names.items():
            if name != old_name and name in self._results and type(result.get(name)) is float:
                self._results[name].check(np.float64(result[name]))

    @cached_property
    def _result_schema(self) -> Schema:
        return Schema(self._results)

    @cached_property
    def _remembered(self) -> dict[str, dict[int, Any]]:
        """Keys and numbers by column and index, since each costs a whole sample to compute."""
        numbers = [name for name, field in self._results.items() if isinstance(field, Scalar)]
        return {name: {} for name in (*numbers, KEY)}  # With its key, a sample is complete.

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        computed = self._computed(columns)
        is_whole_sample = columns.keys() >= self.schema.keys()
        if is_whole_sample or not computed or not computed.keys() <= self._remembered.keys():
            super().read_into(indices, columns, slots)
            return
        passed = {name: column for name, column in columns.items() if name not in computed}
        super().read_into(indices, passed, slots)
        unknown = [index for index in indices.tolist() if index not in self._remembered[KEY]]
        if len(unknown) > _MANY_SAMPLES and self._takes_whole_samples:
            _log.warning(
                "map() reads %d whole samples to find their %s; with fields= it would read none",
                len(unknown),
                " and ".join(computed),
            )
        for index in unknown:
            self._remember(index)
        for name, column in computed.items():
            scatter(column, slots, [self._remembered[name][index] for index in indices.tolist()])

    def _remember(self, index: int) -> None:
        small = self.schema.columns(1, self._remembered)
        self.compute(index, self._read_needed(index), small, 0)
        for name, column in small.items():
            self._remembered[name][index] = column[0]


def _require_known(keep: Iterable[str], known: Collection[str]) -> None:
    for name in keep:
        if name not in known:
            raise UsageError(
                f"keep= names attrs and static fields, and there is none called {name!r}; "
                f"there are {', '.join(known) or 'none'}"
            )


def _has_labels(result: Sample, name: str, labels: Any) -> bool:
    """Whether a result has these labels under their name, or if that is gone, under another."""
    values = [result[name]] if name in result else result.values()
    return any(_are_same_classes(labels, value) for value in values)


def _are_same_classes(labels: Any, value: Any) -> bool:
    """Whether a value has these labels, perhaps flipped, or is a crop with no other classes."""
    with suppress(TypeError, ValueError):
        if np.ndim(labels) and np.size(value) == np.size(labels):
            return np.array_equal(np.sort(value, axis=None), np.sort(labels, axis=None))
        if np.ndim(labels) and np.ndim(value) == np.ndim(labels):
            return bool(np.isin(value, labels).all())
        return np.array_equal(value, labels)
    return False
