"""An assignment that would have no effect raises.

A user's subclass may use any of these names for itself, by declaring it or by assigning it in its
constructor.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from dnn.core.config import argument_names
from dnn.core.errors import DNNTypeError
from dnn.core.ignored_names import (
    ASSIGNED,
    ASSIGNED_AFTER_BUILD,
    ASSIGNED_UNLESS_SUBCLASSED,
    NEW,
    RULES,
)
from dnn.core.members import is_dnns

READ_ONLY = frozenset({"layers", "weights", "losses", "metrics", "inputs", "outputs"})
"""The properties that a constructor most often tries to assign."""

_MISSING = object()
_SETTINGS = (bool, int, float, str)


class IgnoredAssignmentError(DNNTypeError, AttributeError):
    """Also an AttributeError, which is what a property without a setter raises."""


def check_assignment(owner: Any, name: str, value: Any, *, is_own: bool = False) -> None:
    """From `__setattr__`, for a public name: raise if nothing would read the value.

    Args:
        is_own: Whether the owner's class uses the name for itself, which only a property prevents.
    """
    cls: Any = type(owner)
    if is_own and not isinstance(getattr(cls, name, None), property):
        return
    always, once_built, is_new = _verdict(cls, name)
    attributes = owner.__dict__
    advice = always or (once_built and getattr(owner, "built", False) and once_built)
    if not advice and is_new and name not in attributes and type(value) in _SETTINGS:
        advice = is_new
    if not advice or _is_same(attributes.get(name, _MISSING), value):
        return
    if not is_dnns(cls) and not isinstance(getattr(cls, name, None), property):
        advice += f" If {cls.__name__} reads `{name}` itself, assign it in `__init__` first."
    label = getattr(owner, "label", cls.__name__) if "_name" in attributes else cls.__name__
    raise IgnoredAssignmentError(f"Assigning `{name}` of {label} has no effect. {advice}")


def _is_same(old: Any, new: Any) -> bool:
    if old is _MISSING:
        return new is None
    return old is new or (type(old) is type(new) and type(old) in _SETTINGS and old == new)


@functools.lru_cache(4096)
def _verdict(cls: type, name: str) -> tuple[str, str, str]:
    """Return the advice for any assignment, for one after `build`, and for a new attribute."""
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), _MISSING)
    always = _advice(ASSIGNED, cls, name)
    always = always or _advice(ASSIGNED_UNLESS_SUBCLASSED, cls, name) * is_dnns(cls)
    if isinstance(member, property) and member.fset is None:
        return always * is_dnns(member.fget), "", ""
    users = [base for base in cls.__mro__ if not is_dnns(base)]
    if any(name in vars(base) or name in inspect.get_annotations(base) for base in users):
        return "", "", ""
    settings = argument_names(next(base for base in cls.__mro__ if is_dnns(base)))
    once_built = new = ""
    if name in settings:
        rule = RULES.get(name.rpartition("_")[2], "") * (name != "activity_regularizer")
        once_built = _advice(ASSIGNED_AFTER_BUILD, cls, name) or rule
        always = always or NEW * (name == "seed")
        new = NEW * (member is _MISSING)
    elif member is _MISSING:
        stops = ["stop_training"] * hasattr(cls, "stop_training")
        new = _misspelling(name, settings + stops)
    return always, once_built, new


def _advice(table: dict[str, list[tuple[str, str]]], cls: type, name: str) -> str:
    return next((advice for names, advice in rows_for(table, cls) if name in names.split()), "")


def rows_for(table: dict[str, list[tuple[str, str]]], cls: type) -> list[tuple[str, str]]:
    """Return what a table of `ignored_names` has for a class and its bases."""
    return [row for base in cls.__mro__ if is_dnns(base) for row in table.get(base.__name__, ())]


def _misspelling(name: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    # A known name with something added to it, such as `units2`, is a user's own note.
    close = get_close_matches(name, [each for each in known if each not in name], 1, 0.85)
    return f"Did you mean `{close[0]}`?" if close else ""


class Checked:
    """A base that checks assignments after the constructor. A layer does that by itself."""

    # The class whose constructor is running, and the names that a user's one has assigned.
    _stage: type | None = None
    _own_names: frozenset[str] = frozenset()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
        if owner is not object and (owner is cls or not issubclass(owner, Checked)):
            cls.__init__ = _staged(owner, cls.__init__)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and (self._stage is None or not is_dnns(self._stage)):
            if self._stage is not None:
                self._own_names |= {name}
            check_assignment(self, name, value, is_own=name in self._own_names)
        super().__setattr__(name, value)


def _staged(cls: type, init: Callable[..., None]) -> Any:
    @functools.wraps(init)
    def construct(self: Checked, /, *args: Any, **kwargs: Any) -> None:
        outer, self._stage = self._stage, cls
        try:
            init(self, *args, **kwargs)
        finally:
            self._stage = outer

    return construct
