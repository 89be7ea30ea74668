"""Samples that are each a few NumPy files."""

import copy
from collections import Counter
from collections.abc import Sequence

import numpy as np

from shardkit.base.errors import DataError, StorageError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.schema import KEY, Columns, Schema
from shardkit.core.source import ColumnSource, InputState, Source, digest
from shardkit.sources.arrays.numpy_files import as_value, field_for, read_array, read_headers
from shardkit.sources.arrays.pairs import ONLY_FIELD, Pairs
from shardkit.storage import paths
from shardkit.storage.naming import is_split_name
from shardkit.storage.npy import Header

_Case = dict[str, tuple[str, str, Header]]
"""Field names to a file, the array's name in it, and its header."""


class Cases(ColumnSource):
    """Every header is read, so the schema knows which dimensions vary."""

    def __init__(self, pairs: Pairs, wanted: Sequence[str] | None) -> None:
        files = [file for case in pairs.values() for file in case.values()]
        headers = dict(zip(files, paths.for_each(_headers_or_fault, files), strict=True))
        self.faults: list[str] = []
        cases: dict[str, _Case] = {}
        for key, case in pairs.items():
            found = {field: headers[file] for field, file in case.items()}
            self.faults += (faults := [each for each in found.values() if isinstance(each, str)])
            if not faults:
                cases[key] = {
                    _field_name(field, name, len(arrays)): (case[field], name, header)
                    for field, arrays in found.items()
                    if isinstance(arrays, dict)
                    for name, header in arrays.items()
                }
        present = list(Counter(name for case in cases.values() for name in case))
        if not present:
            raise DataError(self.faults[0] if self.faults else f"{files[0]} holds no arrays")
        if unknown := [name for name in wanted or () if name not in present]:
            raise UsageError(f"there is no array {unknown[0]!r}; there are {', '.join(present)}")
        names = list(wanted or present)
        for key in list(cases):
            if lacking := [name for name in names if name not in cases[key]]:
                self.faults.append(
                    f"{next(iter(pairs[key].values()))} has no partner for {lacking[0]!r}; "
                    "add it, or see --fields and --pair-by"
                )
                del cases[key]
            elif pickled := [name for name in names if cases[key][name][2].dtype.hasobject]:
                self.faults.append(
                    f"{cases.pop(key)[pickled[0]][0]}: {pickled[0]!r} holds Python objects, which "
                    "are never unpickled; save plain numbers, or choose others with --fields"
                )
        if not cases:
            raise DataError(self.faults[0])
        self._keys, self._cases = list(cases), list(cases.values())
        if len(first := pairs[self._keys[0]]) > 1:
            example = " and ".join("/".join(file.split("/")[-2:]) for file in first.values())
            self.notes = [f"Paired files such as {example}; if they are apart, pass --pair-by none"]
        self.schema = Schema({name: field_for(name, *self._common(name)) for name in names})

    def _common(self, name: str) -> tuple[np.dtype[np.generic], tuple[int | None, ...]]:
        kinds = {
            (len(h.shape), h.dtype.kind in "US"): f for f, _, h in (c[name] for c in self._cases)
        }
        if len(kinds) > 1:
            raise DataError(
                f"{' and '.join(list(kinds.values())[:2])} differ in their number of dimensions or "
                "their kind of value; save them alike"
            )
        headers = [case[name][2] for case in self._cases]
        sizes = zip(*(header.shape for header in headers), strict=True)
        shape = tuple(each[0] if len(set(each)) == 1 else None for each in sizes)
        return np.result_type(*{header.dtype for header in headers}), shape

    def __len__(self) -> int:
        return len(self._cases)

    @property
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        tops = [key.partition("/")[0] if "/" in key else "" for key in self._keys]
        parts: dict[str, Source] = {}
        for split in sorted(set(tops)) if all(map(is_split_name, set(tops))) else ():
            parts[split] = part = copy.copy(self)
            own = [place for place, top in enumerate(tops) if top == split]
            part._keys, part._cases = [self._keys[n] for n in own], [self._cases[n] for n in own]
        return parts

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        for index, slot in zip(indices.tolist(), slots.tolist(), strict=True):
            for name, column in columns.items():
                if name == KEY:
                    column[slot] = self._keys[index]
                else:
                    field, (file, member, _) = self.schema[name], self._cases[index][name]
                    column[slot] = field.check(as_value(field, read_array(file, member)))

    def describe_sample(self, index: int) -> str:
        return next(iter(self._cases[index].values()))[0]

    def fingerprint(self) -> str:
        return digest(self._keys)

    def input_state(self, indices: Indices) -> InputState:
        files = [file for index in indices.tolist() for file, _, _ in self._cases[index].values()]
        return [digest([self._keys[index] for index in indices.tolist()], paths.states_of(files))]


def _headers_or_fault(file: str) -> dict[str, Header] | str:
    try:
        return read_headers(file)
    except StorageError:
        raise
    except (DataError, OSError) as error:
        return str(error)


def _field_name(field: str, member: str, members: int) -> str:
    if not member or (members == 1 and (field != ONLY_FIELD or member == "arr_0")):
        return field
    return member if field == ONLY_FIELD else f"{field}_{member}"
