"""Projections that an optimizer applies to a weight after each update.

Any function from a tensor to a tensor of the same shape is one.
"""

import math
from collections.abc import Callable
from typing import Any

from dnn import ops
from dnn.core import arguments
from dnn.core.config import Configurable
from dnn.core.dtypes import EPSILON
from dnn.core.registry import Registry
from dnn.graph import TensorLike
from dnn.ops.axes import Axes, many_axes
from dnn.ops.conversion import to_float
from dnn.ops.numpy.arithmetic import root_of_squares

__all__ = [
    "Constraint",
    "MaxNorm",
    "MinMaxNorm",
    "NonNeg",
    "UnitNorm",
    "deserialize",
    "get",
    "max_norm",
    "min_max_norm",
    "non_neg",
    "serialize",
    "unit_norm",
]

_registry = Registry("constraint")
serialize, deserialize = _registry.serialize, _registry.deserialize


class Constraint(Configurable):
    """A subclass defines `__call__(w)`, whose result replaces the weight after each update."""

    def __call__(self, w: TensorLike) -> TensorLike:
        raise NotImplementedError(f"{type(self).__name__} must define `__call__(w)`.")


@_registry.register()
class NonNeg(Constraint):
    """Replace negative values with 0."""

    def __call__(self, w: TensorLike) -> TensorLike:
        return ops.relu(w)


class _Norm(Constraint):
    """Rescales the vectors along `axis`: 0 for a Dense unit's weights, [0, 1, 2] for a filter's."""

    def __init__(self, axis: Axes = 0) -> None:
        axes = axis if isinstance(axis, list | tuple) else [0 if axis is None else axis]
        if not all(map(arguments.is_integer, axes)):
            raise arguments.invalid(self, "axis", "an integer, a list of them or None", axis)
        self.axis = axis

    def __call__(self, w: TensorLike) -> TensorLike:
        w = to_float(w)
        norms = root_of_squares(ops.sum(ops.square(w), self.axis, keepdims=True))
        return w * (self._wanted(norms) / (norms + EPSILON))

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        many_axes(f"{type(self).__name__}, on a weight of shape {shape}", self.axis, len(shape))

    def _wanted(self, norms: TensorLike) -> TensorLike:
        raise NotImplementedError


@_registry.register()
class UnitNorm(_Norm):
    """Give each vector along `axis` a norm of 1."""

    def _wanted(self, norms: TensorLike) -> TensorLike:
        return 1.0


@_registry.register()
class MaxNorm(_Norm):
    """Shorten each vector along `axis` whose norm is above `max_value`."""

    def __init__(self, max_value: float = 2, axis: Axes = 0) -> None:
        super().__init__(axis)
        self.max_value = arguments.number(self, "max_value", max_value, 0)

    def _wanted(self, norms: TensorLike) -> TensorLike:
        return ops.minimum(norms, self.max_value)


@_registry.register()
class MinMaxNorm(_Norm):
    """Move the norm of each vector along `axis` into a range; `rate` is the share of the way."""

    def __init__(
        self, min_value: float = 0.0, max_value: float = 1.0, rate: float = 1.0, axis: Axes = 0
    ) -> None:
        super().__init__(axis)
        self.min_value = arguments.number(self, "min_value", min_value, 0)
        unbounded = max_value == math.inf
        self.max_value = (
            max_value if unbounded else arguments.number(self, "max_value", max_value, min_value)
        )
        self.rate = arguments.number(self, "rate", rate, 0, 1)

    def _wanted(self, norms: TensorLike) -> TensorLike:
        return ops.clip(norms, self.min_value, self.max_value) * self.rate + norms * (1 - self.rate)


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm


def get(identifier: Any) -> Callable[..., Any] | None:
    """Return the constraint that a name, a config or a callable stands for; None for None."""
    return None if identifier is None else _registry.get(identifier)
