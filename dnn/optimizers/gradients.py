"""Checking and clipping gradients before an update."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import checks
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError, NonFiniteError, warn
from dnn.graph import Param, Tensor, TensorLike
from dnn.graph.tensor import as_array, wrap
from dnn.runtime import kernels
from dnn.xumo import Array


def pair_up(
    grads: Sequence[TensorLike], variables: Sequence[Param], reported: set[Param]
) -> tuple[list[Param], list[Array]]:
    """Return each weight that has a gradient, once, and the gradients as arrays like theirs.

    A weight without one is warned of, unless it is among those already `reported`.
    """
    if len(grads) != len(variables):
        raise DNNValueError(
            f"Expected a gradient for each of {len(variables)} weights, but got {len(grads)}."
        )
    pairs: dict[Param, Array] = {}
    missing = []
    for gradient, weight in zip(grads, variables, strict=True):
        if not isinstance(weight, Param):
            raise DNNTypeError(
                f"An optimizer updates weights (`dnn.Param`), but got {type(weight).__name__}."
            )
        if gradient is None:
            missing.append(weight)
        elif pairs.setdefault(weight, array := _like(gradient, weight)) is not array:
            raise DNNValueError(f"Got two different gradients for {weight.path!r}. Add them up.")
    if not pairs:
        raise DNNValueError(
            "No weight has a gradient. Check that the loss is computed from the weights with "
            "`dnn.ops`, outside `no_grad`, and that they are trainable."
        )
    if missing and (new := [weight for weight in missing if weight not in reported]):
        reported.update(new)
        paths = ", ".join(weight.path for weight in new)
        warn(f"The loss does not depend on these weights, so they do not train: {paths}.")
    return list(pairs), list(pairs.values())


def _like(gradient: TensorLike, weight: Param) -> Array:
    target = weight.data
    exact = type(gradient) is Tensor and gradient.data.dtype is target.dtype
    array = xumo.move_beside(gradient.data if exact else as_array(gradient, target.dtype), target)
    if array.shape != target.shape:
        raise DNNShapeError(
            f"Weight {weight.path!r} has shape {target.shape}, but its gradient has {array.shape}."
        )
    return array


def common_device(weights: Sequence[Param]) -> xumo.Device:
    device = xumo.Device.of(weights[0].data)
    for weight in weights if xumo.gpu_in_use() else ():
        if xumo.Device.of(weight.data) != device:
            raise DNNValueError(
                f"Weights that are updated together must be on one device, but {weights[0].path!r} "
                f"is on {device} and {weight.path!r} on {xumo.Device.of(weight.data)}. Call the "
                "whole model's `to_gpu()` or `to_cpu()`."
            )
    return device


def check_finite(
    weights: Sequence[Param], arrays: Sequence[Array], fused: bool, squared: bool
) -> None:
    """Refuse NaN and infinity in the gradients or, if `squared`, in their squares."""
    finite: Any = kernels.all_finite(arrays, squared) if fused else False
    if finite is True:
        return
    xp = xumo.get_array_module(*arrays)
    if finite is False:
        with np.errstate(over="ignore"):
            finite = xp.stack([xp.isfinite(g * g if squared else g).all() for g in arrays])
    explain = functools.partial(_not_finite, weights, squared)
    checks.reject(~finite, xp.arange(len(arrays)), explain)


def check_updated(weights: Sequence[Param], rate: float) -> None:
    """Refuse an update that has overflowed. Infinite state would have reached the weights too."""

    def explain(position: int) -> NonFiniteError:
        path = weights[position].path
        return NonFiniteError(f"At a learning rate of {rate:g}, the update of {path!r} overflows.")

    xp = xumo.get_array_module(weights[0].data)
    finite = xp.stack([xp.isfinite(weight.data).all() for weight in weights])
    checks.reject(~finite, xp.arange(len(weights)), explain)


def _not_finite(weights: Sequence[Param], squared: bool, position: int) -> NonFiniteError:
    large = ", or a value whose square overflows" if squared else ""
    path = weights[position].path
    return NonFiniteError(f"The gradient of {path!r} holds NaN or infinity{large}.")


def clip(
    arrays: list[Array], each_norm: float | None, value: float | None, global_norm: float | None
) -> list[Array]:
    """Apply whichever limit is set."""
    if value:
        return [xumo.move_beside(array.clip(-value, value), array) for array in arrays]
    if each_norm:
        return [_shrink(array, _squared_norm(array), each_norm) for array in arrays]
    if global_norm:
        total = sum(map(_squared_norm, arrays))
        return [_shrink(array, total, global_norm) for array in arrays]
    return arrays


def norm(x: Tensor, axis: tuple[int, ...] | None = None) -> Tensor:
    """Return the Euclidean norm, even where the sum of squares would overflow."""
    xp = xumo.get_array_module(x.data)
    return wrap(xp.asarray(xp.sqrt(_squared_norm(x.data, axis)), x.dtype))


def _squared_norm(array: Array, axis: tuple[int, ...] | None = None) -> Array:
    # In float64, since the gradients that need clipping are those whose squares overflow.
    return xumo.get_array_module(array).square(array, dtype="float64").sum(axis)


def _shrink(array: Array, squared_norm: Array, limit: float) -> Array:
    xp = xumo.get_array_module(array)
    factor = limit / xp.maximum(xp.sqrt(squared_norm), limit)
    return xp.asarray(array * factor.astype(array.dtype))
