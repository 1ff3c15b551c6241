"""Class numbers and binary targets: which of them count, and whether they can be right."""

import functools
from typing import Any

from dnn import ops
from dnn.core.errors import DNNValueError
from dnn.graph import Tensor, TensorLike, checks
from dnn.graph.masking import ignoring_masks
from dnn.losses.alignment import align_exactly, along_samples
from dnn.ops.conversion import to_tensor
from dnn.ops.nn.crossentropy import class_labels
from dnn.ops.nn.encoding import check_below

# There is room for the noisy labels that GANs are given, but not for -1 or 2.
BINARY_RANGE = (-0.5, 1.5)


def counted_labels(
    owner: str, y_true: TensorLike, y_pred: Tensor, axis: int, ignore_class: int | None = None
) -> tuple[Tensor, Any]:
    """Return the labels, with 0 for those that are padding or ignored, and a mask of the others.

    The mask is None if all count.
    """
    labels = class_labels(owner, to_tensor(y_true), y_pred.shape, axis)
    valid = None if ignore_class is None else ops.cast(labels, "float64") != ignore_class
    if y_pred._keras_mask is not None:
        unpadded = along_samples(owner, "mask", y_pred.mask, labels.shape)
        valid = unpadded if valid is None else valid & unpadded
    return labels if valid is None else ops.where(valid, labels, 0), valid


def only(valid: Any, values: Any) -> Any:
    """Return `values` with the mask from `counted_labels`, and with 0 where it is false."""
    if valid is not None:
        values = ops.where(valid, values, 0)
        values.mask = valid
    return values


def check_encoded(owner: str, y_true: Any, y_pred: Any, weights: Tensor | None = None) -> None:
    """Refuse targets that `one_hot` has made of a label beyond the classes."""
    origin = getattr(y_true, "_logits", None)
    if origin and origin[0] == "one_hot" and y_true.shape == getattr(y_pred, "shape", None):
        _, axis, labels = origin
        with ignoring_masks():
            check_below(owner, labels, y_true.shape[axis], _counted(owner, labels, y_pred, weights))


def require_a_class(
    owner: str, y_true: Any, y_pred: Any, axis: int, weights: Tensor | None = None
) -> None:
    """Refuse a one-hot target that is all zeros, unless it is masked or has no weight.

    Zeros are also a way to pad the ends of sequences, to leave pixels out, and to scale targets by
    a reward, so those may have them.
    """
    if not isinstance(y_true, Tensor) or y_true.ndim not in (2, 3) or y_true.shape != y_pred.shape:
        return
    if not y_true.size or y_true.shape[-1] == 1 or axis not in (y_true.ndim - 1, -1):
        return
    sums = ops.sum(y_true.detach(), -1)
    empty = sums == 0
    bad = empty & ops.all(empty | (sums == 1))
    if y_true.ndim == 3:
        before = ops.cumsum(sums, 1)
        bad = bad & (before > 0) & (before < before[:, -1:])
    with ignoring_masks():
        counted = _counted(owner, sums, y_pred, weights)
    bad = bad if counted is None else bad & counted
    checks.reject(bad, sums, functools.partial(_no_class, owner))


def _counted(owner: str, labels: Tensor, y_pred: Tensor, weights: Tensor | None) -> Any:
    """Return which labels are neither masked nor of no weight; None for all."""
    counted = None
    for name, part in (("mask", y_pred._keras_mask), ("`sample_weight`", weights)):
        if part is not None:
            part = ops.any(ops.not_equal(part.detach(), 0), tuple(range(labels.ndim, part.ndim)))
            part = along_samples(owner, name, part, labels.shape)
            counted = part if counted is None else counted & part
    return counted


def _no_class(owner: str, _: float) -> DNNValueError:
    return DNNValueError(
        f"{owner} expects a class in each one-hot target, but one is all zeros, as `one_hot` gives "
        "for a bad label. Its loss would be 0 whatever the model predicts. Number the classes "
        "from 0; to leave a sample out, give it a `sample_weight` of 0."
    )


def not_binary(targets: Tensor) -> Any:
    return (targets < BINARY_RANGE[0]) | (targets > BINARY_RANGE[1])


def align_binary(owner: str, y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    """`align_exactly`, for targets that must be from 0 to 1."""
    y_true, y_pred = align_exactly(owner, y_true, y_pred)
    targets = y_true.detach()
    checks.reject(not_binary(targets), targets, functools.partial(bad_target, owner))
    return y_true, y_pred


def bad_target(owner: str, target: float) -> DNNValueError:
    return DNNValueError(
        f"{owner} expects targets from 0 to 1, but got {target:g}. Number two classes 0 and 1; "
        "for more, give each class an output unit."
    )
