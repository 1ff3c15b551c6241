"""Hinge losses, which are 0 once the right answer wins by a margin of 1."""

import functools
from typing import Any

from dnn import ops
from dnn.core.errors import DNNValueError
from dnn.graph import TensorLike, checks
from dnn.losses.alignment import align_exactly, averages_last_axis
from dnn.losses.loss import LossFunctionWrapper, registry
from dnn.losses.targets import align_binary


@registry.register()
@averages_last_axis
def hinge(y_true: TensorLike, y_pred: TensorLike) -> Any:
    """Return the mean of max(1 - y p, 0) over the last axis. Targets are -1 and 1, or 0 and 1."""
    return ops.mean(_shortfall("hinge", y_true, y_pred), -1)


@registry.register()
@averages_last_axis
def squared_hinge(y_true: TensorLike, y_pred: TensorLike) -> Any:
    """Like `hinge`, with each term squared."""
    return ops.mean(ops.square(_shortfall("squared_hinge", y_true, y_pred)), -1)


@registry.register()
def categorical_hinge(y_true: TensorLike, y_pred: TensorLike) -> Any:
    """Return max(1 + max((1 - y) p) - sum(y p), 0) over the last axis, for one-hot targets."""
    y_true, y_pred = align_binary("categorical_hinge", y_true, y_pred)
    lead = ops.sum(y_true * y_pred, -1) - ops.max((1 - y_true) * y_pred, -1)
    return ops.maximum(1 - lead, 0)


def _shortfall(name: str, y_true: TensorLike, y_pred: TensorLike) -> Any:
    y_true, y_pred = align_exactly(name, y_true, y_pred)
    targets = y_true.detach()
    checks.reject(abs(targets) > 1.5, targets, functools.partial(_bad_sign, name))
    signs = ops.where(ops.all((y_true == 0) | (y_true == 1)), 2 * y_true - 1, y_true)
    return ops.maximum(1 - signs * y_pred, 0)


def _bad_sign(name: str, target: float) -> DNNValueError:
    return DNNValueError(
        f"{name} expects targets of -1 and 1, or 0 and 1, but got {target:g}. "
        "For more classes, use categorical_hinge with one-hot targets."
    )


@registry.register()
class Hinge(LossFunctionWrapper):
    """`hinge` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(hinge, reduction, name, dtype)


@registry.register()
class SquaredHinge(LossFunctionWrapper):
    """`squared_hinge` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "squared_hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(squared_hinge, reduction, name, dtype)


@registry.register()
class CategoricalHinge(LossFunctionWrapper):
    """`categorical_hinge` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "categorical_hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(categorical_hinge, reduction, name, dtype)
