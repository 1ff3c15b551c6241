"""Batch statistics, and normalising by them."""

from collections.abc import Sequence
from typing import Any

from dnn.graph.context import no_grad
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ir.types import ArrayType, same_as_first
from dnn.ops.axes import Axes, many_axes, one_axis
from dnn.ops.conversion import to_float, to_tensor, widened
from dnn.ops.nn.normalization import laid_along
from dnn.ops.numpy import reductions
from dnn.ops.numpy.arithmetic import rsqrt, square
from dnn.ops.numpy.shapes import reshape
from dnn.ops.primitive import Fused, Primitive, has_kernels, operation
from dnn.ops.ranks import pooled_moments, rows_are_divided
from dnn.runtime import kernels
from dnn.xumo import Array

_OWNER = "ops.batch_normalization"


@operation
def moments(
    x: TensorLike, axes: Axes, keepdims: bool = False, synchronized: bool = False
) -> tuple[TensorLike, TensorLike]:
    """Return the mean and the biased variance; if `synchronized`, over the rows of all ranks."""
    x = to_float(x)
    axes = many_axes("ops.moments", axes, x.ndim)
    if synchronized and 0 in axes and rows_are_divided():
        with no_grad():
            own = moments(widened(x), axes, keepdims)
        mean, variance = pooled_moments(x, axes, *own)
        return mean, variance
    if not axes or sorted(axes) != list(range(x.ndim - 1)):
        return _moments(x, axes, keepdims)
    mean, variance = _MOMENTS(x)
    shape = (1,) * len(axes) + mean.shape
    return (reshape(mean, shape), reshape(variance, shape)) if keepdims else (mean, variance)


def _moments(x: Tensor, axes: tuple[int, ...], keepdims: bool = False) -> tuple[Tensor, Tensor]:
    wide = widened(x)
    mean = reductions.mean(wide, axes, keepdims=True)
    variance = reductions.mean(square(wide - mean), axes, keepdims)
    return to_tensor(reshape(mean, variance.shape), x.dtype), to_tensor(variance, x.dtype)


def _moments_backward(dys: Any, ys: Any, xs: Any, needs: Any) -> list[Any]:
    (dmean, dvariance), (x,) = dys, xs
    rows = x.size // x.shape[-1]
    slope = 0.0 if dvariance is None else dvariance * (2 / rows)
    dx = (x - ys[0]) * slope
    return [dx if dmean is None else dx + dmean / rows]


def _vector(x: ArrayType) -> ArrayType:
    return x.with_shape(x.shape[-1:])


_MOMENTS = Fused(
    "moments",
    lambda xp, x: kernels.moments(x),
    _moments_backward,
    definition=lambda x: _moments(x, tuple(range(x.ndim - 1))),
    infer=lambda x: (_vector(x), _vector(x)),
)
"""Over all axes but the last."""


@operation
def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    axis: int,
    offset: TensorLike = None,
    scale: TensorLike = None,
    epsilon: float = 1e-3,
) -> TensorLike:
    """Return (x - mean) / sqrt(variance + epsilon) * scale + offset, with vectors along `axis`."""
    return standardize(x, mean, variance, axis, offset, scale, epsilon, False)


@operation
def standardize(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    axis: int,
    beta: TensorLike,
    gamma: TensorLike,
    epsilon: float,
    batch_statistics: bool,
) -> TensorLike:
    """`batch_normalization`, with a faster gradient if the statistics are the `moments` of `x`."""
    x = to_float(x)
    axis = one_axis(_OWNER, axis, x.ndim)
    vectors = [to_tensor(v, x.dtype) for v in (mean, variance, gamma, beta) if v is not None]
    by_channel = 0 < axis == x.ndim - 1 and all(v.shape == x.shape[-1:] for v in vectors)
    if not (by_channel and isinstance(epsilon, float | int) and has_kernels(x)):
        return _standardized(x, mean, variance, axis, gamma, beta, epsilon)
    if batch_statistics:
        vectors[:2] = vectors[0].detach(), vectors[1].detach()
    options = {"scale": gamma is not None, "center": beta is not None, "epsilon": float(epsilon)}
    return _BATCH_NORM(x, *vectors, batch_statistics=batch_statistics, **options)


def _standardized(
    x: Tensor, mean: Any, variance: Any, axis: int, gamma: Any, beta: Any, epsilon: Any
) -> TensorLike:
    factor = rsqrt(laid_along(_OWNER, "variance", variance, x, (axis,)) + epsilon)
    if gamma is not None:
        factor = factor * laid_along(_OWNER, "scale", gamma, x, (axis,))
    y = (x - laid_along(_OWNER, "mean", mean, x, (axis,))) * factor
    return y if beta is None else y + laid_along(_OWNER, "offset", beta, x, (axis,))


def _gamma_and_beta(weights: Sequence[Any], scale: bool, center: bool) -> tuple[Any, Any]:
    return weights[0] if scale else None, weights[-1] if center else None


def _definition(
    x: Tensor, *vectors: Tensor, batch_statistics: bool, epsilon: float, **present: bool
) -> TensorLike:
    mean, variance = _MOMENTS(x) if batch_statistics else vectors[:2]
    gamma, beta = _gamma_and_beta(vectors[2:], **present)
    return _standardized(x, mean, variance, x.ndim - 1, gamma, beta, epsilon)


def _forward(
    xp: Any, *arrays: Array, batch_statistics: bool, epsilon: float, **present: bool
) -> Array:
    x, mean, variance, *weights = arrays
    return kernels.batch_norm(x, mean, variance, *_gamma_and_beta(weights, **present), epsilon)


def _backward(
    xp: Any, *arrays: Array, batch_statistics: bool, epsilon: float, need_dx: bool, **present: bool
) -> tuple[Array, ...]:
    x, mean, variance, *weights, dy = arrays
    operands = x, mean, variance, *_gamma_and_beta(weights, **present), epsilon, None, "linear"
    found = kernels.batch_norm_backward(*operands, dy, batch_statistics, need_dx)
    return found[not need_dx : 3]


def _backward_types(x: ArrayType, *others: Any, need_dx: bool, **options: Any) -> Any:
    return (x, _vector(x), _vector(x))[not need_dx :]


def _rule(dys: Any, ys: Any, xs: Any, needs: Any, **options: Any) -> list[Any]:
    *dx, dgamma, dbeta = _BATCH_NORM_BACKWARD(*xs, *dys, need_dx=needs[0], **options)
    dmean = dvariance = None
    if needs[1] or needs[2]:
        inverse = rsqrt(xs[2] + options["epsilon"])
        factor = inverse * xs[3] if options["scale"] else inverse
        dmean, dvariance = -dbeta * factor, dgamma * factor * inverse * -0.5
    weights = [dgamma] * options["scale"] + [dbeta] * options["center"]
    return [*(dx or [None]), dmean, dvariance, *weights]


_BATCH_NORM = Fused(
    "batch_norm",
    _forward,
    _rule,
    definition=_definition,
    infer=same_as_first,
    label="batch_normalization",
)
"""Of (x, mean, variance), then gamma if `scale`, and beta if `center`, along the last axis."""

_BATCH_NORM_BACKWARD = Primitive("batch_norm_backward", _backward, infer=_backward_types)
"""Of the same and `dy`. It gives dx if `need_dx`, dgamma and dbeta."""
