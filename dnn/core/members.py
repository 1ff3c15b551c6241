"""Looking at the attributes of objects that users subclass: their parts, and what they replace."""

import functools
from collections import UserDict, UserList, deque
from collections.abc import Callable, Collection, Iterable
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")
SEQUENCES = (list, tuple, deque, UserList)
MAPPINGS = (dict, UserDict)
SETS = (set, frozenset)


def is_container(cls: type) -> bool:
    """Tell whether an object of this class is searched for weights, layers and the like."""
    # A layer or a loss may be written as a dataclass, and dnn has some for its bookkeeping.
    record = hasattr(cls, "__dataclass_fields__") and not any(map(is_dnns, cls.__mro__))
    return record or issubclass(cls, (*SEQUENCES, *MAPPINGS, *SETS, SimpleNamespace))


def contents(container: Any) -> Collection[Any]:
    """Return the items of a container. The layers in a set come in the order of their making."""
    if isinstance(container, SEQUENCES):
        return container
    if isinstance(container, MAPPINGS):
        return container.values()
    if isinstance(container, SETS):
        return sorted(container, key=lambda item: getattr(item, "_birth", ()))
    return fields(container).values()


def entries(container: Any) -> Iterable[tuple[Any, Any]]:
    """Return the `contents`, each after its position, its key or the name of its field."""
    if isinstance(container, SEQUENCES + SETS):
        return enumerate(contents(container))
    return (container if isinstance(container, MAPPINGS) else fields(container)).items()


def fields(record: Any) -> dict[str, Any]:
    """Return the attributes of an object, which may keep them in slots."""
    slots = (name for base in type(record).__mro__ for name in vars(base).get("__slots__", ()))
    found = {x: getattr(record, x) for x in slots if x[:2] != "__" and hasattr(record, x)}
    return found | getattr(record, "__dict__", {})


def put(container: Any, key: Any, item: Any) -> None:
    """Set one of the `entries` of a container that is no tuple and no set."""
    if isinstance(container, SEQUENCES + MAPPINGS):
        container[key] = item  # type: ignore[index]
    else:
        object.__setattr__(container, key, item)


class Roles(dict[type, int]):
    """For each type: 1 if it is of the wanted kind, 2 if it may hold such, and otherwise 0."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def __missing__(self, cls: type) -> int:
        if len(self) > 1000:
            self.clear()
        role = self[cls] = 1 if issubclass(cls, self._kind) else 2 * is_container(cls)
        return role


_roles: Callable[[Any], Roles] = functools.cache(Roles)


def members(owner: Any, kind: type[_T] | tuple[type[_T], ...]) -> list[_T]:
    """Return each attribute of this `kind` once, in order, with those held in containers."""
    return search(vars(owner).values(), _roles(kind))[0]


def search(values: Iterable[Any], roles: Roles) -> tuple[list[Any], dict[int, Any]]:
    """Return what is wanted among and inside `values`, and the containers by their `id`."""
    found: dict[int, Any] = {}
    opened: dict[int, Any] = {}
    pending = [value for value in values if roles[type(value)]][::-1]
    while pending:
        value = pending.pop()
        if roles[type(value)] == 1:
            found.setdefault(id(value), value)
        elif id(value) not in opened:
            opened[id(value)] = value
            pending += [item for item in contents(value) if roles[type(item)]][::-1]
    return list(found.values()), opened


def overrides(owner: Any, base: type, *names: str) -> bool:
    """Tell whether `owner`, or its class, replaces any of these members of `base`."""
    own, cls = vars(owner), type(owner)
    for name in names:  # noqa: SIM110  (Steps ask this, and a generator would double its cost.)
        if name in own or getattr(cls, name) is not getattr(base, name):
            return True
    return False


def is_dnns(thing: Any) -> bool:
    """Tell whether a function, a class or an object's class is dnn's, rather than a user's."""
    return str(getattr(thing, "__module__", "")).startswith("dnn.")


class Default(Generic[_T]):
    """A computed attribute that a user's subclass may assign for its own purposes."""

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, owner: Any, cls: type | None = None) -> _T:
        return self if owner is None else self._compute(owner)  # type: ignore[return-value]
