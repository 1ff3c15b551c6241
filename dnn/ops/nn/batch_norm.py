"""Batch statistics, and normalising by them."""

from dnn.graph.tensor import TensorLike
from dnn.ops.axes import Axes, many_axes, one_axis
from dnn.ops.conversion import to_float, to_tensor, widened
from dnn.ops.nn.normalization import _along
from dnn.ops.numpy import reductions
from dnn.ops.numpy.arithmetic import rsqrt, square
from dnn.ops.numpy.shapes import reshape
from dnn.ops.primitive import operation
from dnn.ops.ranks import mean_over_ranks


@operation
def moments(
    x: TensorLike, axes: Axes, keepdims: bool = False, synchronized: bool = False
) -> tuple[TensorLike, TensorLike]:
    """Return the mean and the biased variance; if `synchronized`, over the rows of all ranks."""
    x = to_float(x)
    wide, axes = widened(x), many_axes("ops.moments", axes, x.ndim)
    pooled = mean_over_ranks if synchronized and 0 in axes else to_tensor
    mean = pooled(reductions.mean(wide, axes, keepdims=True))
    variance = pooled(reductions.mean(square(wide - mean), axes, keepdims))
    return to_tensor(reshape(mean, variance.shape), x.dtype), to_tensor(variance, x.dtype)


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
    x, owner = to_float(x), "ops.batch_normalization"
    axes = (one_axis(owner, axis, x.ndim),)
    factor = rsqrt(_along(owner, "variance", variance, x, axes) + epsilon)
    if scale is not None:
        factor = factor * _along(owner, "scale", scale, x, axes)
    y = (x - _along(owner, "mean", mean, x, axes)) * factor
    return y if offset is None else y + _along(owner, "offset", offset, x, axes)
