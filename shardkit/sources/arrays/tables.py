"""Arrays with a common first axis: in a Zarr store, an HDF5 file, or NumPy files side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.arrays.columns import Column, find_columns
from shardkit.sources.arrays.pairs import are_numbered, pair_files
from shardkit.storage.naming import is_split_name, keys_for


@dataclass
class Table:
    """Columns by field name, with a row in each for every sample."""

    name: str
    columns: dict[str, Column]
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return next(iter(self.columns.values())).shape[0]

    @property
    def path(self) -> str:
        """The file of its first column, by which messages name it."""
        return next(iter(self.columns.values())).path


def find_tables(files: Mapping[str, str], wanted: Sequence[str] | None) -> list[Table]:
    """The tables in some files, given by their relative names, with only the `wanted` columns.

    A file of named arrays is a table. A file that is one array is a column, named after the file.
    """
    found = {name: find_columns(path) for name, path in files.items()}
    lone = {name: columns[""] for name, columns in found.items() if "" in columns}
    whole = [name for name in found if name not in lone]
    tables = [Table(key, found[name]) for key, name in zip(keys_for(whole), whole, strict=True)]
    tables += _tables_of_lone_columns(lone)
    return [_chosen(table, wanted) for table in tables]


def _tables_of_lone_columns(lone: Mapping[str, Column]) -> list[Table]:
    """Tables such as x_train and y_train, paired by name; or else one table, as of x and y."""
    by_key = dict(zip(keys_for(list(lone)), lone.values(), strict=True))
    pairs = pair_files({f"{key}.npy": key for key in by_key}, None)
    none_is_paired = len(pairs) == len(lone) > 1
    if none_is_paired and not are_numbered(pairs) and not all(map(is_split_name, pairs)):
        return [Table("", by_key)]
    tables = []
    for name, keys in pairs.items():
        tables.append(Table(name, {field_name: by_key[key] for field_name, key in keys.items()}))
    return tables


def _chosen(table: Table, wanted: Sequence[str] | None) -> Table:
    """The wanted columns, or else all, but for scalars. Raises unless they are equally long."""
    if not table.columns:
        raise DataError(f"{table.name} holds no arrays; check the path")
    listed = ", ".join(f"{name} {column.shape}" for name, column in table.columns.items())
    columns, notes = {}, []
    for name in dict.fromkeys(wanted or table.columns):
        if name not in table.columns:
            raise UsageError(f"{table.path} has no array {name!r}; it has {listed}")
        if table.columns[name].shape:
            columns[name] = table.columns[name]
        else:
            notes.append(f"Left out {name} of {table.path}: it is one value")
    if len({column.shape[0] for column in columns.values()}) != 1:
        raise DataError(
            f"the arrays of {table.path} differ along their first axis: {listed}; "
            "choose those that hold the samples with --fields"
        )
    packed = [name for name, column in columns.items() if column.packing]
    notes += [f"Unpacked {name} by its scale and offset" for name in packed]
    return Table(table.name, columns, notes)
