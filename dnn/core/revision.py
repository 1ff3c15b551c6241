"""One counter that changes whenever a setting does, and the test for objects without users' code.

dnn may skip its own Python when it has seen the same call before, but never a user's. What it
skips depends on the attributes of built-in objects and on their classes, so both report changes.
"""

import abc
import functools
import itertools
import weakref
from types import FunctionType, MethodType, ModuleType
from typing import Any, ClassVar

import numpy as np

from dnn.core.listing import Listing

_numbers = itertools.count(1)
current = 0

_DATA = (type(None), type(...), int, float, str, bytes, range, slice, np.generic, np.ndarray)
_INERT = (*_DATA, np.dtype, ModuleType)


def advance() -> None:
    global current
    current = next(_numbers)


class _TrackedClass(abc.ABCMeta):
    """Notices a method that is assigned to a class. It is an `ABCMeta` to mix with `abc.ABC`."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__

    def __setattr__(cls, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        cls._changed(callable(value) or hasattr(value, "__get__"))

    def __delattr__(cls, name: str) -> None:
        super().__delattr__(name)
        cls._changed(True)

    def _changed(cls, method: bool) -> None:
        if method and (notice := getattr(cls, "_method_changed", None)):
            notice()
        if _is_dnns(cls.__module__):
            _members_are_built_in.cache_clear()
            _class_is_built_in.cache_clear()
            advance()


def built_in_throughout(*roots: Any) -> bool:
    """Tell whether no user's code can be reached from these objects. If so, they are watched."""
    seen: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        thing = pending.pop()
        if id(thing) not in seen and not isinstance(thing, _INERT):
            seen[id(thing)] = thing
            parts = _parts(thing)
            if parts is None:
                return False
            pending += parts
    for thing in seen.values():
        if hasattr(type(thing), "_watched"):
            vars(thing)["_watched"] = True
    return True


def has_built_in_methods(thing: Any) -> bool:
    """Tell whether an object is dnn's, with no method replaced on it or on its class."""
    kind: type = type(thing)
    replaced = (callable(getattr(kind, name, None)) for name in vars(thing))
    return _class_is_built_in(kind) and not any(replaced)


def _parts(thing: Any) -> list[Any] | None:
    """Return what an object refers to, or None if it is a user's own."""
    kind = type(thing)
    if kind in (list, tuple, set, frozenset) or isinstance(thing, Listing):
        return list(thing)
    if kind is dict:
        return [*thing, *thing.values()]
    if kind is FunctionType:
        # `functools.wraps` copies `__module__`, but a function's globals are its author's.
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        return cells if _is_dnns(thing.__globals__.get("__name__")) else None
    if kind is MethodType:
        return [thing.__func__, thing.__self__]
    if kind is weakref.ref:
        return [thing()]
    if kind is functools.partial:
        return [thing.func, thing.args, thing.keywords]
    if not _class_is_built_in(thing if isinstance(thing, type) else kind):
        return None
    if isinstance(thing, type | tuple):
        return [] if isinstance(thing, type) else list(thing)
    unrelated = getattr(kind, "_unrelated", ())
    return [
        value
        for name, value in list(getattr(thing, "__dict__", {}).items())
        if name not in unrelated and name != "_memo" and not name.endswith("initializer")
    ]


@functools.lru_cache(1024)
def _class_is_built_in(cls: type) -> bool:
    """Tell whether a class is dnn's, and has had none of a user's methods assigned to it."""
    bases = [base for base in cls.__mro__ if isinstance(base, _TrackedClass)]
    return _is_dnns(cls.__module__) and all(map(_members_are_built_in, bases))


@functools.lru_cache(1024)
def _members_are_built_in(cls: type) -> bool:
    return all(map(_member_is_built_in, vars(cls).values()))


def _member_is_built_in(member: Any) -> bool:
    if isinstance(member, property):
        member = member.fget
    function = getattr(member, "__func__", member)
    if type(function) is FunctionType:
        # The standard library writes some methods for dnn, as `contextmanager` does.
        home = function.__globals__.get("__name__")
        return _is_dnns(home) or home == "contextlib"
    return not callable(function) or _is_dnns(getattr(function, "__module__", None))


def _is_dnns(module: Any) -> bool:
    return isinstance(module, str) and module.startswith("dnn.")


class Tracked(metaclass=_TrackedClass):
    """An object whose public attributes advance the revision, once a skipped call relies on them.

    Code that changes a private attribute on which a computation depends calls `advance` itself.
    """

    # The attributes that play no part in a computation, and so may hold users' code.
    _unrelated: ClassVar[frozenset[str]] = frozenset({"_recorded"})
    _watched = False
    # What `graph.skipping` has learnt of this object's calls.
    _memo: Any = None

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._watched or name[0] == "_" or name in self._unrelated:
            return object.__setattr__(self, name, value)
        attributes = self.__dict__
        before = attributes.get(name, attributes)
        object.__setattr__(self, name, value)
        if attributes.get(name, attributes) is not before:  # A property reports for itself.
            advance()

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        if self._watched:
            advance()
