"""Activation functions, stable at any magnitude. Slopes at kinks are those of Keras on JAX."""

import math
from typing import Any

from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ir.types import BOOL, ArrayType, same_as_first
from dnn.ops.activation_gradient import ACTIVATE_BACKWARD, by_kernel
from dnn.ops.axes import Axes, many_axes, one_axis
from dnn.ops.conversion import to_float, to_tensor
from dnn.ops.numpy import reductions
from dnn.ops.numpy.arithmetic import clip, exp, log, maximum, square
from dnn.ops.numpy.elementary import tanh as tanh
from dnn.ops.numpy.logic import where
from dnn.ops.numpy.shapes import moveaxis, split
from dnn.ops.primitive import Elementwise, Fused, Primitive, operation
from dnn.ops.special import ndtr
from dnn.runtime import kernels
from dnn.xumo import Array

# The kernel tells the side from its output, in which a smaller slope could lose the sign.
_LEAST_SLOPE = 1e-4


def _activated(x: Tensor, activation: Any) -> TensorLike:
    match activation:
        case "relu6":
            return where(x >= 6, 6, relu(x))
        case "elu":
            return _ELU(x, height=1.0, width=1.0)
        case "gelu":
            return x * ndtr(x)
        case "silu":
            return x * _SIGMOID(x)
    return _leaky(x, activation[1])


def _activate_backward(dys: Any, ys: Any, xs: Any, needs: Any, activation: Any) -> list[Tensor]:
    kept = xs[0] if activation in kernels.KEEP_INPUT else ys[0]
    return [ACTIVATE_BACKWARD(kept, dys[0], activation=activation)]


_ACTIVATE = Fused(
    "activate",
    lambda xp, x, activation: kernels.activate(x, activation),
    _activate_backward,
    definition=_activated,
    infer=same_as_first,
)
_ACTIVATE.kind = "elementwise"

_RELU = Elementwise(
    "relu", lambda xp, x: xp.maximum(x, 0), by_kernel("relu", lambda dy, y, x: where(y > 0, dy, 0))
)


@operation
def relu(x: TensorLike) -> Tensor:
    """Return max(x, 0). The gradient at 0 is 0."""
    return _RELU(to_tensor(x))


def _sigmoid(xp: Any, x: Array) -> Array:
    return xp.exp(xp.minimum(x, 0)) / (1 + xp.exp(-xp.abs(x)))


_SIGMOID = Elementwise("sigmoid", _sigmoid, lambda dy, y, x: dy * y * (1 - y))


@operation
def sigmoid(x: TensorLike) -> Tensor:
    """Return 1 / (1 + exp(-x)). The result remembers `x`, for binary cross-entropy."""
    x = to_float(x)
    y = _SIGMOID(x)
    y._logits = ("sigmoid", None, x)
    return y


_SOFTPLUS = Elementwise(
    "softplus",
    lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x))),
    lambda dy, y, x: dy * _SIGMOID(x),
)


@operation
def softplus(x: TensorLike) -> Tensor:
    """Return log(1 + exp(x)), without overflow."""
    return _SOFTPLUS(to_float(x))


def _softmax(xp: Any, x: Array, axes: tuple[int, ...]) -> Array:
    if axes == (x.ndim - 1,) and kernels.fits(x):
        return kernels.softmax(x)
    powers = xp.exp(x - x.max(axis=axes, keepdims=True)) if x.size else x
    return powers / powers.sum(axis=axes, keepdims=True)


_SOFTMAX = Primitive(
    "softmax",
    _softmax,
    lambda dy, y, x, axes: y * (dy - reductions.sum(dy * y, axes, True)),
    infer=same_as_first,
)


@operation
def softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """Return exp(x) / sum(exp(x)). The result remembers `x`, for categorical cross-entropy."""
    x = to_float(x)
    axes = many_axes("ops.softmax", axis, x.ndim)
    y = _SOFTMAX(x, axes=axes)
    if len(axes) == 1:
        y._logits = ("softmax", axes[0], x)
    return y


