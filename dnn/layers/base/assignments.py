"""Who assigns each attribute of a layer: dnn, the layer's own code, or somebody outside it.

dnn's attributes, a layer's `_bookkeeping`, are those that dnn's classes declare, and those that
their constructors and `build` assign. All others are the user's, and a checkpoint holds them.
"""

import functools
import inspect
import itertools
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from types import FunctionType
from typing import Any

from dnn.core import ignored
from dnn.core.errors import users_line
from dnn.core.members import is_dnns
from dnn.graph.context import context

born: ContextVar[list[Any] | None] = ContextVar("born", default=None)
"""The layers that the running constructor, `build` or `compile` of a user's layer has made."""

_births = itertools.count(1)
_NOTHING = nullcontext()
# Whoever assigns these, they have their own place in a checkpoint, or last only for one run.
_RESERVED = frozenset(
    {"built", "name", "trainable", "learning_rate_multiplier", "metadata", "optimizer", "history"}
    | {"stop_training", "stop_evaluating", "stop_predicting"}
)


@functools.lru_cache(256)
def declared(cls: Any) -> frozenset[str]:
    """Return the attributes that the built-in bases of a class declare."""
    bases = [base for base in cls.__mro__ if is_dnns(base)]
    members = (item for base in bases for item in vars(base).items())
    names = {name for name, x in members if not isinstance(x, FunctionType | property)}
    return frozenset(names.union(*map(inspect.get_annotations, bases)))


def is_users(layer: Any, name: str) -> bool:
    """Tell whether an attribute is the user's, rather than one that dnn keeps."""
    private = layer._is_dnns and name[:1] == "_"
    return not (private or name in layer._bookkeeping or name in layer._in_saved_state)


def attributes(layer: Any) -> dict[str, Any]:
    """Return the user's attributes of a layer."""
    return {name: value for name, value in vars(layer).items() if is_users(layer, name)}


def note_birth(layer: Any) -> None:
    """Number a layer, and note whether it is made by hand, or else in a call."""
    in_call = context.caller is not None
    layer._birth = next(_births), not context.constructing and not in_call, in_call
    layer._made_at = users_line()
    if (layers := born.get()) is not None:
        layers.append(layer)


def making(layer: Any, stage: str | None) -> AbstractContextManager[None]:
    """Surround a layer's "__init__", "build" or "compile", which loading will run again."""
    if stage is None or (layer._is_dnns and not layer._assigned):
        return _NOTHING
    from dnn.layers.base import origins

    return origins.noting(layer, stage)


def note(layer: Any, name: str, value: Any) -> None:
    """From `__setattr__`, before the assignment: refuse it, or note whose it is."""
    in_call = context.caller is layer
    if not in_call and layer._stage is None:
        _note_from_outside(layer, name, value)
    elif layer._is_dnns or (not in_call and is_dnns(layer._stage)):
        if name not in layer._bookkeeping:
            vars(layer)["_bookkeeping"] = layer._bookkeeping | {name}
    else:
        if name in ignored.READ_ONLY:
            ignored.check_assignment(layer, name, value, is_own=True)
        _claim(layer, name)
        if in_call and name not in layer._computed:
            layer._computed |= {name}


def _claim(layer: Any, name: str) -> None:
    """Let a user's class have one of dnn's settings as its own."""
    if name in layer._bookkeeping and name not in _RESERVED:
        vars(layer)["_bookkeeping"] = layer._bookkeeping - {name}


def _note_from_outside(layer: Any, name: str, value: Any) -> None:
    in_step = context.stream is not None
    if name[0] == "_":  # This is a method of the layer, such as `adapt`.
        if in_step:
            layer._computed |= {name}
        elif layer._made and not context.constructing:
            layer._made.digests.pop(name, None)
        return
    # A subclass's `compile` and `train_step` are its own code too.
    by_its_code = not layer._is_dnns and (context.constructing or in_step)
    is_own = by_its_code or (name in vars(layer) and is_users(layer, name))
    ignored.check_assignment(layer, name, value, is_own=is_own)
    if name in _RESERVED or name in layer._in_saved_state:
        return
    if by_its_code:
        _claim(layer, name)
    if context.caller is None and not context.constructing:
        layer._assigned |= {name}
    elif not is_users(layer, name):
        layer._assigned |= {name} if isinstance(value, float) else set()
    elif context.caller is None:
        from dnn.layers.base import origins

        origins.note(layer, {name: value})  # Loading runs that constructor or `compile` too.
