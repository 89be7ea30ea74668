"""Write docs/api.md from the signatures and docstrings: python docs/make_api.py

It reads the source without importing it, so it needs none of the extras.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/api.md"
MODULES = (
    "shardkit",
    "shardkit.sources",
    "shardkit.sources.geotiff",
    "shardkit.series",
    "shardkit.transforms",
    "shardkit.loaders",
    "shardkit.loaders.torch",
    "shardkit.loaders.lightning",
    "shardkit.loaders.dali",
    "shardkit.loaders.ffcv",
    "shardkit.loaders.tensorflow",
    "shardkit.loaders.webdataset",
    "shardkit.order",
)
LINE_WIDTH = 100

SHOWN_BASES = ("Schedule",)
"""Private base classes whose members users call."""
PLUMBING = re.compile(
    r"shardkit\.(core\.fields|transforms)\..*"
    r"|.*\.Schema\.(require|columns|store)"
    r"|.*\.(Dataset\.require_format|Normalization\.figures|DaliLoader\.define_graph)"
    r"|.*\.Schedule\.(dealer|sampler)"
)
"""The members that only shardkit's own parts call."""

INTRODUCTION = """\
# Python API

These names are public, and keep working in later releases. Flags, config keys and arguments have
the same names, with dashes for underscores. The other pages show them in use. For a transform of
your own, see [what it receives and returns](transforms.md#your-own-functions).

This page is made from the docstrings by `python docs/make_api.py`, so edit those.
"""


def page() -> str:
    """The whole page."""
    package = griffe.load("shardkit", search_paths=[ROOT], docstring_parser="google")
    exports = {module: _exported(package, module) for module in MODULES}
    headings: dict[str, str] = {}
    for module, members in exports.items():
        for name, member in members.items():
            headings.setdefault(member.path, f"{module}.{name}")

    parts = [INTRODUCTION, _contents(exports, headings)]
    for module, members in exports.items():
        parts.append(f"## {module}\n")
        for name, member in members.items():
            parts += _entry(f"{module}.{name}", member, headings)
    return "\n".join(parts)


def _exported(package: griffe.Module, module: str) -> dict[str, griffe.Object]:
    found = package if module == "shardkit" else package[module.removeprefix("shardkit.")]
    members = {str(name): found.members[str(name)] for name in found.exports}
    return {name: each.final_target if each.is_alias else each for name, each in members.items()}


def _link(text: str, heading: str) -> str:
    return f"[`{text}`](#{heading.lower().replace('.', '')})"


def _contents(exports: dict[str, dict[str, griffe.Object]], headings: dict[str, str]) -> str:
    rows = ["| Module | Names |", "|---|---|"]
    for module, members in exports.items():
        links = [_link(name, headings[member.path]) for name, member in members.items()]
        rows.append(f"| `{module}` | {', '.join(links)} |")
    return "\n".join(rows) + "\n"


def _entry(heading: str, member: griffe.Object, headings: dict[str, str]) -> Iterator[str]:
    name = heading.rpartition(".")[2]
    if headings[member.path] != heading:
        return
    yield f"### {heading}\n"
    yield from _described(name, member)
    if not member.is_class:
        return
    ancestors = [member, *member.mro()]
    public_base = next((base for base in ancestors[1:] if base.path in headings), None)
    if public_base:
        yield f"It is a {_link(public_base.name, headings[public_base.path])}.\n"
    shown = set(public_base.all_members if public_base else ())
    attributes, methods = [], []
    for owner in [member, *(base for base in ancestors if base.name in SHOWN_BASES)]:
        for each in owner.members.values():
            if each.is_alias or each.name.startswith("_") or each.name in shown:
                continue
            if each.docstring and not PLUMBING.fullmatch(each.path):
                shown.add(each.name)
                (methods if each.is_function else attributes).append(each)
    if attributes:
        yield _table("Attribute", [(each.name, each.docstring.value) for each in attributes])
    for method in methods:
        yield from _described(f"{name}.{method.name}", method)


def _described(name: str, member: griffe.Object) -> Iterator[str]:
    is_exception = member.is_class and name.endswith(("Error", "Warning"))
    if (member.is_function or member.is_class) and not is_exception:
        yield f"```py\n{_signature(name, member)}\n```\n"
    if not member.docstring:
        raise ValueError(f"{member.path} is public, and has no docstring")
    for section in member.docstring.parse("google", warnings=False):
        kind = section.kind.value
        if kind == "text":
            yield f"{section.value}\n"
        elif kind in ("parameters", "attributes"):
            title = "Argument" if kind == "parameters" else "Attribute"
            yield _table(title, [(_names(each), each.description) for each in section.value])
        else:
            raise ValueError(f"{member.path} has a section of {kind}, which the page cannot show")


def _names(entry: griffe.DocstringParameter) -> str:
    """One entry may describe several arguments, as in `start, end: ...`."""
    if entry.name.endswith(","):
        return f"{entry.name} {entry.annotation}"
    return entry.name


def _signature(name: str, member: griffe.Object) -> str:
    """The call with its defaults. The annotations are left to the source."""
    arguments, has_star = [], False
    for parameter in member.parameters:
        kind = parameter.kind.value
        if kind == "keyword-only" and not has_star:
            arguments.append("*")
        has_star |= kind in ("keyword-only", "variadic positional")
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(kind, "")
        default = (
            "" if stars or parameter.default is None else f"={_value(parameter.default, member)}"
        )
        if parameter.name not in ("self", "cls"):
            arguments.append(f"{stars}{parameter.name}{default}".replace("'", '"'))
    return _wrapped(name, arguments)


def _value(default: str | griffe.Expr, member: griffe.Object) -> str:
    """A default as it is written, but a constant by its value."""
    if isinstance(default, griffe.ExprName) and default.name.isupper():
        return str(member.modules_collection[default.canonical_path].value)
    return str(default)


def _wrapped(name: str, arguments: list[str]) -> str:
    lines = [f"{name}("]
    for number, argument in enumerate(arguments):
        if len(lines[-1]) + len(argument) + 2 > LINE_WIDTH:
            lines.append(" " * 4)
        elif number:
            lines[-1] += " "
        lines[-1] += argument + ("," if number < len(arguments) - 1 else "")
    return "\n".join(lines) + ")"


def _table(title: str, rows: list[tuple[str, str]]) -> str:
    lines = [f"| {title} | Meaning |", "|---|---|"]
    for names, meaning in rows:
        quoted = ", ".join(f"`{name}`" for name in re.split(r",\s*", names))
        cell = " ".join(meaning.split()).replace("|", r"\|")
        lines.append(f"| {quoted} | {cell} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
