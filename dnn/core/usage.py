"""Which attributes the code of a class names. Saving uses this to leave out what nothing reads."""

import dis
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from dnn.core.holders import is_users, variables
from dnn.core.members import is_dnns

_MAKERS = ("__init__", "build")
_STORE = dis.opmap["STORE_ATTR"]
_STEPS = ("call", "__call__", "forward_node", "backward_node", "train_step", "test_step")
_ADDERS = ("append", "appendleft", "extend", "add", "clear")
_DYNAMIC = {"getattr", "vars", "__dict__", "attrgetter"}
_DRAWS = re.compile("rand|rng|shuffle|choice|permut|uniform|^rvs$|^normal$|^sample$", re.I)


class Usage:
    """What a user's class does, in its methods and in the functions that they call.

    Attributes:
        read: The attributes that it reads, of any object. Appending to one is not reading it.
        stored: Those that it assigns.
        updated: Those that it assigns after its constructor and `build`.
        stepped: Those that a call or a step assigns.
        dynamic: Whether it also reads attributes by names that it computes.
        draws: Whether its constructor or its `build` may draw random numbers.
        draws_later: Whether its other methods may.
        classes: The classes that it names.
        inherited: The attributes of its built-in bases.
    """

    def __init__(self, cls: type) -> None:
        self._package = cls.__module__.partition(".")[0]
        self._methods: dict[str, list[FunctionType]] = {}
        self.inherited: set[str] = set()
        for base in cls.__mro__:
            if is_dnns(base):
                self.inherited |= _names_in(base)
            else:
                for name, member in vars(base).items():
                    if isinstance(member, property):  # Reading it does not run its setter.
                        self._methods[f"{name}="] = list(_functions(member.fset))
                        member = member.fget
                    self._methods.setdefault(name, []).extend(_functions(member))
        self.read: set[str] = set()
        self.stored: set[str] = set()
        self.updated: set[str] = set()
        self.stepped: set[str] = set()
        self.classes: dict[str, type] = {}
        makers = self._reached(_MAKERS)
        later = self._reached(self._methods.keys() - _MAKERS)
        steps = self._reached(_STEPS)
        for function in makers | later:
            stored = self._scan(function)
            self.stored |= stored
            self.updated |= stored if function in later else set()
            self.stepped |= stored if function in steps else set()
        self.dynamic = any(not _DYNAMIC.isdisjoint(_names(each)) for each in makers | later)
        self.draws, self.draws_later = (
            any(_DRAWS.search(name) for function in each for name in _names(function))
            for each in (makers, later)
        )

    def _reached(self, methods: Iterable[str]) -> set[FunctionType]:
        found: set[FunctionType] = set()
        pending = [function for name in methods for function in self._methods.get(name, ())]
        while pending:
            if (function := pending.pop()) not in found and is_users(function, self._package):
                found.add(function)
                pending += [x for name in _names(function) for x in self._methods.get(name, ())]
                pending += [x for x in _referred_to(function) if type(x) is FunctionType]
        return found

    def _scan(self, function: FunctionType) -> set[str]:
        """Note what a function reads and names, and return what it assigns."""
        stored = set()
        self.classes |= {x.__name__: x for x in _referred_to(function) if isinstance(x, type)}
        for code in _codes(function.__code__):
            steps = list(dis.get_instructions(code))
            for step, following in itertools.pairwise(steps):
                if step.opname == "STORE_ATTR":
                    stored.add(step.argval)
                elif step.opcode in dis.hasname and following.argval not in _ADDERS:
                    self.read.add(step.argval)
        return stored


usage: Callable[[Any], Usage] = functools.lru_cache(256)(Usage)


@functools.cache
def _names_in(base: type) -> frozenset[str]:
    functions = [function for member in vars(base).values() for function in _functions(member)]
    found = {*vars(base), *vars(base).get("__annotations__", ())}
    for code in (function.__code__ for function in functions):
        # `dis` would take longer than the rest of a first layer's construction.
        steps = zip(code.co_code[::2], code.co_code[1::2], strict=True)
        found.update(code.co_names[index] for step, index in steps if step == _STORE)
        found.update(name for name in code.co_names if name[0] == "_")
    return frozenset(found)


def _functions(member: Any) -> Iterator[FunctionType]:
    """Yield a method's function, with those that it wraps."""
    if type(member) is FunctionType:
        yield member
    if isinstance(member, FunctionType | classmethod | staticmethod):
        yield from _functions(getattr(member, "__wrapped__", None))
    elif isinstance(member, property):
        yield from (x for part in (member.fget, member.fset) for x in _functions(part))
    elif isinstance(member, functools.cached_property):
        yield from _functions(member.func)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _names(function: FunctionType) -> set[str]:
    return {name for code in _codes(function.__code__) for name in code.co_names + code.co_freevars}


def _referred_to(function: FunctionType) -> list[Any]:
    """Return the globals and the variables of a closure that a function uses."""
    names = _names(function)
    found = [function.__globals__[name] for name in names & function.__globals__.keys()]
    modules = [vars(x) for x in found if type(x) is ModuleType and is_users(x, "")]
    found += [module[name] for module in modules for name in names & module.keys()]
    return found + list(variables(function).values())
