"""Sums, means, spreads and extremes along axes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ir.types import ArrayType
from dnn.ops.axes import Axes, many_axes
from dnn.ops.conversion import promote, to_float, to_tensor, widened
from dnn.ops.numpy.arithmetic import exp, log, maximum, minimum, root_of_squares, square
from dnn.ops.numpy.logic import equal, isclose, not_equal, where
from dnn.ops.numpy.shapes import expand_dims, moveaxis, reshape, transpose
from dnn.ops.primitive import SUM, Primitive, Reduction, operation, spread, with_axes
from dnn.xumo import Array

_Axes = tuple[int, ...]


def reduce(primitive: Primitive, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    return primitive(x, axes=many_axes(primitive.label, axis, x.ndim), keepdims=keepdims)


def merge_axes(x: Tensor, axes: _Axes) -> Any:
    """Return `x` with `axes` moved to the end and made into one."""
    moved = moveaxis(x, axes, range(-len(axes), 0))
    return reshape(moved, (*moved.shape[: x.ndim - len(axes)], _count(x, axes)))


@operation
def sum(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the sum over `axis`, by default over all axes."""
    return reduce(SUM, to_tensor(x), axis, keepdims)


def _count(x: Array, axes: _Axes) -> int:
    return math.prod([x.shape[axis] for axis in axes])


def _mean(xp: Any, x: Array, axes: _Axes, keepdims: bool) -> Array:
    # NumPy adds pairwise only along the last axis; down a long column float32 would lose digits.
    total = x.sum(axis=axes, dtype="float64", keepdims=keepdims)
    return (total / _count(x, axes)).astype(x.dtype, copy=False)


_MEAN = Reduction(
    "mean",
    _mean,
    lambda dy, y, x, axes, keepdims: spread(dy / (_count(x, axes) or 1), y, x, axes, keepdims),
)


@operation
def mean(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the mean over `axis`, by default over all axes. Integers give floats."""
    return reduce(_MEAN, to_float(x), axis, keepdims)


@operation
def average(x: TensorLike, axis: Axes = None, weights: TensorLike = None) -> Any:
    """Return the weighted mean. `weights` has the shape of `x`, or that of its `axis`."""
    if weights is None:
        return mean(x, axis)
    x, weights = promote(x, weights, floating=True)
    axes = many_axes("ops.average", axis, x.ndim)
    if weights.shape != x.shape:
        if weights.shape != tuple(x.shape[i] for i in axes):
            raise DNNShapeError(
                f"ops.average needs weights of shape {x.shape}, or of the sizes of its axes "
                f"{axes}, but got {weights.shape}."
            )
        weights = transpose(weights, sorted(range(len(axes)), key=axes.__getitem__))
        weights = expand_dims(weights, [i for i in range(x.ndim) if i not in axes])
    return sum(x * weights, axes) / sum(weights, axes)


@operation
def var(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the mean squared distance from the mean."""
    x = to_float(x)
    wide = widened(x)
    return to_tensor(mean(square(wide - mean(wide, axis, True)), axis, keepdims), x.dtype)


@operation
def std(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Any:
    """Return the square root of `var`, which divides by n and not by n - 1."""
    x = to_float(x)
    return to_tensor(root_of_squares(var(widened(x), axis, keepdims)), x.dtype)


@operation
def count_nonzero(x: TensorLike, axis: Axes = None) -> Any:
    """Return how many elements over `axis` are not 0."""
    return sum(not_equal(x, 0), axis)


def _split_among_ties(dy: Tensor, y: Tensor, x: Tensor, axes: _Axes, keepdims: bool) -> Any:
    chosen = equal(x, with_axes(y, x, axes))
    return where(chosen, with_axes(dy, x, axes) / maximum(sum(chosen, axes, True), 1), 0)


def _method(name: str) -> Callable[..., Array]:
    return lambda xp, x, axes, keepdims: getattr(x, name)(axis=axes, keepdims=keepdims)


_MAX = Reduction("max", _method("max"), _split_among_ties)
_MIN = Reduction("min", _method("min"), _split_among_ties)
_MAX._selects = _MIN._selects = True
_ANY = Reduction("any", _method("any"))
_ALL = Reduction("all", _method("all"))


@operation
def max(x: TensorLike, axis: Axes = None, keepdims: bool = False, initial: Any = None) -> Any:
    """Return the largest element. Ties share the gradient equally."""
    return _extreme(_MAX, maximum, to_tensor(x), axis, keepdims, initial)


@operation
def min(x: TensorLike, axis: Axes = None, keepdims: bool = False, initial: Any = None) -> Any:
    """Return the smallest element. Ties share the gradient equally."""
    return _extreme(_MIN, minimum, to_tensor(x), axis, keepdims, initial)


amax, amin = max, min


def _extreme(
    primitive: Primitive, pick: Any, x: Tensor, axis: Axes, keepdims: bool, initial: Any
) -> Any:
    if initial is None:
        return reduce(primitive, x, axis, keepdims)
    if x.size == 0:
        return (sum(x, axis, keepdims) + initial).astype(x.dtype)
    return pick(reduce(primitive, x, axis, keepdims), initial)


@operation
def any(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return whether some element over `axis` is nonzero."""
    return reduce(_ANY, to_tensor(x), axis, keepdims)


@operation
def all(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return whether every element over `axis` is nonzero."""
    return reduce(_ALL, to_tensor(x), axis, keepdims)


@operation
def allclose(
    x1: TensorLike, x2: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    """Return a scalar tensor: whether |x1 - x2| <= atol + rtol |x2| everywhere."""
    return all(isclose(x1, x2, rtol, atol, equal_nan))


def _positions(x: ArrayType, axis: int | None, keepdims: bool) -> ArrayType | None:
    axes = range(x.ndim) if axis is None else [normalize_axis_index(axis, x.ndim)]
    sizes = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    return ArrayType(tuple(sizes), np.dtype("int32")) if x.size else None


def _position(name: str) -> Primitive:
    def find(xp: Any, x: Array, axis: int | None, keepdims: bool) -> Array:
        return xp.asarray(getattr(x, name)(axis, keepdims=keepdims), "int32")

    op = Primitive(name, find, infer=_positions)
    op.kernel = lambda x, **options: functools.partial(find, np, **options)
    return op


_ARGMAX, _ARGMIN = _position("argmax"), _position("argmin")


@operation
def argmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the index of the first maximum along `axis`, or in the flattened `x` for None."""
    return _ARGMAX(to_tensor(x), axis=axis, keepdims=keepdims)


@operation
def argmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the index of the first minimum along `axis`, or in the flattened `x` for None."""
    return _ARGMIN(to_tensor(x), axis=axis, keepdims=keepdims)


def _finite_peak(xp: Any, x: Array, axes: _Axes, keepdims: bool) -> Array:
    peak = x.max(axis=axes, keepdims=keepdims) if x.size else x.sum(axis=axes, keepdims=keepdims)
    return xp.where(xp.isfinite(peak), peak, x.dtype.type(0))


FINITE_PEAK = Reduction("finite_max", _finite_peak, label="max")
"""The constant to subtract before `exp`, so that it cannot overflow."""


@operation
def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> TensorLike:
    """Return log(sum(exp(x))) over `axis`, without overflow."""
    x = to_float(x)
    peak = reduce(FINITE_PEAK, x, axis, True)
    result = log(sum(exp(x - peak), axis, keepdims))
    return result + reshape(peak, result.shape)
