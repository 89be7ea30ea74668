"""The call that made a source: `info` shows it, resuming compares it, and `verify` repeats it."""

import datetime
import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from shardkit.base.messages import without_secrets
from shardkit.core.fields import Field
from shardkit.core.identity import identity
from shardkit.core.schema import Schema
from shardkit.storage import paths
from shardkit.storage.archives.layout import found_in_archives

Maker = TypeVar("Maker", bound=Callable[..., Any])

CALL, OPAQUE, PAIRS = "$call", "$opaque", "$pairs"
"""The keys that mark a call, a value that JSON cannot hold, and a dict whose keys are not text."""

PATH_ARGUMENTS = ("inputs", "neighbours", "labels", "masks", "images", "grid", "aoi")
NAMED_PATH_ARGUMENTS = ("layer",)
"""Those that map names to paths."""
NO_EFFECT_ON_SAMPLES = ("on_error", "indexes", "streaming", "check", "cache_dir", "cache_size")
LONGEST_LIST = 1000
"""A longer argument is not recorded, unless it lists paths."""


@dataclass(frozen=True, eq=False)
class Origin:
    """A call with its arguments, and if it returned splits, which of them."""

    call: str
    arguments: dict[str, Any]
    part: str | None = None
    whole: Any = field(default=None, repr=False)
    """The source that the call divided into splits, if it did. A pickled copy lacks it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (self.call, self.arguments, self.part)

    def to_json(self, hashed: bool = False) -> dict[str, Any]:
        """The call as JSON. What JSON cannot hold shows its type, or with `hashed` its identity."""
        arguments = {name: _to_json(value, hashed) for name, value in self.arguments.items()}
        description = {CALL: self.call, "arguments": arguments}
        return {**description, "part": self.part} if self.part else description

    def inputs(self) -> Iterator[str]:
        """The paths that this call was given, and those of the calls that made its arguments."""
        for value in _all_within(self):
            if isinstance(value, _Paths):
                yield from value.paths

    def calls(self, name: str) -> bool:
        """Whether a call of this name took part, such as "map"."""
        return any(isinstance(each, Origin) and each.call == name for each in _all_within(self))

    @property
    def has_own_code(self) -> bool:
        """Whether a user's class or function took part."""
        return any(isinstance(each, _Opaque) and each.is_code for each in _all_within(self))


@dataclass(frozen=True)
class _Paths:
    """An argument that names inputs, as absolute paths."""

    paths: list[str]

    @classmethod
    def of(cls, given: Any) -> "_Paths":
        return cls([paths.absolute(path) for path in paths.listed(given)])


@dataclass(frozen=True, eq=False)
class _Opaque:
    """An argument that JSON cannot hold."""

    value: object
    shown_as: str
    is_code: bool


def _all_within(value: object) -> Iterator[object]:
    """A recorded value and all that it holds, at any depth."""
    yield value
    if isinstance(value, Origin):
        value = value.arguments
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _all_within(each)


def origin_of(source: object) -> Origin:
    """The recorded call of a built-in source or a view; for a user's own, its class and state."""
    # A wrapper's `__getattr__` would give the origin of what it wraps.
    known = inspect.getattr_static(source, "origin", None)
    if isinstance(known, Origin):
        return known
    return Origin(type(source).__name__, {"state": _Opaque(source, "dict", is_code=True)})


# Recording


def recorded(make: Maker) -> Maker:
    """A decorator for what makes a source or a dict of them, which gives each its `origin`.

    A constructor's paths that lie in its inputs' archives are made whole first, so that the call
    and its record name the same files.
    """
    signature = inspect.signature(make)

    @functools.wraps(make)
    def recording(*given: Any, **named: Any) -> Any:
        bound = signature.bind(*given, **named)
        for name, value in bound.arguments.items():
            if isinstance(value, Iterator):  # Recording it would use it up.
                bound.arguments[name] = list(value)
        if make.__name__ == "__init__":
            _look_in_archives(bound.arguments)
        arguments = _recorded_arguments(make.__name__, bound)
        made = make(*bound.args, **bound.kwargs)
        if make.__name__ == "__init__":
            _record_instance(given[0], recording, arguments)
        elif isinstance(made, Mapping):
            for part, source in made.items():
                source.origin = Origin(
                    make.__name__, arguments, part, whole=next(iter(given), None)
                )
        elif all(made is not each for each in given):  # It may return a source as it is.
            made.origin = Origin(make.__name__, arguments)
        return made

    return cast(Maker, recording)


