"""Skipping the Python of a built-in loss or metric, whose arguments are data."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from dnn.core import journal, tree
from dnn.graph import Tensor
from dnn.graph.context import context
from dnn.graph.skipping import can_skip, skip
from dnn.ops.conversion import to_tensor

_T = TypeVar("_T")

# Tracing and planning a call costs as much as running it op by op several times.
_RUNS_BEFORE_A_PLAN = 3
_MOST_SHAPES = 256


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


def skip_metric(owner: Any, function: Callable[..., _T], *data: Any) -> _T:
    """`skip_on_data` for a metric. A user's code in it may need gradients, but dnn's never does."""
    if not can_skip(owner):
        return function(owner, *data)
    recording, context.recording = context.recording, False
    try:
        if context.tape() is None and not journal.is_open() and _is_rare(owner, function, data):
            return function(owner, *data)
        return skip_on_data(owner, function, *data)
    finally:
        context.recording = recording


def _is_rare(owner: Any, function: Callable[..., Any], data: tuple[Any, ...]) -> bool:
    """Count a call outside any step, and tell whether few have had these shapes so far."""
    counts = vars(owner).setdefault("_calls_by_shape", {})
    key = function.__name__, *[getattr(part, "shape", None) for part in data]
    count = counts.get(key, 0)
    if count < _RUNS_BEFORE_A_PLAN:
        if len(counts) >= _MOST_SHAPES:
            counts.clear()
        counts[key] = count + 1
    return bool(count < _RUNS_BEFORE_A_PLAN)
