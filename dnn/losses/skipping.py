"""Skipping the Python of a built-in loss or metric, whose arguments are data."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from dnn.core import tree
from dnn.graph import Tensor
from dnn.graph.context import context
from dnn.graph.skipping import can_skip, skip
from dnn.ops.conversion import to_tensor

_T = TypeVar("_T")


def skip_on_data(owner: Any, function: Callable[..., _T], *data: Any) -> _T:
    """`skip`, unless the data hold Python numbers, each value of which would be traced anew."""
    for part in data:
        if part is not None and type(part) is not Tensor:
            break
    else:
        return skip(owner, function, *data)
    if not can_skip(owner):
        return function(owner, *data)
    data = tuple([to_tensor(x) if type(x) is np.ndarray else x for x in data])
    if all(leaf is None or isinstance(leaf, Tensor) for leaf in tree.flatten(data)):
        return skip(owner, function, *data)
    return function(owner, *data)


def skip_without_gradient(owner: Any, function: Callable[..., _T], *data: Any) -> _T:
    """`skip_on_data` for a metric. A user's code in it may need gradients, but dnn's never does."""
    if not (context.recording and can_skip(owner)):
        return skip_on_data(owner, function, *data)
    context.recording = False
    try:
        return skip_on_data(owner, function, *data)
    finally:
        context.recording = True
