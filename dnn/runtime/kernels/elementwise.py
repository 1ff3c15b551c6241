"""Activations and dropout."""

# mypy: warn-return-any=False

from dnn.runtime.kernels.dispatch import backends
from dnn.runtime.kernels.types import Activation, Array


def activate(x: Array, activation: Activation, addend: Array | None = None) -> Array:
    """`activation(x + addend)`, for arrays of one shape."""
    return backends[type(x)].activate(x, activation, addend)


def activate_backward(y: Array, dy: Array, activation: Activation) -> Array:
    """The gradient of `activate`, from its output or its input. The slope of relu at 0 is 0."""
    return backends[type(y)].activate_backward(y, dy, activation)


def dropout(x: Array, rate: float, key: int, first: int) -> Array:
    """Zero a share `rate` of the elements, and scale the rest by `1 / (1 - rate)`.

    The fate of flat element `i` depends only on `key` and `first + i`, both unsigned 64-bit
    numbers, so the same call on `dy` is the backward pass.
    """
    return backends[type(x)].dropout(x, rate, key, first)
