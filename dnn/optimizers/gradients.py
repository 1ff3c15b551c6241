"""Checking and clipping gradients before an update."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnn import ops, xumo
from dnn.core import revision
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError, NonFiniteError, warn
from dnn.graph import Param, Tensor, TensorLike, checks
from dnn.graph.tensor import as_array, wrap
from dnn.ir.types import BOOL, FLOAT32, ArrayType
from dnn.ops.primitive import Primitive
from dnn.runtime import kernels
from dnn.xumo import Array


def pair_up(
    grads: Sequence[TensorLike], variables: Sequence[Param], reported: set[Param]
) -> tuple[list[Param], list[Tensor]]:
    """Return each weight that has a gradient, once, and the gradients as Tensors like them.

    A weight without one is warned of, unless it is among those already `reported`.
    """
    if len(grads) != len(variables):
        raise DNNValueError(
            f"Expected a gradient for each of {len(variables)} weights, but got {len(grads)}."
        )
    pairs: dict[Param, TensorLike] = {}
    missing = []
    for gradient, weight in zip(grads, variables, strict=True):
        if not isinstance(weight, Param):
            raise DNNTypeError(
                f"An optimizer updates weights (`dnn.Param`), but got {type(weight).__name__}."
            )
        if gradient is None:
            missing.append(weight)
        elif pairs.setdefault(weight, gradient) is not gradient:
            raise DNNValueError(f"Got two different gradients for {weight.path!r}. Add them up.")
    if not pairs:
        raise DNNValueError(
            "No weight has a gradient. Check that the loss is computed from the weights with "
            "`dnn.ops`, outside `no_grad`, and that they are trainable."
        )
    if missing and (new := [weight for weight in missing if weight not in reported]):
        reported.update(new)
        revision.advance()  # The next step will not warn, and so can be skipped.
        paths = ", ".join(weight.path for weight in new)
        warn(f"The loss does not depend on these weights, so they do not train: {paths}.")
    return list(pairs), list(map(_like, pairs.values(), pairs))


def _like(gradient: TensorLike, weight: Param) -> Tensor:
    if type(gradient) is Tensor and gradient._array is None and not gradient._requires_grad:
        array = weight._array
        if gradient._type == (array.shape, array.dtype) and type(array) is np.ndarray:
            return gradient
    if not isinstance(gradient, Tensor):
        gradient = wrap(as_array(gradient, weight.dtype))
    elif gradient._requires_grad or gradient._is_weight:
        gradient = gradient.detach()
    if gradient.shape != weight.shape:
        raise DNNShapeError(
            f"Weight {weight.path!r} has shape {weight.shape}, but its gradient has "
            f"{gradient.shape}."
        )
    if xumo.gpu_in_use() and xumo.Device.of(gradient) != xumo.Device.of(weight):
        gradient = wrap(xumo.move_beside(gradient._data, weight._array))
    tensor: Tensor = gradient if gradient.dtype is weight.dtype else gradient.astype(weight.dtype)
    return tensor


def common_device(weights: Sequence[Param]) -> xumo.Device:
    device = xumo.Device.of(weights[0])
    for weight in weights:
        if xumo.Device.of(weight) != device:
            raise DNNValueError(
                f"Weights that are updated together must be on one device, but {weights[0].path!r} "
                f"is on {device} and {weight.path!r} on {xumo.Device.of(weight)}. Call the "
                "whole model's `to_gpu()` or `to_cpu()`."
            )
    return device


def _find_not_finite(xp: Any, *arrays: Array, squared: bool) -> Array:
    finite: Any = all(map(kernels.fits, arrays)) and kernels.all_finite(arrays, squared)
    if finite is True:
        return np.zeros(len(arrays), bool)
    if finite is False:
        with np.errstate(over="ignore"):
            finite = xp.stack([xp.isfinite(x * x if squared else x).all() for x in arrays])
    return ~finite


def _finite_kernel(*types: ArrayType, squared: bool) -> Callable[..., Array]:
    formula = functools.partial(_find_not_finite, np, squared=squared)
    if any(x.dtype != FLOAT32 for x in types):
        return formula
    all_finite, none = kernels.dispatch.cpu.all_finite, np.zeros(len(types), bool)
    return lambda *arrays: none if all_finite(arrays, squared) else formula(*arrays)


_NOT_FINITE = Primitive(
    "not_finite", _find_not_finite, infer=lambda *types, squared: ArrayType((len(types),), BOOL)
)
_NOT_FINITE.kernel = _finite_kernel


def check_finite(weights: Sequence[Param], grads: Sequence[Tensor], squared: bool) -> None:
    """Refuse NaN and infinity in the gradients or, if `squared`, in their squares."""
    large = ", or a value whose square overflows" if squared else ""
    _require_finite(
        weights, grads, squared, f"The gradient of {{!r}} holds NaN or infinity{large}."
    )


def check_updated(weights: Sequence[Param], rate: float) -> None:
    """Refuse an update that has overflowed. Infinite state would have reached the weights too."""
    message = f"At a learning rate of {rate:g}, the update of {{!r}} overflows."
    _require_finite(weights, weights, False, message)


def _require_finite(
    weights: Sequence[Param], values: Sequence[Tensor], squared: bool, message: str
) -> None:
    paths = [weight.path for weight in weights]
    checks.reject(
        _NOT_FINITE(*values, squared=squared),
        wrap(xumo.get_array_module(weights[0]._array).arange(len(paths))),
        lambda position: NonFiniteError(message.format(paths[position])),
    )


def clip(
    grads: list[Tensor], each_norm: float | None, value: float | None, global_norm: float | None
) -> list[Tensor]:
    """Apply whichever limit is set."""
    if value:
        return [ops.minimum(ops.maximum(g, -value), value) for g in grads]
    if each_norm:
        return [g * _factor(_squared_norm(g), each_norm).astype(g.dtype) for g in grads]
    if global_norm:
        factor = _factor(functools.reduce(ops.add, map(_squared_norm, grads)), global_norm)
        factors = {dtype: factor.astype(dtype) for dtype in dict.fromkeys(g.dtype for g in grads)}
        return [g * factors[g.dtype] for g in grads]
    return grads


def norm(x: Tensor, axis: tuple[int, ...] | None = None) -> Any:
    """Return the Euclidean norm, even where the sum of squares would overflow."""
    return ops.sqrt(_squared_norm(x, axis)).astype(x.dtype)


def _squared_norm(x: Tensor, axis: tuple[int, ...] | None = None) -> Any:
    # In float64, since the gradients that need clipping are those whose squares overflow.
    return ops.sum(ops.square(x.astype("float64")), axis)


def _factor(squared_norm: Tensor, limit: float) -> Any:
    return limit / ops.maximum(ops.sqrt(squared_norm), limit)