@operation
def log_softmax(x: TensorLike, axis: Axes = -1) -> TensorLike:
    """Return x - logsumexp(x) along `axis`: the logarithm of `softmax`, without underflow."""
    x = to_float(x)
    shifted = x - reductions.reduce(reductions.FINITE_PEAK, x, axis, True)
    return shifted - log(reductions.sum(exp(shifted), axis, True))


def _support(xp: Any, x: Array) -> Array:
    """Tell which elements sparsemax leaves above 0, along the last axis."""
    ranked = xp.sort(x, -1)[..., ::-1]
    ranks = xp.arange(1, x.shape[-1] + 1, dtype=x.dtype)
    kept = 1 + ranks * ranked > xp.cumsum(ranked, -1)
    last = xp.maximum(kept.sum(-1, keepdims=True) - 1, 0)
    return ~(x < xp.take_along_axis(ranked, last, -1))


_SUPPORT = Primitive("sparsemax", _support, infer=lambda x: ArrayType(x.shape, BOOL))


@operation
def sparsemax(x: TensorLike, axis: int = -1) -> TensorLike:
    """Return the probability distribution nearest to `x`, which may have exact zeros."""
    x = to_float(x)
    x = moveaxis(x, one_axis("ops.sparsemax", axis, x.ndim), -1)
    # What lies 1 or more below the peak comes out as 0; raising it keeps the sums finite.
    x = maximum(x - reductions.reduce(reductions.FINITE_PEAK, x, -1, True), -2)
    support = _SUPPORT(x)
    excess = reductions.sum(where(support, x, 0), -1, True) - 1
    return moveaxis(maximum(x - excess / reductions.sum(support, -1, True), 0), -1, axis)


@operation
def relu6(x: TensorLike) -> TensorLike:
    """Return x limited to 0 to 6, with no slope at either end."""
    return _ACTIVATE(to_tensor(x), activation="relu6")


@operation
def leaky_relu(x: TensorLike, negative_slope: float = 0.2) -> TensorLike:
    """Return x, times `negative_slope` where it is negative."""
    x = to_float(x)
    if isinstance(negative_slope, float) and _LEAST_SLOPE <= negative_slope <= 1 / _LEAST_SLOPE:
        return _ACTIVATE(x, activation=("leaky_relu", float(negative_slope)))
    return _leaky(x, negative_slope)


def _leaky(x: Tensor, slope: Any) -> TensorLike:
    return where(x < 0, x * slope, x)


# x above 0, and height * (exp(x / width) - 1) from there down.
_ELU = Elementwise(
    "elu",
    lambda xp, x, height, width: xp.where(x > 0, x, height * xp.expm1(xp.minimum(x, 0) / width)),
    lambda dy, y, x, height, width: where(
        x > 0, dy, dy * exp(where(x > 0, 0, x) / width) * (height / width)
    ),
)


