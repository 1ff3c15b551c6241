"""What users do to a layer that its constructor and `build` would not do again on loading."""

import itertools
from typing import Any

from dnn.core.errors import users_line
from dnn.core.usage import usage
from dnn.graph import Param
from dnn.graph.context import context
from dnn.layers.base import origins
from dnn.layers.base.owner import WeightOwner

_births = itertools.count(1)
# dnn assigns these itself. They have their own place in a checkpoint, or last only for one run.
_BOOKKEEPING = frozenset(
    {"built", "name", "trainable", "learning_rate_multiplier", "metadata"}
    | {"stop_training", "stop_evaluating", "stop_predicting"}
)


def note_birth(layer: Any) -> None:
    """Number a layer, and note whether it is made by hand, or else in a call."""
    in_call = context.caller is not None
    layer._birth = next(_births), not context.constructing and not in_call, in_call
    layer._made_at = users_line()


def note(layer: Any, name: str, value: Any) -> None:
    """From `__setattr__`, before the assignment: note one that is not the layer's own."""
    if context.caller is layer or layer._stage is not None:
        return
    if name in _BOOKKEEPING or name in layer._in_saved_state:
        return
    known = name in vars(layer) or hasattr(type(layer), name)
    if context.caller is None and not context.constructing:
        read = not layer._is_dnns and name in usage(type(layer)).read
        if known or read or isinstance(value, WeightOwner | Param):
            layer._assigned |= {name}
    elif context.caller is None and origins.is_users(layer, name):
        origins.note(layer, {name: value})  # Loading runs that constructor or `compile` too.
    elif known and isinstance(value, float) and not origins.is_users(layer, name):
        layer._assigned |= {name}
