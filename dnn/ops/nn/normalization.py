"""Normalising each sample by its own statistics."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn.core import arguments
from dnn.core.dtypes import EPSILON
from dnn.core.errors import DNNShapeError
from dnn.graph.operation import Operation
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ir.types import same_as_first
from dnn.ops.axes import Axes, many_axes
from dnn.ops.broadcasting import broadcasts_to
from dnn.ops.conversion import to_float, to_tensor, widened
from dnn.ops.numpy import reductions
from dnn.ops.numpy.arithmetic import maximum, rsqrt, square
from dnn.ops.numpy.shapes import reshape
from dnn.ops.primitive import Fused, has_kernels, operation
from dnn.runtime import kernels
from dnn.xumo import Array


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
    axes, dtype = many_axes(owner, axis, x.ndim), x.dtype
    x = widened(x)
    gamma, beta = (
        None if value is None else laid_along(owner, name, value, x, axes)
        for name, value in (("gamma", gamma), ("beta", beta))
    )
    return to_tensor(_normalized(x, gamma, beta, axes, _epsilon(owner, epsilon), True), dtype)


@operation
def rms_normalization(
    x: TensorLike, scale: TensorLike = None, axis: Axes = -1, epsilon: float | None = None
) -> TensorLike:
    """Return x / sqrt(mean(x^2) + epsilon) * scale. `scale` broadcasts by NumPy's rules."""
    x, owner = to_float(x), "ops.rms_normalization"
    y = _at_least_1d(widened(x))
    axes, epsilon = many_axes(owner, axis, y.ndim), _epsilon(owner, epsilon)
    scale = None if scale is None else to_tensor(scale, y.dtype)
    return to_tensor(_normalized(y, scale, None, axes, epsilon, False), x.dtype)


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


def _normalized(
    x: Tensor, gamma: Any, beta: Any, axes: tuple[int, ...], epsilon: float, centered: bool
) -> Any:
    """Use the op of rows if `axes` are the last ones. `gamma` and `beta` broadcast, or are None."""
    first = x.ndim - len(axes)
    row = x.shape[first:]
    vectors = [vector for vector in (gamma, beta) if vector is not None]
    if not (axes and min(axes) == first and has_kernels(x)):
        return _in_ops(x, gamma, beta, axes, epsilon, centered)
    if not all(
        v.size == math.prod(row) and v.shape[-len(row) :] == row and v.ndim <= x.ndim
        for v in vectors
    ):
        return _rescaled(_normalized(x, None, None, axes, epsilon, centered), gamma, beta)
    rows = x if len(axes) == 1 else reshape(x, (*x.shape[:first], math.prod(row)))
    vectors = [vector if vector.ndim == 1 else reshape(vector, -1) for vector in vectors]
    y = _LAYER_NORM(rows, *vectors, epsilon=epsilon, centered=centered, scaled=gamma is not None)
    return y if rows is x else reshape(y, x.shape)


def _in_ops(
    x: Tensor, gamma: Any, beta: Any, axes: tuple[int, ...], epsilon: float, centered: bool
) -> Any:
    deviations = x - reductions.mean(x, axes, True) if centered else x
    return _rescaled(_unit_rms(deviations, axes, epsilon), gamma, beta)


def _rescaled(y: Any, gamma: Any, beta: Any) -> Any:
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


def _gamma_and_beta(vectors: Sequence[Any], scaled: bool) -> tuple[Any, ...]:
    """The op's inputs after x are gamma if it is `scaled`, and then beta if there is one."""
    return (*vectors, None)[:2] if scaled else (None, *vectors, None)[:2]


def _definition(x: Tensor, *vectors: Tensor, epsilon: float, centered: bool, scaled: bool) -> Any:
    gamma, beta = _gamma_and_beta(vectors, scaled)
    return _in_ops(x, gamma, beta, (x.ndim - 1,), epsilon, centered)


def _forward(
    xp: Any, x: Array, *vectors: Array, epsilon: float, centered: bool, scaled: bool
) -> Any:
    gamma, beta = _gamma_and_beta(vectors, scaled)
    return kernels.layer_norm(gamma, beta, epsilon, centered, x)


def _pull_back(dys: Any, ys: Any, xs: Any, needs: Any, scaled: bool, **options: Any) -> list[Any]:
    *dx, dgamma, dbeta = _LAYER_NORM_BACKWARD(
        dys[0], *xs[: 1 + scaled], need_dx=needs[0], **options
    )
    return [*(dx or [None]), *[dgamma] * scaled, dbeta][: len(xs)]


def _backward(
    xp: Any,
    dy: Array,
    x: Array,
    gamma: Array = None,
    *,
    epsilon: float,
    centered: bool,
    need_dx: bool,
) -> Any:
    return kernels.layer_norm_backward(gamma, epsilon, centered, x, dy, need_dx)[not need_dx :]


_LAYER_NORM = Fused(
    "layer_norm",
    _forward,
    _pull_back,
    definition=_definition,
    infer=same_as_first,
    label="layer_normalization",
)
_LAYER_NORM_BACKWARD = Operation(
    "layer_norm_backward",
    _backward,
    lambda x, *_, need_dx, **options: [x] * need_dx + [x.with_shape(x.shape[-1:])] * 2,
)
_LAYER_NORM.kernel = lambda *types, **options: functools.partial(_forward, np, **options)
_LAYER_NORM_BACKWARD.kernel = lambda *types, **options: functools.partial(_backward, np, **options)


def _unit_rms(x: Tensor, axes: tuple[int, ...], epsilon: float) -> TensorLike:
    unit = _unit(x, axes, 1.0)
    scaled = x / unit
    return scaled * rsqrt(reductions.mean(square(scaled), axes, True) + epsilon / unit / unit)


def _unit(x: Tensor, axes: tuple[int, ...], least: float) -> TensorLike:
    """Return a constant to divide `x` by, so that its powers cannot overflow."""
    return maximum(reductions.reduce(reductions.FINITE_PEAK, abs(x.detach()), axes, True), least)


def laid_along(
    owner: str, name: str, value: TensorLike, x: Tensor, axes: tuple[int, ...]
) -> Tensor:
    """Lay out `value`, which has an entry for each index along `axes`, to broadcast against `x`."""
    tensor = to_tensor(value, x.dtype)
    sizes = tuple(x.shape[axis] for axis in sorted(axes))
    if tensor.shape == sizes == x.shape[min(axes, default=0) :]:
        return tensor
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
