"""Class numbers and binary targets: which of them count, and whether they can be right."""

import functools
from typing import Any

from dnn import ops
from dnn.core.errors import DNNValueError
from dnn.graph import Tensor, TensorLike, checks
from dnn.losses.alignment import align_exactly, along_samples
from dnn.ops.conversion import to_tensor
from dnn.ops.nn.crossentropy import class_labels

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
    if y_pred.mask is not None:
        unpadded = along_samples(owner, "mask", y_pred.mask, labels.shape)
        valid = unpadded if valid is None else valid & unpadded
    return labels if valid is None else ops.where(valid, labels, 0), valid


def only(valid: Any, values: Any) -> Any:
    """Return `values` with the mask from `counted_labels`, and with 0 where it is false."""
    if valid is not None:
        values = ops.where(valid, values, 0)
        values.mask = valid
    return values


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
