"""Looking at the attributes of objects that users subclass: their parts, and what they replace."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")
_HOLDERS = (list, tuple, dict, set)
_PLAIN = frozenset({type(None), bool, int, float, str})


def members(owner: Any, kind: type[_T] | tuple[type[_T], ...]) -> list[_T]:
    """Return each attribute of this `kind` once, in order, with those held in containers."""
    found: dict[int, _T] = {}
    opened = set()
    pending = list(reversed(vars(owner).values()))
    while pending:
        value = pending.pop()
        if type(value) in _PLAIN:
            continue
        if isinstance(value, kind):
            found.setdefault(id(value), value)
        elif isinstance(value, _HOLDERS) and id(value) not in opened:
            opened.add(id(value))
            pending += reversed(list(value.values() if isinstance(value, dict) else value))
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
