"""Keeping one object one in a pickle, although a model is pickled as a checkpoint.

Each layer, weight and optimizer has a token, which pickle writes once however often it meets it.
Whatever is unpickled first with a token leaves its object there, for the others to take.
"""

import functools
import weakref
from typing import Any, SupportsIndex

_tokens: dict[int, "Token"] = {}


class Token:
    """Stands for a living object. It is unpickled as a `Shelf`."""

    def __init__(self, thing: Any) -> None:
        self._watch = weakref.ref(thing, functools.partial(_tokens.pop, id(thing)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelf, ()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Token":
        return self


class Shelf:
    """Pickles name this class, and `take`."""

    thing: Any = None
    # Whether a model has left the object here.
    from_a_model = False


def token(thing: Any) -> Token:
    if id(thing) not in _tokens:
        _tokens[id(thing)] = Token(thing)
    return _tokens[id(thing)]


def take(cls: type, shelf: Any) -> Any:
    """Return the object on a shelf, or put an empty one there."""
    if not isinstance(shelf, Shelf):  # This is a copy.
        return object.__new__(cls)
    if shelf.thing is None:
        shelf.thing = object.__new__(cls)
    return shelf.thing


def is_whole(thing: Any) -> bool:
    return thing is not None and bool(vars(thing).keys() - {"_recorded"})


class Shared:
    """An object that may be in one pickle with a model that holds it."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if type(self).__reduce__ is not object.__reduce__:
            return self.__reduce__()
        return take, (type(self), token(self)), self.__getstate__()

    def __setstate__(self, state: Any) -> None:
        if not is_whole(self):  # Otherwise a model has made it.
            attributes, slots = state if type(state) is tuple else (state, {})
            vars(self).update(attributes)
            for name, value in slots.items():
                object.__setattr__(self, name, value)
