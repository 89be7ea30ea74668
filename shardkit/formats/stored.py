"""Fields that no format holds as they are, and the plain fields that stand for them in shards."""

from collections.abc import Callable, Mapping

import numpy as np

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.core.fields import Bytes, Field, Nullable, Scalar
from shardkit.core.schema import Columns, Schema, as_array, scatter
from shardkit.formats.compression import compress, decompress_into


def _flag(name: str) -> str:
    return f"has_{name}"


class StoredForm:
    """A schema as shards hold it, with the conversions to and from that form.

    A compressed array is Bytes. A Nullable is its inner field, with a flag `has_NAME` beside it.
    """

    def __init__(self, schema: Schema, compressed: Mapping[str, str]) -> None:
        self._compressed = compressed
        self._nullable = {
            name: field.field for name, field in schema.items() if isinstance(field, Nullable)
        }
        flags: dict[str, Field] = {_flag(name): Scalar(bool) for name in self._nullable}
        taken = flags.keys() & schema.keys()
        if taken:
            raise UsageError(f"a Nullable field needs the name {min(taken)!r}; rename that field")
        self.changed = {*compressed, *self._nullable}
        """The names of the fields that are not stored as they are."""
        self.schema = Schema(
            {**schema, **dict.fromkeys(compressed, Bytes()), **self._nullable, **flags}
        )

    def pack(self, columns: Columns) -> Columns:
        """Columns of the stored schema, from those of the dataset's."""
        stored = dict(columns)
        for name, codec in self._compressed.items():
            stored[name] = compress(as_array(columns[name]), codec)
        for name, field in self._nullable.items():
            values = [field.blank if value is None else value for value in columns[name]]
            stored[name] = np.array(values, field.dense[1]) if field.dense else values
            stored[_flag(name)] = np.array([value is not None for value in columns[name]])
        return stored

    def read_into(
        self, read: Callable[[Columns, Indices], object], columns: Columns, slots: Indices
    ) -> None:
        """Fill columns of the dataset's schema. `read` fills those of the stored schema."""
        changed = self.changed & columns.keys()
        if not changed:
            read(columns, slots)
            return
        plain = {name: column for name, column in columns.items() if name not in changed}
        if plain:
            read(plain, slots)
        flags = map(_flag, changed & self._nullable.keys())
        stored = self.schema.columns(len(slots), [*changed, *flags])
        read(stored, np.arange(len(slots)))
        for name in changed:
            if name in self._nullable:
                pairs = zip(stored[name], stored[_flag(name)], strict=True)
                values = [value if is_present else None for value, is_present in pairs]
                scatter(columns[name], slots, values)
            else:
                for data, slot in zip(stored[name], slots.tolist(), strict=True):
                    decompress_into(data, columns[name][slot])