def _look_in_archives(arguments: dict[str, Any]) -> None:
    """Give a file that lies in an input's archive its whole path, as for `labels="train.csv"`."""
    for name in arguments.keys() - {"inputs", "neighbours"}:
        value = arguments[name]
        is_path = names_paths(name, value) or _is_path_of_classes(name, value)
        if is_path and value and "inputs" in arguments and not holds_xarray(arguments["inputs"]):
            arguments[name] = found_in_archives(value, arguments["inputs"])


def _record_instance(source: Any, constructor: object, arguments: dict[str, Any]) -> None:
    """A subclass gets no origin, since it may give other samples than its base."""
    if vars(type(source)).get("__init__") is constructor:
        source.origin = Origin(type(source).__name__, arguments)


def _recorded_arguments(call: str, bound: inspect.BoundArguments) -> dict[str, Any]:
    """The arguments that decide the samples and differ from their defaults."""
    reads_files = call in ("__init__", "open")  # The `inputs` of `windows` are channels.
    arguments: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        is_new_instance = call == "__init__" and name == "self"
        is_default = _is_default(value, bound.signature.parameters[name].default)
        if is_new_instance or is_default or name in NO_EFFECT_ON_SAMPLES:
            continue
        if _is_path_of_classes(name, value):
            arguments[name] = without_secrets(paths.absolute(value))
        elif reads_files and name in NAMED_PATH_ARGUMENTS and isinstance(value, Mapping):
            arguments[name] = {key: _Paths.of(item) for key, item in value.items()}
        elif reads_files and name in PATH_ARGUMENTS and holds_xarray(value):
            # The source's `input_state` covers its content, shard by shard.
            arguments[name] = _Opaque(None, "Dataset", is_code=True)
        elif not (reads_files and names_paths(name, value)):
            arguments[name] = _captured(value)
        elif value:
            arguments[name] = _Paths.of(value)
    return arguments


def names_paths(name: str, value: object) -> bool:
    """Whether an argument of a source is its files. `masks` may be a flag instead."""
    return name in PATH_ARGUMENTS and not isinstance(value, bool)


def holds_xarray(value: object) -> bool:
    """Whether some inputs are xarray's objects and not paths. It does not import xarray."""
    inputs = value if isinstance(value, list | tuple) else [value]
    return any(type(each).__module__.startswith("xarray.") for each in inputs)


def _is_path_of_classes(name: str, value: object) -> bool:
    """Whether an argument is a file or a dataset with classes, and not the names themselves."""
    return name == "classes" and isinstance(value, str | os.PathLike)


def _is_default(value: object, default: object) -> bool:
    return value is default or (isinstance(value, str | int | float) and value == default)


def _captured(value: Any) -> Any:
    """An argument as JSON values and Origins, or where that cannot be, as `_Opaque`."""
    value = _in_plain_form(value)
    if value is None or isinstance(value, str | int | float | Origin):
        return value
    if isinstance(value, Mapping):
        return {key: _captured(item) for key, item in value.items()}
    if hasattr(value, "schema"):
        return origin_of(value)
    if isinstance(value, list | tuple | range) and len(value) <= LONGEST_LIST:
        return [_captured(item) for item in value]
    return _Opaque(value, type(value).__name__, is_code=callable(value))


def as_recorded(value: Any) -> Any:
    """An argument as the JSON that a recorded call holds."""
    return _to_json(_captured(value), hashed=False)


