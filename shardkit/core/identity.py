"""A hash of a user's source or function, which changes when its state or its code does.

Equal objects have the same hash in every process, which a hash of their pickle has not: a set's
order and a pickle's back references vary, and a class or function is pickled by its name alone.

A user's own code counts by its bytecode, with all the code and values that it names. An installed
package counts by its version and the defining file. Files and variables that code reads are unseen.
"""

import ast
import copyreg
import dis
import functools
import importlib.util
import inspect
import secrets
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from shardkit.storage.checksums import checksum, checksum_of

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_PICKLE_PROTOCOL = 4
_OUR_PACKAGE = __name__.partition(".")[0]


def identity(value: object) -> str:
    """A hash of an object's state and code. One that cannot be compared never equals another."""
    try:
        return _Hasher().hash(value)
    except Exception:
        return secrets.token_hex(8)


def _combined(*parts: object) -> str:
    return checksum(ascii(parts).encode())


class _Hasher:
    """Walks one graph of objects, and hashes each once."""

    def __init__(self) -> None:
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
            return _combined(value.__name__, _installed_as(value.__name__))
        installed = _installed_as(value.__module__)
        return _combined(value.__qualname__, installed or self._hash_own_class(value))

    def _hash_function(self, function: FunctionType) -> str:
        # A decorator from a package holds the user's function in its closure.
        cells = [self._hash_cell(cell) for cell in function.__closure__ or ()]
        installed = _installed_as(function.__globals__.get("__name__", ""))
        if installed:
            return _combined(function.__qualname__, installed, cells)
        codes = list(_with_nested(function.__code__))
        names = list(dict.fromkeys(name for code in codes for name in code.co_names))
        in_closure = [cell.cell_contents for cell in function.__closure__ or () if _is_set(cell)]
        modules = [each for each in in_closure if isinstance(each, ModuleType)]
        return _combined(
            self.hash(function.__code__),
            self._hash_leniently((function.__defaults__, function.__kwdefaults__)),
            cells,
            self._hash_named(function.__globals__, names),
            [self._hash_member(module, names, set()) for module in modules],
            [_imported_file(name) for code in codes for name in _imports(code, function)],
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
        if _installed_as(value.__name__):
            return self.hash(value)
        return _combined(self._hash_named(vars(value), names, entered | {value.__name__}))

    def _hash_own_class(self, own: type) -> str:
        methods, constants = {}, {}
        for name, member in vars(own).items():
            functions = _functions_in(member)
            if functions:
                methods[name] = self._hash_all(functions)
            elif not name.startswith(("__", "_abc_")):
                constants[name] = member
        return _combined(
            self._hash_all(own.__bases__), methods, self._hash_constants(own, constants)
        )

    def _hash_constants(self, own: type, constants: Mapping[str, object]) -> object:
        """A class's other attributes as they are written, since their values hold caches too."""
        statements = _plain_statements(own)
        if statements is None:
            return {name: self._hash_leniently(value) for name, value in constants.items()}
        nodes = [node for statement in statements for node in ast.walk(statement)]
        names = [node.id for node in nodes if isinstance(node, ast.Name)]
        names += [node.attr for node in nodes if isinstance(node, ast.Attribute)]
        named = self._hash_named(vars(sys.modules[own.__module__]), names)
        return [ast.dump(statement) for statement in statements], named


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


def _functions_in(member: object) -> list[object]:
    """The code behind a member of a class: a method of any kind, a property, or a nested class."""
    if isinstance(member, FunctionType | type):
        return [member]
    parts = [getattr(member, name, None) for name in ("fget", "func", "__wrapped__")]
    return [part for part in parts if isinstance(part, FunctionType)]


def _plain_statements(own: type) -> list[ast.stmt] | None:
    """The statements of a class that are not methods; None if its source is not at hand."""
    if "<locals>" in own.__qualname__:  # They may name variables of the enclosing function.
        return None
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(own))).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return None
    if not isinstance(definition, ast.ClassDef):
        return None
    return [each for each in definition.body if not isinstance(each, ast.FunctionDef)]


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _imports(code: CodeType, function: FunctionType) -> Iterator[str]:
    """The modules that code may import as it runs, by their full names."""
    package = function.__globals__.get("__package__") or ""
    instructions = list(dis.get_instructions(code))
    for at, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level, members = (each.argval for each in instructions[at - 2 : at])
            name = importlib.util.resolve_name("." * level + instruction.argval, package)
            yield from (name, *(f"{name}.{member}" for member in members or ()))


def _imported_file(name: str) -> str:
    """A checksum of a module's source file, found without importing the module or its package."""
    top, *below = name.split(".")
    spec = None if top == "__main__" else importlib.util.find_spec(top)
    if spec is None:
        return ""
    places = [Path(folder, *below) for folder in spec.submodule_search_locations or ()]
    files = [file for p in places for file in (p / "__init__.py", p.with_suffix(".py"))]
    return _combined([_file_checksum(file) for file in files or [Path(spec.origin or "")]])


def _installed_as(module_name: str) -> str | None:
    """What tells the release of a module of Python or of a package; None for a user's own."""
    top = module_name.partition(".")[0]
    if top == _OUR_PACKAGE:  # Its version is part of every conversion's identity.
        return top
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if file is None:
        return module_name if top in sys.stdlib_module_names else None
    if not Path(file).resolve().as_posix().startswith(_library_folders()):
        return None
    version = vars(sys.modules[top]).get("__version__") if top in sys.modules else None
    return _combined(module_name, str(version), _file_checksum(Path(file)))


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return tuple(f"{Path(folder).resolve().as_posix()}/" for folder in folders)


def _file_checksum(file: Path) -> str:
    is_source = file.suffix == ".py" and file.is_file()
    return checksum(file.read_bytes()) if is_source else ""
