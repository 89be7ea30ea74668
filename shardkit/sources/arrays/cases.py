"""Samples that are each a few NumPy files."""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from typing_extensions import override

from shardkit.base.errors import DataError, StorageError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.fields import Field
from shardkit.core.schema import KEY, Columns, Schema
from shardkit.core.source import ColumnSource, InputState, Source, digest
from shardkit.sources.arrays.numpy_files import as_value, field_for, read_array, read_headers
from shardkit.sources.arrays.pairs import ONLY_FIELD, Pairs
from shardkit.storage import paths
from shardkit.storage.naming import is_split_name
from shardkit.storage.npy import Header


class _StoredArray(NamedTuple):
    file: str
    member: str
    """The array's name in a `.npz`; empty in a `.npy`."""
    header: Header


_Case = dict[str, _StoredArray]
"""One sample's arrays by field name."""


class Cases(ColumnSource):
    """Samples whose arrays are in files of their own.

    Every header is read, so that the schema knows which dimensions vary. A sample with a damaged
    or missing file is left out, and listed in `faults`.
    """

    def __init__(self, pairs: Pairs, wanted: Sequence[str] | None) -> None:
        self.faults: list[str] = []
        readable = _read_cases(pairs, self.faults)
        names = _field_names(readable, wanted)
        cases = {}
        for key, case in readable.items():
            fault = _fault_of(case, names, next(iter(pairs[key].values())))
            if fault:
                self.faults.append(fault)
            else:
                cases[key] = case
        if not cases:
            raise DataError(self.faults[0])
        self._keys, self._cases = list(cases), list(cases.values())
        first_files = pairs[self._keys[0]].values()
        if len(first_files) > 1:
            example = " and ".join("/".join(file.split("/")[-2:]) for file in first_files)
            self.notes = [f"Paired files such as {example}; if they are apart, pass --pair-by none"]
        self.schema = Schema({name: self._field(name) for name in names})

    def _field(self, name: str) -> Field:
        """The field that holds this array of every sample. A dimension that varies is None."""
        arrays = [case[name] for case in self._cases]
        file_of_kind = {}
        for file, _, header in arrays:
            is_text = header.dtype.kind in "US"
            file_of_kind[len(header.shape), is_text] = file
        if len(file_of_kind) > 1:
            one, other, *_ = file_of_kind.values()
            raise DataError(
                f"{one} and {other} differ in their number of dimensions or "
                "their kind of value; save them alike"
            )
        sizes_by_axis = zip(*(array.header.shape for array in arrays), strict=True)
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in sizes_by_axis)
        return field_for(name, np.result_type(*{array.header.dtype for array in arrays}), shape)

    def __len__(self) -> int:
        return len(self._cases)

    @property
    @override
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        tops = [key.partition("/")[0] if "/" in key else "" for key in self._keys]
        if not all(map(is_split_name, set(tops))):
            return {}
        parts: dict[str, Source] = {}
        for split in sorted(set(tops)):
            places = [place for place, top in enumerate(tops) if top == split]
            part = copy.copy(self)
            part._keys = [self._keys[place] for place in places]
            part._cases = [self._cases[place] for place in places]
            parts[split] = part
        return parts

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        for index, slot in zip(indices.tolist(), slots.tolist(), strict=True):
            for name, column in columns.items():
                if name == KEY:
                    column[slot] = self._keys[index]
                else:
                    field, array = self.schema[name], self._cases[index][name]
                    column[slot] = field.check(
                        as_value(field, read_array(array.file, array.member))
                    )

    @override
    def describe_sample(self, index: int) -> str:
        return next(iter(self._cases[index].values())).file

    @override
    def fingerprint(self) -> str:
        return digest(self._keys)

    @override
    def input_state(self, indices: Indices) -> InputState:
        files = [array.file for index in indices.tolist() for array in self._cases[index].values()]
        return [digest([self._keys[index] for index in indices.tolist()], paths.states_of(files))]


def _read_cases(pairs: Pairs, faults: list[str]) -> dict[str, _Case]:
    """The samples whose headers can all be read. Raises if there is no array among them."""
    files = [file for own_files in pairs.values() for file in own_files.values()]
    results = dict(zip(files, paths.for_each(_headers_or_fault, files), strict=True))
    cases = {}
    for key, own_files in pairs.items():
        case: _Case = {}
        own_faults = []
        for field, file in own_files.items():
            headers = results[file]
            if isinstance(headers, str):
                own_faults.append(headers)
                continue
            for member, header in headers.items():
                case[_field_name(field, member, len(headers))] = _StoredArray(file, member, header)
        if own_faults:
            faults += own_faults
        else:
            cases[key] = case
    if not any(cases.values()):
        raise DataError(faults[0] if faults else f"{files[0]} holds no arrays")
    return cases


def _headers_or_fault(file: str) -> dict[str, Header] | str:
    try:
        return read_headers(file)
    except StorageError:
        raise
    except (DataError, OSError) as error:
        return str(error)


def _field_name(field: str, member: str, members: int) -> str:
    """An array's name in the schema: its file's field, its own name in a `.npz`, or both."""
    if not member:
        return field
    if field == ONLY_FIELD:
        is_unnamed = members == 1 and member == "arr_0"
        return field if is_unnamed else member
    return field if members == 1 else f"{field}_{member}"


def _field_names(cases: Mapping[str, _Case], wanted: Sequence[str] | None) -> list[str]:
    """The wanted fields, which some sample must have; or else all that any sample has."""
    present = list(dict.fromkeys(name for case in cases.values() for name in case))
    for name in wanted or ():
        if name not in present:
            raise UsageError(f"there is no array {name!r}; there are {', '.join(present)}")
    return list(wanted or present)


def _fault_of(case: _Case, names: Sequence[str], first_file: str) -> str | None:
    """Why a sample cannot give these fields, if it cannot."""
    for name in names:
        if name not in case:
            return (
                f"{first_file} has no partner for {name!r}; add it, or see --fields and --pair-by"
            )
    for name in names:
        if case[name].header.dtype.hasobject:
            return (
                f"{case[name].file}: {name!r} holds Python objects, which "
                "are never unpickled; save plain numbers, or choose others with --fields"
            )
    return None
