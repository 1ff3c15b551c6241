"""Max and average pooling."""

# mypy: warn-return-any=False

from dnn.runtime.kernels.dispatch import backends
from dnn.runtime.kernels.types import Array, Pads, Pair


def max_pool2d(x: Array, window: Pair, strides: Pair, pads: Pads) -> Array:
    """The maximum of each window. Padding never wins, and NaN always does."""
    return backends[type(x)].max_pool2d(x, window, strides, pads)


def max_pool2d_backward(
    x: Array,
    y: Array,
    dy: Array,
    window: Pair,
    strides: Pair,
    pads: Pads,
    trend: Array | None = None,
) -> Array:
    """The first maximum of each window, in row-major order, takes its gradient.

    With `trend`, of shape (3, channels), `(x - trend[0]) * trend[1] + trend[2]` is added.
    """
    return backends[type(x)].max_pool2d_backward(x, y, dy, window, strides, pads, trend)


def average_pool2d(x: Array, window: Pair, strides: Pair, pads: Pads) -> Array:
    """The mean of each window. Padding is not counted."""
    return backends[type(x)].average_pool2d(x, window, strides, pads)


def average_pool2d_backward(
    x_shape: tuple[int, ...], dy: Array, window: Pair, strides: Pair, pads: Pads
) -> Array:
    """The gradient of `average_pool2d`."""
    return backends[type(dy)].average_pool2d_backward(x_shape, dy, window, strides, pads)


def global_max_pool_backward(x: Array, y: Array, dy: Array) -> Array:
    """The gradient of `y = x.max(axis=1)` for a three-dimensional `x`. Ties share it equally."""
    return backends[type(x)].global_max_pool_backward(x, y, dy)
