"""What users do to a layer that its constructor and `build` would not do again on loading."""

import itertools
from typing import Any

import numpy as np

from dnn.core.errors import users_line
from dnn.core.members import is_dnns
from dnn.graph import Param, Tensor
from dnn.graph.context import context
from dnn.layers.base.owner import WeightOwner

_births = itertools.count(1)
# dnn assigns these itself. They have their own place in a checkpoint, or last only for one run.
_BOOKKEEPING = frozenset(
    {"built", "name", "trainable", "learning_rate_multiplier", "metadata"}
    | {"stop_training", "stop_evaluating", "stop_predicting"}
)


def note_birth(layer: Any) -> None:
    layer._birth = next(_births), not context.constructing and context.caller is None
    layer._made_at = users_line()


def joined_later(child: Any, parent: Any) -> bool:
    """Tell whether a layer was made after its parent, and by no constructor, `build` or `call`."""
    number, by_hand = child._birth
    return bool(by_hand and number > parent._birth[0])


def note(layer: Any, name: str, value: Any) -> None:
    """From `__setattr__`, before the assignment: list the attribute if a checkpoint needs it."""
    if context.caller is not None or name in _BOOKKEEPING or name in layer._in_saved_state:
        return
    if context.constructing:  # An array may be random, or come from a file.
        numbers = type(value) in (np.ndarray, Tensor) and value.dtype.kind in "biuf"
        needed = numbers and not is_dnns(layer._stage)
    else:  # The layer's code reads only attributes that it knows, and finds layers and weights.
        known = name in vars(layer) or hasattr(type(layer), name)
        needed = known or isinstance(value, WeightOwner | Param)
    if needed:
        layer._assigned |= {name}
