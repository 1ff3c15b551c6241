"""Running sums, and products. The derivatives of products never divide, so zeros are safe."""

from typing import Any

from dnn.core.dtypes import as_dtype
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ir.types import same_as_first
from dnn.ops.axes import Axes
from dnn.ops.conversion import to_number, to_tensor
from dnn.ops.numpy.reductions import merge_axes, reduce
from dnn.ops.numpy.shapes import moveaxis, ravel_or_axis, reshape
from dnn.ops.numpy.tiling import flip, pad
from dnn.ops.primitive import Primitive, Reduction, operation, total_dtype, with_axes

_CUMSUM: Primitive = Primitive(
    "cumsum",
    lambda xp, x, axis: x.cumsum(axis, dtype=x.dtype),
    lambda dy, y, x, axis: flip(_CUMSUM(flip(dy, axis), axis=axis), axis),
    infer=same_as_first,
)


@operation
def cumsum(x: TensorLike, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Return the running sum along `axis`. None flattens first."""
    x, axis = ravel_or_axis("cumsum", to_number(to_tensor(x, dtype)), axis)
    return _CUMSUM(x, axis=axis)


def _delayed(products: Tensor) -> Any:
    """Turn running products along the last axis into those of the earlier elements alone."""
    return pad(products, [(0, 0)] * (products.ndim - 1) + [(1, 0)], constant_values=1)[..., :-1]


def _advanced(x: Tensor, step: int) -> Any:
    return pad(x, [(0, 0)] * (x.ndim - 1) + [(0, step)])[..., step:]


def _cumprod_rule(dy: Tensor, y: Tensor, x: Tensor) -> Any:
    """Solve `total[i] = dy[i] + x[i + 1] * total[i + 1]`, doubling the reach at each step."""
    total, factor, step = dy, _advanced(x, 1), 1
    while step < x.shape[-1]:
        total = total + factor * _advanced(total, step)
        factor = factor * _advanced(factor, step)
        step *= 2
    return _delayed(y) * total


_CUMPROD = Primitive(
    "cumprod", lambda xp, x: x.cumprod(-1, dtype=x.dtype), _cumprod_rule, infer=same_as_first
)


@operation
def cumprod(x: TensorLike, axis: int | None = None, dtype: Any = None) -> Any:
    """Return the running product along `axis`. None flattens first."""
    x, axis = ravel_or_axis("cumprod", to_number(to_tensor(x, dtype)), axis)
    return moveaxis(_CUMPROD(moveaxis(x, axis, -1)), -1, axis)


def _prod_rule(dy: Tensor, y: Tensor, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Any:
    rows = merge_axes(x, axes)
    others = _delayed(_CUMPROD(rows)) * flip(_delayed(_CUMPROD(flip(rows, -1))), -1)
    others = reshape(others, (*rows.shape[:-1], *[x.shape[axis] for axis in axes]))
    return with_axes(dy, x, axes) * moveaxis(others, range(-len(axes), 0), axes)


_PROD = Reduction(
    "prod",
    lambda xp, x, axes, keepdims: x.prod(axis=axes, dtype=total_dtype(x), keepdims=keepdims),
    _prod_rule,
)


@operation
def prod(x: TensorLike, axis: Axes = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """Return the product over `axis`, by default over all axes."""
    result = reduce(_PROD, to_tensor(x, dtype), axis, keepdims)
    return result if dtype is None else to_tensor(result, as_dtype(dtype))
