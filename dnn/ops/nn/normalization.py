"""Normalising each sample by its own statistics."""

from dnn.core import arguments
from dnn.core.dtypes import EPSILON
from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.axes import Axes, many_axes
from dnn.ops.broadcasting import broadcasts_to
from dnn.ops.conversion import to_float, to_tensor, widened
from dnn.ops.numpy import reductions
from dnn.ops.numpy.arithmetic import maximum, rsqrt, square
from dnn.ops.numpy.shapes import reshape
from dnn.ops.primitive import operation


@operation
def layer_normalization(
    x: TensorLike,
    gamma: TensorLike = None,
    beta: TensorLike = None,
    axis: Axes = -1,
    epsilon: float | None = None,
    *,
    rms_scaling: bool = False,
) -> TensorLike:
    """Return (x - mean) / sqrt(variance + epsilon) * gamma + beta, with statistics over `axis`."""
    x, owner = to_float(x), "ops.layer_normalization"
    arguments.reject_unsupported(owner, rms_scaling=rms_scaling)
    wide, axes = widened(x), many_axes(owner, axis, x.ndim)
    y = _unit_rms(wide - reductions.mean(wide, axes, True), axes, _epsilon(owner, epsilon))
    if gamma is not None:
        y = y * _along(owner, "gamma", gamma, y, axes)
    if beta is not None:
        y = y + _along(owner, "beta", beta, y, axes)
    return to_tensor(y, x.dtype)


@operation
def rms_normalization(
    x: TensorLike, scale: TensorLike = None, axis: Axes = -1, epsilon: float | None = None
) -> TensorLike:
    """Return x / sqrt(mean(x^2) + epsilon) * scale. `scale` broadcasts by NumPy's rules."""
    x, owner = to_float(x), "ops.rms_normalization"
    y = _at_least_1d(widened(x))
    y = _unit_rms(y, many_axes(owner, axis, y.ndim), _epsilon(owner, epsilon))
    return to_tensor(y if scale is None else y * to_tensor(scale, y.dtype), x.dtype)


@operation
def normalize(
    x: TensorLike, axis: Axes = -1, order: int = 2, epsilon: float | None = None
) -> TensorLike:
    """Return x / max(norm, epsilon), where the norm is sum(|x|^order)^(1 / order) over `axis`."""
    x, owner = to_float(x), "ops.normalize"
    order, epsilon = arguments.integer(owner, "order", order, 1), _epsilon(owner, epsilon)
    wide = _at_least_1d(widened(x))
    axes = many_axes(owner, axis, wide.ndim)
    unit = _unit(wide, axes, epsilon)
    scaled = wide / unit
    total = reductions.sum(square(scaled) if order == 2 else abs(scaled) ** order, axes, True)
    return to_tensor(scaled / maximum(total, (epsilon / unit) ** order) ** (1 / order), x.dtype)


def _unit_rms(x: Tensor, axes: tuple[int, ...], epsilon: float) -> TensorLike:
    unit = _unit(x, axes, 1.0)
    scaled = x / unit
    return scaled * rsqrt(reductions.mean(square(scaled), axes, True) + epsilon / unit / unit)


def _unit(x: Tensor, axes: tuple[int, ...], least: float) -> TensorLike:
    """Return a constant to divide `x` by, so that its powers cannot overflow."""
    return maximum(reductions.reduce(reductions.FINITE_PEAK, abs(x.detach()), axes, True), least)


def _along(owner: str, name: str, value: TensorLike, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Lay out `value`, which has an entry for each index along `axes`, to broadcast against `x`."""
    tensor = to_tensor(value, x.dtype)
    sizes = tuple(x.shape[axis] for axis in sorted(axes))
    if tensor.shape == sizes:
        return to_tensor(reshape(tensor, [n if i in axes else 1 for i, n in enumerate(x.shape)]))
    laid_out = tensor.ndim == x.ndim and broadcasts_to(tensor, x.shape)
    if not (laid_out or tensor.shape in ((), (1,))):
        raise DNNShapeError(
            f"{owner} expects `{name}` of shape {sizes} for inputs of shape {x.shape}, "
            f"but got {tensor.shape}."
        )
    return tensor


def _at_least_1d(x: Tensor) -> TensorLike:
    return x if x.ndim else reshape(x, 1)


def _epsilon(owner: str, epsilon: float | None) -> float:
    return EPSILON if epsilon is None else arguments.number(owner, "epsilon", epsilon, 0)
