"""Making a batch sample by sample, for a `sample_transform`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from typing_extensions import override

from shardkit.base.errors import TransformError
from shardkit.base.randomness import Keys, make_key
from shardkit.core import kinds
from shardkit.core.fields import Array, Field, Nullable, Scalar, plain
from shardkit.core.passed_images import is_image
from shardkit.core.schema import KEY, Columns, Sample
from shardkit.core.source import Source, stored_sample
from shardkit.loaders.assembly import Assembler, Batch, Draft, stack_if_alike
from shardkit.pixels import codec
from shardkit.transforms.arrangement import Arrangement
from shardkit.transforms.functions import owned
from shardkit.transforms.seeding import seeded

SampleTransform = Callable[[Sample, np.random.Generator], Mapping[str, Any]]

_SAMPLES = "__samples__"
_SALT = make_key("sample_transform")


class SampleAssembler(Assembler):
    """Gives a function each decoded sample, and then applies the transforms to what it returns."""

    def __init__(
        self,
        source: Source,
        arrangement: Arrangement,
        skips: bool,
        function: SampleTransform,
        fast: bool,
    ) -> None:
        super().__init__(source, arrangement, skips)
        self._function, self._fast = function, fast
        self.delivered = {_SAMPLES: None}  # The function decides which fields there are.

    @override
    def stays_a_list(self, name: str) -> bool:
        sources = {member.name: member.source for member in self.arrangement.members}
        source = sources.get(name, name)
        field = self.source.schema.get(source)
        if isinstance(field, Array) and not field.dense:
            return not kinds.is_picture(source, field)
        return name == KEY or isinstance(field, Nullable)

    @override
    def _fill(self, draft: Draft, rows: slice) -> None:
        for row in range(rows.start, rows.stop):
            key = draft.step.keys[row : row + 1]
            sample = self._through_function(int(draft.step.indices[row]), key)
            draft.columns[_SAMPLES][row] = self._through_groups(sample, key)

    def _through_function(self, index: int, key: Keys) -> Sample:
        stored = stored_sample(self.source, index)
        sample = {KEY: stored[KEY]}
        for name, field in self.source.schema.items():
            sample[name] = self._decoded(field, stored[name])
        seed = int((key ^ _SALT)[0])
        with seeded(seed):
            result = self._function(sample, np.random.default_rng(seed))
        if not isinstance(result, Mapping):
            raise TransformError(f"sample_transform returned {type(result).__name__}, not a dict")
        schema = self.source.schema
        return {KEY: stored[KEY]} | {n: _as_declared(schema.get(n), v) for n, v in result.items()}

    def _decoded(self, field: Field, stored: Any) -> Any:
        if stored is not None and is_image(field):
            return owned(codec.decode(stored, self._fast))
        return field.decode(stored)

    def _through_groups(self, sample: Sample, key: Keys) -> Sample:
        members = self.arrangement.members
        left_out = {member.name for member in members if member.is_attached} - sample.keys()
        missing = {member.source for member in members} - sample.keys() - left_out
        if missing:
            raise TransformError(
                f"sample_transform did not return {min(missing)!r}, which transforms names"
            )
        columns: Columns = {name: [value] for name, value in sample.items()}
        columns |= {name: [None] for name in left_out}
        result = {n: value for n, value in sample.items() if n not in self.arrangement.replaced}
        for group in self.arrangement.groups:
            result |= {name: column[0] for name, column in group.run(columns, key, {}).items()}
        return {name: value for name, value in result.items() if name not in left_out}

    @override
    def _batch_of(self, columns: Columns) -> Batch:
        samples = columns[_SAMPLES]
        names = samples[0].keys()
        if any(sample.keys() != names for sample in samples):
            raise TransformError("sample_transform must return the same fields for every sample")
        lists = {name: [sample[name] for sample in samples] for name in names}
        return {
            name: values if self.stays_a_list(name) else stack_if_alike(values)
            for name, values in lists.items()
        }


def _as_declared(field: Field | None, value: Any) -> Any:
    """A Python number or list in its field's dtype, if it is of that kind and fits."""
    field = plain(field) if field else None
    if not (isinstance(field, Array | Scalar) and isinstance(value, int | float | list | tuple)):
        return value
    try:
        array = np.asarray(value)
    except ValueError:  # Rows of differing lengths.
        return value
    if isinstance(field, Array) and not array.size:
        return field.blank
    with np.errstate(all="ignore"):
        cast = array.astype(field.dtype)
    keeps_values = array.dtype.kind == field.dtype.kind == "f" or np.array_equal(cast, array)
    is_same_kind = (array.dtype.kind == "f") == (field.dtype.kind == "f")
    return cast[()] if keeps_values and is_same_kind else array[()]
