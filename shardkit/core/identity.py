"""A hash of a user's source or function, which changes when its state or its code does.

Equal objects have the same hash in every process, which a hash of their pickle has not: a set's
order and a pickle's back references vary, and a class or function is pickled by its name alone.

A user's own code counts by its bytecode, with all the code and values that it names. An installed
package counts by its version and the defining file. Files and variables that code reads are unseen.
"""

import ast
import copyreg
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from shardkit.core import code_search
from shardkit.storage.checksums import checksum, checksum_of

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_PICKLE_PROTOCOL = 4


def identity(value: object, stand_in: Callable[[object], object] = lambda _: None) -> str:
    """A hash of an object's state and code. One that cannot be compared never equals another.

    `stand_in` may give what to hash in place of any object within it, or None for that object.
    """
    try:
        return _Hasher(stand_in).hash(value)
    except Exception:
        return secrets.token_hex(8)


def _combined(*parts: object) -> str:
    return checksum(ascii(parts).encode())


class _Hasher:
    """Walks one graph of objects, and hashes each once."""

    def __init__(self, stand_in: Callable[[object], object]) -> None:
        self._stand_in = stand_in
        # The objects are held, so that no other takes the `id` of one.
        self._seen: dict[int, tuple[object, str]] = {}

    def hash(self, value: object) -> str:
        if type(value) in _ATOMS:
            return _combined(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "a cycle"
            self._seen[id(value)] = value, self._hash_unseen(value)
        return self._seen[id(value)][1]

    def _hash_unseen(self, value: object) -> str:
        if (replacement := self._stand_in(value)) is not None:
            return self.hash(replacement)
        if isinstance(value, type | FunctionType | CodeType | ModuleType):
            return self._hash_definition(value)
        if isinstance(value, set | frozenset):
            return _combined("set", sorted(map(self.hash, value)))
        if type(value) is dict:
            return _combined("dict", self._hash_all(value), self._hash_all(value.values()))
        if type(value) is list or type(value) is tuple:
            return _combined(type(value).__name__, self._hash_all(value))
        array = _as_array(value)
        if array is not None:
            return _combined(str(array.dtype), array.shape, checksum_of(_chunks(array)))
        return self._hash_as_pickled(value)

    def _hash_all(self, values: Iterable[object]) -> str:
        listed = list(values)
        if set(map(type, listed)) <= _ATOMS:  # At once, as there may be millions of paths.
            return _combined(listed)
        return _combined(*map(self.hash, listed))

    def _hash_as_pickled(self, value: object) -> str:
        """By what pickle would keep, which leaves out the open files of a well-made source."""
        if isinstance(value, Mapping) and type(value).__name__ == "mappingproxy":
            return self.hash(dict(value))
        reduce = copyreg.dispatch_table.get(type(value))
        recipe = reduce(value) if reduce else value.__reduce_ex__(_PICKLE_PROTOCOL)
        if isinstance(recipe, str):  # A name, as for a built-in function or a cached one.
            return _combined(recipe, self.hash(getattr(value, "__wrapped__", None)))
        parts = [list(part) if isinstance(part, Iterator) else part for part in recipe]
        return _combined(self.hash(type(value)), self._hash_all(parts))

    def _hash_leniently(self, value: object) -> str:
        """For what code names. A lock or an open file among that says nothing of the samples."""
        try:
            return self.hash(value)
        except Exception:
            return self.hash(type(value))

    def _hash_definition(self, value: type | FunctionType | CodeType | ModuleType) -> str:
        if isinstance(value, CodeType):
            steps = value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames
            return _combined(steps, self._hash_all(value.co_consts))
        if isinstance(value, FunctionType):
            return self._hash_function(value)
        if isinstance(value, ModuleType):
            return _combined(value.__name__, code_search.installed_as(value.__name__))
        installed = code_search.installed_as(value.__module__)
        return _combined(value.__qualname__, installed or self._hash_own_class(value))

    def _hash_function(self, function: FunctionType) -> str:
        # A decorator from a package holds the user's function in its closure.
        cells = [self._hash_cell(cell) for cell in function.__closure__ or ()]
        installed = code_search.installed_as(function.__globals__.get("__name__", ""))
        if installed:
            return _combined(function.__qualname__, installed, cells)
        codes = list(code_search.with_nested(function.__code__))
        names = list(dict.fromkeys(name for code in codes for name in code.co_names))
        imported = code_search.imports(
            function.__code__, function.__globals__.get("__package__") or ""
        )
        in_closure = [cell.cell_contents for cell in function.__closure__ or () if _is_set(cell)]
        modules = [each for each in in_closure if isinstance(each, ModuleType)]
        return _combined(
            self.hash(function.__code__),
            self._hash_leniently((function.__defaults__, function.__kwdefaults__)),
            cells,
            self._hash_named(function.__globals__, names),
            [self._hash_member(module, names, set()) for module in modules],
            [code_search.imported_files(name, set()) for name in imported],
        )

    def _hash_cell(self, cell: Any) -> str:
        return self._hash_leniently(cell.cell_contents) if _is_set(cell) else ""

    def _hash_named(
        self, namespace: Mapping[str, object], names: list[str], entered: set[str] | None = None
    ) -> list[str]:
        """The hashes of what these names stand for in a module."""
        entered = entered or set()
        return [self._hash_member(namespace[n], names, entered) for n in names if n in namespace]

    def _hash_member(self, value: object, names: list[str], entered: set[str]) -> str:
        """Of a user's own module, only the members count that the code may name."""
        if not isinstance(value, ModuleType) or value.__name__ in entered:
            return self._hash_leniently(value)
        if code_search.installed_as(value.__name__):
            return self.hash(value)
        if "getattr" in names:  # It may reach any of them.
            names = [name for name in vars(value) if not name.startswith("__")]
        return _combined(self._hash_named(vars(value), names, entered | {value.__name__}))

    def _hash_own_class(self, own: type) -> str:
        methods, constants = {}, {}
        for name, member in vars(own).items():
            functions = code_search.functions_in(member)
            if functions:
                methods[name] = self._hash_all(functions)
            elif not name.startswith(("__", "_abc_")):
                constants[name] = member
        return _combined(
            self._hash_all(own.__bases__), methods, self._hash_constants(own, constants)
        )

    def _hash_constants(self, own: type, constants: Mapping[str, object]) -> object:
        """A class's other attributes as they are written, since their values hold caches too."""
        statements = code_search.plain_statements(own)
        if statements is None:
            return {name: self._hash_leniently(value) for name, value in constants.items()}
        nodes = [node for statement in statements for node in ast.walk(statement)]
        names = [node.id for node in nodes if isinstance(node, ast.Name)]
        names += [node.attr for node in nodes if isinstance(node, ast.Attribute)]
        named = self._hash_named(vars(sys.modules[own.__module__]), names)
        registries = {
            name: value for name, value in constants.items() if code_search.holds_code(value)
        }
        return [ast.dump(each) for each in statements], named, self._hash_leniently(registries)


def _as_array(value: Any) -> np.ndarray[Any, Any] | None:
    """The numbers of a NumPy array or a torch tensor, whose pickle holds its address."""
    if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
        return np.asarray(value)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        dense = value.detach().cpu()
        return np.asarray(dense.float() if dense.dtype == torch.bfloat16 else dense)
    return None


def _chunks(array: np.ndarray[Any, Any]) -> Iterator[bytes]:
    """An array's elements in C order, a few at a time, since it may be a vast memory map."""
    step = 1 << 20
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return (flat[start : start + step].tobytes() for start in range(0, array.size, step))


def _is_set(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True
