"""How a source was made: for `info`, for resuming, and for making it again in `verify`."""

import dataclasses
import datetime
import functools
import inspect
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import cloudpickle
import numpy as np

from shardkit.base.messages import without_secrets
from shardkit.storage import paths
from shardkit.storage.checksums import checksum

Maker = TypeVar("Maker", bound=Callable[..., Any])

CALL, OPAQUE, PAIRS = "$call", "$opaque", "$pairs"

_PATH_ARGUMENTS = ("inputs", "labels", "masks", "images")
_NO_EFFECT_ON_SAMPLES = ("on_error", "indexes", "streaming", "check", "cache_dir", "cache_size")
_LONGEST_LIST = 1000


@dataclass(frozen=True, eq=False)
class Origin:
    """A call, and which of the splits that it returned."""

    call: str
    arguments: dict[str, Any]
    part: str | None = None

    def to_json(self, hashed: bool = False) -> dict[str, Any]:
        """What JSON cannot hold shows only its type, or with `hashed` a hash of its state."""
        arguments = {name: _to_json(value, hashed) for name, value in self.arguments.items()}
        return {CALL: self.call, "arguments": arguments} | (
            {"part": self.part} if self.part else {}
        )

    def inputs(self) -> Iterator[str]:
        for value in self.arguments.values():
            if isinstance(value, _Paths):
                yield from value
            for each in value if isinstance(value, list) else [value]:
                yield from each.inputs() if isinstance(each, Origin) else ()


class _Paths(list[str]):
    pass


@dataclass(frozen=True, eq=False)
class _Opaque:
    value: object


def origin_of(source: object) -> Origin:
    known = getattr(source, "origin", None)
    if isinstance(known, Origin):
        return known
    return Origin(type(source).__name__, {"state": _Opaque(getattr(source, "__dict__", source))})


def recorded(make: Maker) -> Maker:
    """Decorate what makes a source, or a dict of them, so that each gets its `origin`."""
    signature, (owner, _, name) = inspect.signature(make), make.__qualname__.rpartition(".")
    takes_paths = name in ("__init__", "open")

    @functools.wraps(make)
    def recording(*given: Any, **named: Any) -> Any:
        bound, arguments = signature.bind(*given, **named), {}
        for key, value in bound.arguments.items():
            if isinstance(value, Iterator):
                value = bound.arguments[key] = list(value)
            default = signature.parameters[key].default
            is_default = value is default or (
                isinstance(value, str | int | float) and value == default
            )
            if is_default or key in _NO_EFFECT_ON_SAMPLES or (key, name) == ("self", "__init__"):
                continue
            if not (takes_paths and key in _PATH_ARGUMENTS):
                arguments[key] = _captured(value)
            elif value:
                arguments[key] = _Paths(map(paths.absolute, paths.listed(value)))
        made = make(*bound.args, **bound.kwargs)
        if name == "__init__":
            if type(given[0]).__name__ == owner:  # A subclass may give other samples.
                given[0].origin = Origin(owner, arguments)
        elif isinstance(made, Mapping):
            for part, source in made.items():
                source.origin = Origin(name, arguments, part)
        elif not any(made is each for each in given):
            made.origin = Origin(name, arguments)
        return made

    return cast(Maker, recording)


def _captured(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value).__name__ == "Schema":
        return Origin("Schema", {"description": value.to_json()})
    if hasattr(value, "schema"):
        return origin_of(value)
    if isinstance(value, datetime.date | np.datetime64 | np.dtype):
        return str(value)
    if type(value) in (list, tuple, range) and len(value) <= _LONGEST_LIST:
        return list(map(_captured, value))
    if type(value) is dict:
        return {key: _captured(item) for key, item in value.items()}
    if type(value).__name__ == "Normalization":
        return Origin("Normalization", dataclasses.asdict(value))
    return _Opaque(value)


def _to_json(value: Any, hashed: bool) -> Any:
    if isinstance(value, Origin):
        return value.to_json(hashed)
    if isinstance(value, _Opaque):
        return {OPAQUE: _state_hash(value.value) if hashed else type(value.value).__name__}
    if isinstance(value, _Paths):
        return list(map(without_secrets, value))
    if isinstance(value, list):
        return [_to_json(item, hashed) for item in value]
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: _to_json(item, hashed) for key, item in value.items()}
        return {
            PAIRS: [[_to_json(_captured(k), hashed), _to_json(v, hashed)] for k, v in value.items()]
        }
    return value


def _state_hash(value: object) -> str:
    try:
        return checksum(cloudpickle.dumps(value))
    except Exception:  # What cannot be compared never counts as unchanged.
        return secrets.token_hex(8)


def describe(origin: Any) -> str:
    """An origin's JSON, worded as the Python call."""
    if isinstance(origin, list):
        shown = [*map(describe, origin[:3]), *[f"and {len(origin) - 3:,} more"] * (len(origin) > 3)]
        return f"[{', '.join(shown)}]"
    if not isinstance(origin, dict):
        return repr(origin)
    if OPAQUE in origin:
        return "..."
    if CALL not in origin or not isinstance(origin.get("arguments"), dict):
        pairs = origin[PAIRS] if isinstance(origin.get(PAIRS), list) else map(list, origin.items())
        entries = (": ".join(map(describe, pair)) for pair in pairs if isinstance(pair, list))
        return f"{{{', '.join(entries)}}}"
    arguments = dict(origin["arguments"])
    subject = f"{describe(arguments.pop('self'))}." if "self" in arguments else ""
    listed = ", ".join(f"{name}={describe(value)}" for name, value in arguments.items())
    return f"{subject}{origin[CALL]}({listed})" + (
        f"[{origin['part']!r}]" if "part" in origin else ""
    )
