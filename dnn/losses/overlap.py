"""Segmentation losses, which compare whole regions.

Sums run over `axis`, which is by default every axis, the batch's too. Padding is left out of them.
"""

from typing import Any

from dnn import ops
from dnn.core.dtypes import EPSILON
from dnn.graph import TensorLike
from dnn.losses.alignment import along_samples, applies_mask
from dnn.losses.loss import LossFunctionWrapper, registry
from dnn.losses.options import not_negative
from dnn.losses.targets import align_binary, only
from dnn.ops.axes import Axes, many_axes
from dnn.ops.nn.crossentropy import doubt_probabilities
from dnn.ops.ranks import sum_over_ranks


@registry.register()
@applies_mask
def dice(y_true: TensorLike, y_pred: TensorLike, axis: Axes = None) -> Any:
    """Return 1 - 2 sum(y p) / (sum(y) + sum(p))."""
    return _missed_share("dice", y_true, y_pred, (0.5, 0.5, EPSILON / 2), axis)


@registry.register()
@applies_mask
def tversky(
    y_true: TensorLike, y_pred: TensorLike, alpha: float = 0.5, beta: float = 0.5, axis: Axes = None
) -> Any:
    """Return 1 - tp / (tp + alpha fp + beta fn), where tp = sum(y p), and so on."""
    alpha, beta = not_negative("tversky", "alpha", alpha), not_negative("tversky", "beta", beta)
    return _missed_share("tversky", y_true, y_pred, (alpha, beta, EPSILON), axis)


def _missed_share(name: str, y: Any, p: Any, constants: tuple[float, ...], axis: Axes) -> Any:
    alpha, beta, epsilon = constants
    y, p = align_binary(name, y, p)
    axes, mask = many_axes(name, axis, p.ndim), p._keras_mask
    if mask is not None:
        mask = along_samples(name, "mask", mask, p.shape)
        y, p = ops.where(mask, y, 0), ops.where(mask, p, 0)
    doubt_probabilities(name, p, "End the model with sigmoid or softmax.")
    hits = ops.sum(y * p, axes)
    errors = alpha * ops.sum((1 - y) * p, axes) + beta * ops.sum(y * (1 - p), axes)
    if 0 in axes:
        hits, errors = sum_over_ranks(hits), sum_over_ranks(errors)
    losses = 1 - hits / (hits + errors + epsilon)
    return only(None if mask is None else ops.any(mask, axes), losses)


@registry.register()
class Dice(LossFunctionWrapper):
    """`dice` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "dice",
        axis: Axes = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dice, reduction, name, dtype, axis=axis)


@registry.register()
class Tversky(LossFunctionWrapper):
    """`tversky` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        alpha: float = 0.5,
        beta: float = 0.5,
        reduction: str | None = "sum_over_batch_size",
        name: str = "tversky",
        axis: Axes = None,
        dtype: Any = None,
    ) -> None:
        alpha = not_negative(self, "alpha", alpha)  # Elsewhere it may be a list.
        super().__init__(tversky, reduction, name, dtype, alpha=alpha, beta=beta, axis=axis)