@operation
def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Return x above 0, and alpha * (exp(x) - 1) below."""
    x, alpha = to_float(x), arguments.number("ops.elu", "alpha", alpha)
    y: Tensor = _ACTIVATE(x, activation="elu") if alpha == 1 else _ELU(x, height=alpha, width=1.0)
    return y


@operation
def celu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """Return x above 0, and alpha * (exp(x / alpha) - 1) below."""
    alpha = arguments.number("ops.celu", "alpha", alpha)
    if not alpha:
        raise arguments.invalid("ops.celu", "alpha", "a number other than 0", alpha)
    return _ELU(to_float(x), height=alpha, width=alpha)


@operation
def selu(x: TensorLike) -> TensorLike:
    """Return `elu`, scaled to keep a mean of 0 and a variance of 1."""
    return elu(x, 1.6732632423543772) * 1.0507009873554805


@operation
def gelu(x: TensorLike, approximate: bool = True) -> TensorLike:
    """Return x * ndtr(x), or its approximation through tanh."""
    x = to_float(x)
    if not approximate:
        return _ACTIVATE(x, activation="gelu")
    # (1 + tanh(u)) / 2 is sigmoid(2u), which has long been 0 or 1 before the cube can overflow.
    near = _limited(x, 30)
    cubic = near * (1 + 0.044715 * square(near))
    return x * _SIGMOID(cubic * math.sqrt(8 / math.pi))


@operation
def silu(x: TensorLike) -> TensorLike:
    """Return x * sigmoid(x)."""
    return _ACTIVATE(to_float(x), activation="silu")


@operation
def glu(x: TensorLike, axis: int = -1) -> TensorLike:
    """Return the first half of `x` along `axis`, times the sigmoid of the second."""
    x = to_float(x)
    if x.shape[one_axis("ops.glu", axis, x.ndim)] % 2:
        raise DNNShapeError(
            f"ops.glu expects an even size on axis {axis}, but got shape {x.shape}."
        )
    values, gates = split(x, 2, axis)
    return values * _SIGMOID(gates)


@operation
def log_sigmoid(x: TensorLike) -> TensorLike:
    """Return log(sigmoid(x)), which stays finite for large negative x."""
    return -softplus(-to_float(x))


_SOFTSIGN = Elementwise(
    "softsign", lambda xp, x: x / (1 + xp.abs(x)), lambda dy, y, x: dy * square(1 / (1 + abs(x)))
)


@operation
def softsign(x: TensorLike) -> Tensor:
    """Return x / (1 + |x|)."""
    return _SOFTSIGN(to_float(x))


def _squareplus(xp: Any, x: Array, b: float) -> Array:
    # Rearranged so that nothing cancels below 0, and x is never squared.
    return xp.maximum(x, 0) + b / 4 / (xp.hypot(x, math.sqrt(b)) / 2 + xp.abs(x) / 2)


_SQUAREPLUS = Elementwise("squareplus", _squareplus, lambda dy, y, x, b: dy * (y / (y + (y - x))))


@operation
def squareplus(x: TensorLike, b: float = 4) -> TensorLike:
    """Return (x + sqrt(x^2 + b)) / 2."""
    x, b = to_float(x), arguments.number("ops.squareplus", "b", b, 0)
    return _SQUAREPLUS(x, b=b) if b else relu(x)


@operation
def sparse_plus(x: TensorLike) -> TensorLike:
    """Return 0 up to -1, x from 1 on, and (x + 1)^2 / 4 between."""
    x = to_float(x)
    return where(x >= 1, x, square(relu(_limited(x, 1) + 1)) / 4)


@operation
def sparse_sigmoid(x: TensorLike) -> TensorLike:
    """Return (x + 1) / 2, limited to 0 to 1."""
    return clip(to_float(x) + 1, 0, 2) / 2


@operation
def hard_sigmoid(x: TensorLike) -> TensorLike:
    """Return (x + 3) / 6, limited to 0 to 1."""
    return relu6(to_float(x) + 3) / 6


@operation
def hard_silu(x: TensorLike) -> TensorLike:
    """Return x * hard_sigmoid(x)."""
    x = to_float(x)
    return x * hard_sigmoid(x)


@operation
def hard_tanh(x: TensorLike) -> TensorLike:
    """Return x limited to -1 to 1, with a slope of 1 at both ends."""
    return _limited(to_tensor(x), 1)


@operation
def hard_shrink(x: TensorLike, threshold: float = 0.5) -> TensorLike:
    """Return x where |x| is above `threshold`, and 0 elsewhere."""
    x = to_float(x)
    return where(abs(x) <= threshold, 0, x)


@operation
def soft_shrink(x: TensorLike, threshold: float = 0.5) -> TensorLike:
    """Return x moved towards 0 by `threshold`, stopping there."""
    x = to_float(x)
    return x - _limited(x, threshold)


@operation
def tanh_shrink(x: TensorLike) -> TensorLike:
    """Return x - tanh(x)."""
    x = to_float(x)
    return x - tanh(x)


@operation
def threshold(x: TensorLike, threshold: float, default_value: float) -> TensorLike:
    """Return x where it is above `threshold`, and `default_value` elsewhere."""
    x = to_tensor(x)
    return where(x <= threshold, default_value, x)


def _limited(x: Tensor, bound: float) -> TensorLike:
    """Unlike `clip`, this gives `x` the whole gradient at the bounds."""
    return where(x > bound, bound, where(x < -bound, -bound, x))
