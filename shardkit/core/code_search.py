"""Finding the code behind a class or an import, and telling a user's from a package's."""

import ast
import dis
import functools
import importlib.util
import inspect
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType

from shardkit.storage.checksums import checksum

_OUR_PACKAGE = __name__.partition(".")[0]


def functions_in(member: object) -> list[object]:
    """The code behind a member of a class: a method of any kind, a property, or a nested class."""
    if isinstance(member, FunctionType | type):
        return [member]
    parts = [getattr(member, name, None) for name in ("fget", "func", "__wrapped__")]
    return [part for part in parts if isinstance(part, FunctionType)]


def plain_statements(own: type) -> list[ast.stmt] | None:
    """The statements that set a class's attributes; None if its source is not at hand."""
    if "<locals>" in own.__qualname__:  # They may name variables of the enclosing function.
        return None
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(own))).body
        module = ast.parse(inspect.getsource(sys.modules[own.__module__]))
    except (OSError, TypeError, SyntaxError, ValueError, KeyError):
        return None
    if not isinstance(definition, ast.ClassDef):
        return None
    in_body = [each for each in definition.body if not isinstance(each, ast.FunctionDef)]
    return in_body + [each for each in module.body if _sets_attribute_of(own.__name__, each)]


def _sets_attribute_of(name: str, statement: ast.stmt) -> bool:
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return any(ast.unparse(target).startswith(f"{name}.") for target in targets)


def holds_code(value: object) -> bool:
    """Whether a value is a collection with functions or classes in it, as a registry is."""
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list | tuple) and any(map(callable, value))


def with_nested(code: CodeType) -> Iterator[CodeType]:
    """Some code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


def imports(outermost: CodeType, package: str) -> Iterator[str]:
    """The modules that code may import as it runs, by their full names."""
    for code in with_nested(outermost):
        steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, members = (each.argval for each in steps[at - 2 : at])
                name = importlib.util.resolve_name("." * level + step.argval, package)
                yield from (name, *(f"{name}.{member}" for member in members or ()))


def imported_files(name: str, seen: set[Path]) -> list[str]:
    """Checksums of a module's source, and of a user's modules that it imports in turn.

    The files are found without importing anything, which the code may put off for good reason.
    """
    checksums = []
    for file in _source_files(name):
        if file in seen:
            continue
        seen.add(file)
        checksums.append(_file_checksum(file))
        if not _is_installed(file):
            package = name if file.name == "__init__.py" else name.rpartition(".")[0]
            for imported in imports(compile(file.read_bytes(), file, "exec"), package):
                checksums += imported_files(imported, seen)
    return checksums


def _source_files(name: str) -> list[Path]:
    top, *below = name.split(".")
    spec = None if top in ("__main__", _OUR_PACKAGE) else importlib.util.find_spec(top)
    if spec is None:
        return []
    places = [Path(folder, *below) for folder in spec.submodule_search_locations or ()]
    files = [file for place in places for file in (place / "__init__.py", place.with_suffix(".py"))]
    return [file for file in files or [Path(spec.origin or "")] if _is_source(file)]


def _is_source(file: Path) -> bool:
    return file.suffix == ".py" and file.is_file()


def _is_installed(file: Path) -> bool:
    return file.resolve().as_posix().startswith(_library_folders())


def installed_as(module_name: str) -> str | None:
    """What tells the release of a module of Python or of a package; None for a user's own."""
    top = module_name.partition(".")[0]
    if top == _OUR_PACKAGE:  # Its version is part of every conversion's identity.
        return top
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if file is None:
        return module_name if top in sys.stdlib_module_names else None
    if not _is_installed(Path(file)):
        return None
    version = vars(sys.modules[top]).get("__version__") if top in sys.modules else None
    return f"{module_name} {version} {_file_checksum(Path(file))}"


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return tuple(f"{Path(folder).resolve().as_posix()}/" for folder in folders)


def _file_checksum(file: Path) -> str:
    return checksum(file.read_bytes()) if _is_source(file) else ""
