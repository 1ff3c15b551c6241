"""Focal cross-entropies, in which easy samples count for less.

Each term of a cross-entropy is multiplied by alpha (1 - p) ** gamma, where p is the probability
given to the right answer. Where the logits are known, log(p) comes from them and is not clipped, so
a confident mistake keeps its gradient.
"""

from typing import Any

from dnn import ops
from dnn.core import arguments
from dnn.core.dtypes import EPSILON
from dnn.graph import Tensor, TensorLike
from dnn.losses.alignment import averages_last_axis, takes_labels, takes_one_hot
from dnn.losses.loss import LossFunctionWrapper, registry
from dnn.losses.options import checked_option, fraction
from dnn.losses.probabilistic import smoothed
from dnn.losses.targets import align_binary, counted_labels, only
from dnn.ops.axes import one_axis
from dnn.ops.conversion import to_float, to_tensor
from dnn.ops.nn.crossentropy import dense_target, log_probabilities


@registry.register()
@averages_last_axis
def binary_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Any:
    """Return the mean over `axis`. Balancing weighs class 1 by `alpha` and class 0 by 1 - alpha."""
    name = "binary_focal_crossentropy"
    y, y_pred = align_binary(name, y_true, y_pred)
    y = smoothed(name, y, label_smoothing, 2)
    p = ops.sigmoid(y_pred) if from_logits else y_pred
    losses = ops.binary_crossentropy(y, y_pred, from_logits)
    losses = losses * _focus(name, y * (1 - p) + (1 - y) * p, gamma)
    if apply_class_balancing:
        alpha = fraction(name, "alpha", alpha)
        losses = losses * (y * alpha + (1 - y) * (1 - alpha))
    return ops.mean(losses, axis)


@registry.register()
@takes_one_hot
def categorical_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Any:
    """Return the sum over `axis`, for one-hot targets. `alpha` is a number, or one per class."""
    name, y_pred = "categorical_focal_crossentropy", to_float(y_pred)
    axis = one_axis(name, axis, y_pred.ndim)
    y = smoothed(name, dense_target(name, y_true, y_pred), label_smoothing, y_pred.shape[axis])
    log_p = log_probabilities(name, y_pred, from_logits, axis)
    terms = -y * log_p * _focus(name, -ops.expm1(log_p), gamma)
    return ops.sum(ops.moveaxis(terms, axis, -1) * _per_class(name, alpha, y_pred, axis), -1)


@registry.register()
@takes_labels
def sparse_categorical_focal_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
) -> Any:
    """`categorical_focal_crossentropy` for class numbers, of which `ignore_class` is masked."""
    name, y_pred = "sparse_categorical_focal_crossentropy", to_float(y_pred)
    axis = one_axis(name, axis, y_pred.ndim)
    labels, valid = counted_labels(name, y_true, y_pred, axis, ignore_class)
    losses = ops.sparse_categorical_crossentropy(labels, y_pred, from_logits, axis)
    alpha = _per_class(name, alpha, y_pred, axis)
    if isinstance(alpha, Tensor):
        alpha = ops.take(alpha, to_tensor(labels, "int32"))
    return only(valid, alpha * losses * _focus(name, -ops.expm1(-losses), gamma))


def _focus(name: str, miss: Any, gamma: float) -> Any:
    # With gamma below 1 the slope at 0 is infinite.
    return ops.maximum(miss, EPSILON) ** checked_option(name, "gamma", gamma)


def _per_class(name: str, alpha: Any, y_pred: Tensor, axis: int) -> Any:
    alpha = checked_option(name, "alpha", alpha)
    if not isinstance(alpha, list):
        return alpha
    if len(alpha) != y_pred.shape[axis]:
        expected = f"a number, or one for each of the {y_pred.shape[axis]} classes"
        raise arguments.invalid(name, "alpha", expected, alpha)
    return to_tensor(alpha, y_pred.dtype)


@registry.register()
class BinaryFocalCrossentropy(LossFunctionWrapper):
    """`binary_focal_crossentropy` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: float = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "binary_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            binary_focal_crossentropy,
            reduction,
            name,
            dtype,
            apply_class_balancing=apply_class_balancing,
            alpha=fraction(self, "alpha", alpha),
            gamma=gamma,
            from_logits=from_logits,
            label_smoothing=label_smoothing,
            axis=axis,
        )


@registry.register()
class CategoricalFocalCrossentropy(LossFunctionWrapper):
    """`categorical_focal_crossentropy` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        alpha: Any = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "categorical_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            categorical_focal_crossentropy,
            reduction,
            name,
            dtype,
            alpha=alpha,
            gamma=gamma,
            from_logits=from_logits,
            label_smoothing=label_smoothing,
            axis=axis,
        )


@registry.register()
class SparseCategoricalFocalCrossentropy(LossFunctionWrapper):
    """`sparse_categorical_focal_crossentropy` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        alpha: Any = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "sparse_categorical_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            sparse_categorical_focal_crossentropy,
            reduction,
            name,
            dtype,
            alpha=alpha,
            gamma=gamma,
            from_logits=from_logits,
            ignore_class=ignore_class,
            axis=axis,
        )
