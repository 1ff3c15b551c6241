"""An assignment that would have no effect raises.

A user's subclass may use any of these names for itself.
"""

import functools
import sys
from collections.abc import Iterable
from inspect import getattr_static
from typing import Any

from dnn.core.config import argument_names
from dnn.core.errors import DNNTypeError
from dnn.core.ignored_names import ASSIGNED, ASSIGNED_AFTER_BUILD, NEW, RULES
from dnn.core.members import is_dnns

READ_ONLY = frozenset({"layers", "weights", "losses", "metrics", "inputs", "outputs"})
"""The properties that a constructor most often tries to assign."""

_MISSING = object()
_SETTINGS = (bool, int, float, str)


class IgnoredAssignmentError(DNNTypeError, AttributeError):
    """Also an AttributeError, which is what a property without a setter raises."""


def check_assignment(owner: Any, name: str, value: Any) -> None:
    """From `__setattr__`, for a public name: raise if nothing would read the value."""
    frame = sys._getframe(2)
    while frame.f_code.co_name == "__setattr__" and frame.f_back:
        frame = frame.f_back
    if frame.f_globals.get("__name__", "").startswith("dnn."):
        return
    cls: Any = type(owner)
    always, once_built, is_new = _verdict(cls, name)
    attributes = owner.__dict__
    advice = always or (once_built and getattr(owner, "built", False) and once_built)
    if not advice and is_new and name not in attributes and type(value) in _SETTINGS:
        advice = is_new
    if not advice or _is_same(attributes.get(name, _MISSING), value):
        return
    # A subclass may keep what it is given, under names that it computes.
    is_own = frame.f_locals.get("self") is owner
    if not is_own or isinstance(getattr_static(cls, name, None), property):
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
    if isinstance(member, property) and member.fset is None:
        return always * is_dnns(member.fget), "", ""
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
    verdict = always, once_built, new
    return ("", "", "") if any(verdict) and name in own_names(cls) else verdict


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


@functools.lru_cache(256)
def own_names(cls: type) -> set[str]:
    from dnn.core.reach import names_used

    return set() if is_dnns(cls) else names_used(cls)


class Checked:
    """A base for a class that has no `__setattr__` of its own."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_":
            check_assignment(self, name, value)
        super().__setattr__(name, value)
