"""Keeps an assignment to an attribute from putting plain values in a weight's place."""

from numbers import Number
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core.errors import DNNTypeError
from dnn.graph.param import Param
from dnn.graph.tensor import Tensor


def refuse(owner: Any, name: str, value: Any) -> None:
    """From `__setattr__`, for an attribute that holds a `Param`: raise if it would lose it.

    The owner would compute with the new value, but train, reset and save the old weight.
    """
    weight = vars(owner)[name]
    if displaces(value, weight) and _is_home(owner, name, weight):
        raise DNNTypeError(
            f"`{name}` of {owner.label} is a weight, which `=` and `+=` would replace instead of "
            f"changing. Use `{name}.assign(value)`, `assign_add` or `assign_sub`."
        )


def displaces(value: Any, weight: Param) -> bool:
    """Tell whether putting `value` in the place of `weight` was meant to change the weight."""
    if isinstance(value, Param):
        return False
    if isinstance(value, Tensor):
        # A tensor may stand in for a trainable weight on purpose, as in weight normalisation.
        return not weight._created_trainable or vars(value).get("_augments") == id(weight)
    return isinstance(value, Number | np.ndarray | list) or xumo.on_gpu(value)


def _is_home(owner: Any, name: str, weight: Param) -> bool:
    """Tell whether the attribute is more than a second name for the weight."""
    own = vars(owner)
    if weight._owner is not None and weight._owner is not own.get("_name"):
        return False
    return not any(held is weight for other, held in own.items() if other != name)
