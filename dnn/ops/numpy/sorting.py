"""Sorting, ranks and quantiles. Equal elements keep their order, and NaN is the largest."""

import math
from functools import partial
from typing import Any

import numpy as np

from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.core.sizes import tried
from dnn.graph import checks
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ir.types import ArrayType, same_as_first
from dnn.ops.axes import Axes, many_axes
from dnn.ops.conversion import promote, to_float, to_tensor
from dnn.ops.numpy.indexing import take, take_along_axis
from dnn.ops.numpy.logic import isnan, where
from dnn.ops.numpy.reductions import merge_axes, sum
from dnn.ops.numpy.rounding import ceil, floor
from dnn.ops.numpy.shapes import expand_dims, moveaxis, ravel_or_axis, reshape
from dnn.ops.primitive import Primitive, operation

_INDEX = np.dtype("int32")

_ARGSORT = Primitive(
    "argsort",
    lambda xp, x, axis: xp.argsort(x, axis, kind="stable").astype("int32"),
    infer=lambda x, axis: ArrayType(x.shape, _INDEX),
)
_SORT = Primitive(
    "sort",
    lambda xp, x, axis: xp.sort(x, axis),
    lambda dy, y, x, axis: take_along_axis(dy, _ARGSORT(_ARGSORT(x, axis=axis), axis=axis), axis),
    infer=same_as_first,
)


@operation
def sort(x: TensorLike, axis: int | None = -1) -> Tensor:
    """Sort upwards along `axis`. None flattens first."""
    x, axis = ravel_or_axis("sort", x, axis)
    return _SORT(x, axis=axis)


@operation
def argsort(x: TensorLike, axis: int | None = -1) -> Tensor:
    """Return the int32 indices that sort upwards; ties keep their order. None flattens first."""
    x = to_tensor(x)
    x, axis = ravel_or_axis("argsort", x, axis if x.ndim else None)
    return _ARGSORT(x, axis=axis)


@operation
def top_k(x: TensorLike, k: int, sorted: bool = True, is_stable: bool = True) -> Any:
    """Return the `k` largest values on the last axis, and their indices.

    They always come largest first, and ties by index, which satisfies either value of each flag.
    """
    x, k = to_tensor(x), arguments.integer("ops.top_k", "k", k, 0)
    if x.ndim == 0 or k > tried(x.shape[-1]):
        raise DNNShapeError(f"ops.top_k needs a last axis of {k} or more, but got shape {x.shape}.")
    # Reversed twice rather than negated, which would fail for booleans and unsigned integers.
    indices = x.shape[-1] - 1 - argsort(x.detach()[..., ::-1])[..., : -k - 1 : -1]
    return take_along_axis(x, indices, -1), indices


@operation
def in_top_k(targets: TensorLike, predictions: TensorLike, k: int) -> Any:
    """Tell whether fewer than `k` predictions exceed the target's; a NaN there ranks last."""
    scores = to_float(predictions).detach()
    own = take_along_axis(scores, expand_dims(targets, -1), -1)
    rivals = sum(scores > where(isnan(own), -math.inf, own), -1)
    return rivals < arguments.integer("ops.in_top_k", "k", k, 0)


_SEARCH = Primitive(
    "searchsorted",
    lambda xp, ordered, x, side: xp.searchsorted(ordered, xp.asarray(x), side).astype("int32"),
    infer=lambda ordered, x, side: ArrayType(x.shape, _INDEX),
)


@operation
def searchsorted(sorted_sequence: TensorLike, values: TensorLike, side: str = "left") -> Tensor:
    """Return where each of `values` would be inserted to keep the vector in order."""
    side = arguments.choice("ops.searchsorted", "side", side, ("left", "right"))
    ordered, values = promote(sorted_sequence, values)
    if ordered.ndim != 1:
        raise DNNShapeError(f"ops.searchsorted needs a vector, but got shape {ordered.shape}.")
    return _SEARCH(ordered, values, side=side)


@operation
def median(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Any:
    """Return the middle value over `axis`, or for an even count the mean of the middle two."""
    return quantile(x, 0.5, axis, "midpoint", keepdims)


_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


@operation
def quantile(
    x: TensorLike, q: TensorLike, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Any:
    """Return quantiles; if `q` is a vector, its axis comes first. A NaN in `x` gives NaN."""
    method = arguments.choice("ops.quantile", "method", method, _METHODS)
    x, levels = to_float(x), to_tensor(q, "float64")
    refusal = partial(arguments.invalid, "ops.quantile", "q", "from 0 to 1, or a vector of such")
    if levels.ndim > 1:
        raise refusal(q)
    if isinstance(q, int | float) and not 0 <= q <= 1:
        raise refusal(q)
    checks.reject(~((levels >= 0) & (levels <= 1)), levels, refusal)
    axes = many_axes("ops.quantile", axis, x.ndim)
    ordered = sort(merge_axes(x, axes))
    if ordered.shape[-1] == 0:
        raise DNNShapeError(f"ops.quantile has no elements on axes {axes} of shape {x.shape}.")
    result = _interpolate(ordered, reshape(levels, -1) * (ordered.shape[-1] - 1), method)
    result = moveaxis(where(isnan(ordered[..., -1:]), math.nan, result), -1, 0)
    sizes = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    return reshape(result, (*levels.shape, *sizes))


def _interpolate(ordered: Tensor, positions: Tensor, method: str) -> Any:
    below = floor(positions)
    low, high = (take(ordered, to_tensor(index, "int32"), -1) for index in (below, ceil(positions)))
    share = (positions - below).astype(ordered.dtype)
    if method == "linear":
        return low * (1 - share) + high * share
    if method == "midpoint":
        return low * 0.5 + high * 0.5
    if method == "nearest":
        return where(share <= 0.5, low, high)
    return low if method == "lower" else high
