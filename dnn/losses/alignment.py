"""Lining up targets, predictions, sample weights and masks, with no accidental broadcast."""

import functools
from collections.abc import Callable
from inspect import isfunction
from typing import Any, TypeVar

from dnn import ops
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph import Tensor, TensorLike, checks
from dnn.losses.options import built_in
from dnn.ops.conversion import to_float, to_tensor
from dnn.ops.masks import fill

_Function = TypeVar("_Function", bound=Callable[..., Any])


def align(
    y_true: TensorLike, y_pred: TensorLike, weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return both as floats of one type, and of one rank if only a last axis of 1 differs."""
    y_pred = as_predictions(y_pred)
    y_true = to_tensor(y_true, y_pred.dtype)
    if y_true.ndim == y_pred.ndim:
        return y_true, y_pred
    # As in Keras the axis is dropped, unless the loss would then average over what must stay apart.
    rank = min(y_true.ndim, y_pred.ndim)
    weighted = weights is not None and any(size != 1 for size in weights.shape[rank - 1 :])
    apart = rank <= 1 or weighted or y_pred.mask is not None
    if y_pred.shape == (*y_true.shape, 1):
        if apart:
            return ops.expand_dims(y_true, -1), y_pred
        return y_true, _reshaped(y_pred, y_true.shape)
    if y_true.shape == (*y_pred.shape, 1):
        if apart:
            return y_true, _reshaped(y_pred, y_true.shape)
        return ops.squeeze(y_true, -1), y_pred
    return y_true, y_pred


def align_exactly(owner: str, y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    """Like `align`, and raise if the shapes still differ."""
    y_true, y_pred = align(y_true, y_pred)
    if y_true.shape != y_pred.shape:
        raise DNNShapeError(
            f"{owner} expects targets of the predictions' shape {y_pred.shape}, "
            f"but got {y_true.shape}."
        )
    return y_true, y_pred


def averages_last_axis(fn: _Function) -> _Function:
    """Mark a function whose value is a mean of terms, one for each element on the last axis."""
    vars(fn)["averages_last_axis"] = True
    return fn


def takes_labels(fn: _Function) -> _Function:
    """Mark a function whose targets are class numbers, which are neither cast nor aligned."""
    vars(fn)["takes_labels"] = True
    return fn


def applies_mask(fn: _Function) -> _Function:
    """Mark a function that sums over positions, and so leaves out the padding by itself."""
    vars(fn)["applies_mask"] = True
    return fn


def scores_each_element(fn: _Function) -> _Function:
    """Mark a function whose values have the shape of the predictions."""
    vars(fn)["scores_each_element"] = True
    return fn


def takes_one_hot(fn: _Function) -> _Function:
    """Mark a function that gives a loss of 0 for a target without any class."""
    vars(fn)["takes_one_hot"] = True
    return fn


def prepare(
    fn: Any, y_true: Any, y_pred: Any, by_sample: bool, logits: bool = False
) -> tuple[Any, Any]:
    """Return the arguments for `fn`, whose values will be masked, and weighted if `by_sample`."""
    if not isinstance(y_pred, Tensor):
        return y_true, y_pred
    masked = isinstance(y_pred.mask, Tensor)
    flat = (masked and y_pred.mask.ndim == y_pred.ndim) or (by_sample and y_pred.ndim == 1)
    if flat and hasattr(fn, "averages_last_axis"):
        # Flat predictions would be averaged before their samples or steps could be told apart.
        y_true, y_pred = align(y_true, _reshaped(y_pred, (*y_pred.shape, 1)))
    elif flat and y_pred.ndim > 1 and _sums_over_classes(fn):
        # The classes are steps, as in pointing at a word. Padding gets no share.
        mask, y_pred = y_pred.mask, fill(y_pred, y_pred.mask, "lowest" if logits else 0)
        masked = mask.ndim > 2
        y_pred.mask = ops.any(mask, -1) if masked else None
    if masked and isfunction(fn) and built_in(fn):
        # What padding holds must trip no check, and a NaN there would survive in the gradient.
        y_true = _padded_with(0, y_true, y_pred.mask)
        if y_pred._logits is None:
            mask, y_pred = y_pred.mask, _padded_with(0.5, y_pred, y_pred.mask)
            y_pred.mask = mask
    return y_true, y_pred


def _sums_over_classes(fn: Any) -> bool:
    return built_in(fn) and not (hasattr(fn, "applies_mask") or hasattr(fn, "scores_each_element"))


def _padded_with(filler: float, x: Tensor, mask: Tensor) -> Any:
    if x.shape[: mask.ndim] != mask.shape:
        return x
    return ops.where(along_samples("", "mask", mask, x.shape), x, filler)


def as_predictions(given: TensorLike, dtype: Any = None) -> Tensor:
    """Return a Tensor of floats that keeps the mask, unless it is a softmax over one unit."""
    y_pred = to_float(given) if dtype is None else to_tensor(given, dtype)
    if y_pred is not given and isinstance(given, Tensor):
        y_pred.mask = given.mask
    origin = y_pred._logits
    if origin and origin[:2] == ("softmax", y_pred.ndim - 1) and y_pred.shape[-1] == 1:
        raise DNNShapeError(
            f"The predictions, of shape {y_pred.shape}, are a softmax over one unit, which is "
            "always 1. With one output unit, use sigmoid and binary_crossentropy."
        )
    return y_pred


def _reshaped(y_pred: Tensor, shape: tuple[int, ...]) -> Any:
    result = ops.reshape(y_pred, shape)
    result.mask = y_pred.mask
    if y_pred._logits and y_pred._logits[0] == "sigmoid":
        result._logits = ("sigmoid", None, ops.reshape(y_pred._logits[2], shape))
    return result


def along_samples(owner: str, name: str, weights: Tensor, shape: tuple[int, ...]) -> Any:
    """Broadcast sample weights or a mask over the leading axes of values of this `shape`."""
    sizes = weights.shape
    while len(sizes) > len(shape) and sizes[-1] == 1:
        sizes = sizes[:-1]
    if len(sizes) > len(shape) or any(a not in (1, b) for a, b in zip(sizes, shape, strict=False)):
        raise DNNShapeError(
            f"{owner} gives values of shape {shape}, and expects a {name} that covers their "
            f"leading axes, but got shape {weights.shape}."
        )
    return ops.broadcast_to(ops.reshape(weights, sizes + (1,) * (len(shape) - len(sizes))), shape)


def one_weight(owner: str, weights: Tensor) -> Any:
    """Return the weight of one value for a whole batch, whose samples must all have that weight."""
    weight = ops.max(weights)
    checks.reject(weights != weight, weights, functools.partial(_cannot_weigh, owner))
    return weight


def _cannot_weigh(owner: str, _: float) -> DNNValueError:
    return DNNValueError(
        f"{owner} returns one number for the whole batch, so sample weights and class weights "
        "cannot tell its samples apart. Return one value per sample, as a mean over `axis=-1` does."
    )


def joint_mask(owner: str, values: Tensor, y_pred: Any) -> Any:
    """Return which `values` count, by their own mask and that of the predictions; None for all."""
    mask = None
    for part in (getattr(y_pred, "_keras_mask", None), values._keras_mask):
        if part is not None:
            part = along_samples(owner, "mask", part, values.shape)
            mask = part if mask is None else mask & part
    return mask