def _in_plain_form(value: Any) -> Any:
    """An argument in another form that means the same, and is nearer to JSON."""
    if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] in ("M", "Y"):
        return f"{value.astype('timedelta64[M]').astype(int)}mo"
    if getattr(getattr(value, "dtype", None), "kind", None) == "m" and np.ndim(value) == 1:
        return list(np.asarray(value))  # Durations, from NumPy, pandas or xarray.
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return f"{np.timedelta64(value, 's').astype(int)}s"
    if isinstance(value, datetime.date | np.datetime64 | np.dtype):
        return str(value)
    if isinstance(value, type) and issubclass(value, np.generic | int | float):
        return str(np.dtype(value))
    if isinstance(value, os.PathLike):
        return paths.absolute(value)
    if isinstance(value, Set) and all(isinstance(each, str) for each in value):
        return sorted(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return value.tolist() if value.size <= LONGEST_LIST else value
    return _as_call(value) or value


def _as_call(value: Any) -> Origin | None:
    """The call that makes an argument again, for the few kinds that have one."""
    if isinstance(value, Mapping) and value and all(isinstance(v, Field) for v in value.values()):
        return Origin("Schema", {"description": Schema(value).to_json()})
    if isinstance(value, slice) or (isinstance(value, range) and len(value) > LONGEST_LIST):
        bounds = _captured([value.start, value.stop, value.step])
        return Origin(type(value).__name__, {"bounds": bounds})
    if type(value).__name__ == "Normalization":  # By name, since it lies in a higher layer.
        figures = {name: each for name, each in vars(value).items() if each is not None}
        return Origin("Normalization", _captured(figures))
    return None


def _to_json(value: Any, hashed: bool) -> Any:
    if isinstance(value, Origin):
        return value.to_json(hashed)
    if isinstance(value, _Opaque):
        return {OPAQUE: identity(value.value) if hashed else value.shown_as}
    if isinstance(value, _Paths):
        return [without_secrets(path) for path in value.paths]
    if isinstance(value, list):
        return [_to_json(item, hashed) for item in value]
    if not isinstance(value, dict):
        return value
    if all(isinstance(key, str) for key in value):
        return {key: _to_json(item, hashed) for key, item in value.items()}
    return {PAIRS: [_to_json([_captured(key), item], hashed) for key, item in value.items()]}


# Showing

_ITEMS_SHOWN = 3


def describe(recorded_value: Any) -> str:
    """The JSON of an origin, worded as the Python call. It may come from any manifest."""
    if isinstance(recorded_value, list):
        return _describe_list(recorded_value)
    if not isinstance(recorded_value, dict):
        return repr(recorded_value)
    if OPAQUE in recorded_value:
        return "..."
    if CALL in recorded_value and isinstance(recorded_value.get("arguments"), dict):
        return _describe_call(recorded_value)
    return _describe_dict(recorded_value)


def _describe_list(items: list[Any]) -> str:
    shown = [describe(item) for item in items[:_ITEMS_SHOWN]]
    if len(items) > _ITEMS_SHOWN:
        shown.append(f"and {len(items) - _ITEMS_SHOWN:,} more")
    return f"[{', '.join(shown)}]"


def _describe_dict(entries: dict[str, Any]) -> str:
    pairs = entries.get(PAIRS)
    if not isinstance(pairs, list):
        pairs = [list(pair) for pair in entries.items()]
    shown = [": ".join(map(describe, pair)) for pair in pairs if isinstance(pair, list)]
    return f"{{{', '.join(shown)}}}"


def _describe_call(call: dict[str, Any]) -> str:
    arguments = dict(call["arguments"])
    subject = f"{describe(arguments.pop('self'))}." if "self" in arguments else ""
    listed = ", ".join(f"{name}={describe(value)}" for name, value in arguments.items())
    part = f"[{call['part']!r}]" if "part" in call else ""
    return f"{subject}{call[CALL]}({listed}){part}"
