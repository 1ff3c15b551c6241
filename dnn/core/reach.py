"""What a user's code can refer to, found without running it."""

import dis
import functools
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dnn.core.members import contents, fields, is_container, is_dnns

_LEAVES = frozenset({type(None), bool, int, float, str, bytes})


class Reach:
    """Follows closures, globals, containers, and the attributes that the code on the way names.

    Args:
        ends: The kinds of object to collect, which are not looked into unless they are `roots`.
        names: The attributes to follow from the start.

    Attributes:
        found: The objects of those kinds.
        names: The globals and attributes that the code names.
    """

    def __init__(
        self, roots: Iterable[Any], ends: tuple[type, ...], names: Iterable[str] = ()
    ) -> None:
        self.found: list[Any] = []
        self.names = set(names)
        pending = list(roots)
        # A package that is installed is a library, unless the roots come from it.
        self._packages = {_module_of(root).partition(".")[0] for root in pending} - {"dnn"}
        own = set(map(id, pending))
        seen: dict[int, Any] = {}
        holders: list[Any] = []
        while pending:
            thing = pending.pop()
            if id(thing) not in seen:
                seen[id(thing)] = thing
                if isinstance(thing, ends) and id(thing) not in own:
                    self.found.append(thing)
                else:
                    pending += self._parts(thing)
                    holders += [thing] * self._has_attributes(thing)
            if not pending:
                named = (value for each in holders for value in self._attributes(each))
                pending = [value for value in named if id(value) not in seen]

    def _parts(self, thing: Any) -> list[Any]:
        if isinstance(thing, FunctionType):
            return self._variables(thing) if self._is_users(thing) else _wrapped(thing)
        if isinstance(thing, MethodType):
            return [thing.__func__, thing.__self__]
        if isinstance(thing, functools.partial):
            return [thing.func, thing.args, thing.keywords]
        if isinstance(thing, property):
            return [thing.fget]
        if is_container(type(thing)):
            items = [*contents(thing), *(thing if isinstance(thing, dict) else ())]
            return [item for item in items if type(item) not in _LEAVES]
        if isinstance(thing, np.ndarray) and thing.dtype == object:
            return [thing.tolist()]
        return _wrapped(thing)

    def _variables(self, function: FunctionType) -> list[Any]:
        names, loaded = _names_in(function.__code__)
        self.names |= names
        found = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It has not been assigned yet.
                found.append(cell.cell_contents)
        return found + [function.__globals__.get(name) for name in loaded]

    def _has_attributes(self, thing: Any) -> bool:
        return not isinstance(thing, FunctionType) and (
            self._is_users(thing) or hasattr(type(thing), "_watched")
        )

    def _attributes(self, holder: Any) -> Iterator[Any]:
        classes = (holder if isinstance(holder, type) else type(holder)).__mro__
        for table in (fields(holder), *(vars(each) for each in classes if self._is_users(each))):
            yield from (table[name] for name in table.keys() & (self.names | {"__call__"}))

    def _is_users(self, thing: Any) -> bool:
        module = _module_of(thing)
        package = module.partition(".")[0]
        if package == "dnn" or package in sys.stdlib_module_names:
            return False
        path = getattr(sys.modules.get(module), "__file__", None) or ""
        return package in self._packages or "-packages" not in path


def names_used(cls: type) -> set[str]:
    """Return the attributes and globals that a user's methods in this class name."""
    methods = [x for base in cls.__mro__ if not is_dnns(base) for x in vars(base).values()]
    return Reach([cls, *(x for x in methods if callable(x) or hasattr(x, "__get__"))], ()).names


def _module_of(thing: Any) -> str:
    if isinstance(thing, FunctionType):  # `functools.wraps` copies `__module__`.
        return str(thing.__globals__.get("__name__"))
    if isinstance(thing, ModuleType):
        return thing.__name__
    return str((thing if isinstance(thing, type) else type(thing)).__module__)


def _wrapped(thing: Any) -> list[Any]:
    wraps = isinstance(thing, FunctionType | classmethod | staticmethod)
    return [getattr(thing, "__wrapped__", None)] * wraps


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Return all names in some code and in the functions inside it, and those of globals."""
    names = set(code.co_names)
    if "getattr" in names:
        names.update(x for x in code.co_consts if type(x) is str)
    loaded = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    for inner in (_names_in(x) for x in code.co_consts if isinstance(x, CodeType)):
        names |= inner[0]
        loaded |= inner[1]
    return frozenset(names), frozenset(loaded)
