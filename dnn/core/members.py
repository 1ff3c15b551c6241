"""Looking at the attributes of objects that users subclass: their parts, and what they replace."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")
_HOLDERS = (list, tuple, dict, set)


class _Roles(dict[type, int]):
    """For each type: 1 if it is of the wanted kind, 2 if it may hold such, and otherwise 0."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def __missing__(self, cls: type) -> int:
        if len(self) > 1000:
            self.clear()
        role = self[cls] = 1 if issubclass(cls, self._kind) else 2 * issubclass(cls, _HOLDERS)
        return role


_roles: Callable[[Any], _Roles] = functools.cache(_Roles)


def members(owner: Any, kind: type[_T] | tuple[type[_T], ...]) -> list[_T]:
    """Return each attribute of this `kind` once, in order, with those held in containers."""
    found: dict[int, _T] = {}
    opened = set()
    roles = _roles(kind)
    pending = [value for value in reversed(vars(owner).values()) if roles[type(value)]]
    while pending:
        value = pending.pop()
        if roles[type(value)] == 1:
            found.setdefault(id(value), value)
        elif value and id(value) not in opened:
            opened.add(id(value))
            items = reversed(list(value.values() if isinstance(value, dict) else value))
            pending += [item for item in items if roles[type(item)]]
    return list(found.values())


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
