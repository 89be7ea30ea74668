"""Methods of `Source` whose names users' subclasses may already use for something else."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])


def yielding(method: _Method) -> _Method:
    """A decorator for a method that gives way to any other use that a subclass has for its name.

    An attribute or a method of the subclass hides an inherited method anyway. This also gives way
    to a dataclass's field, to a base class that is listed later, and to `__getattr__`.
    shardkit's own code must never call such a method on a source that it was given.
    """
    return cast(_Method, _Yielding(method))


class _Yielding:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __set_name__(self, home: type, name: str) -> None:
        self._home, self._name = home, name

    def __get__(self, instance: Any, owner: type) -> Any:
        with suppress(AttributeError):
            later_bases = super(self._home, owner if instance is None else instance)
            return getattr(later_bases, self._name)
        if instance is None:
            # A dataclass would take the method for its field's default.
            if any(self._name in inspect.get_annotations(base) for base in owner.__mro__):
                raise AttributeError(self._name)
            return self._method
        with suppress(AttributeError, KeyError):
            wrapped = instance.__getattr__(self._name)
            # A wrapped source's own method would answer for other samples than the wrapper's.
            if getattr(wrapped, "__func__", None) is not self._method:
                return wrapped
        return self._method.__get__(instance, owner)
