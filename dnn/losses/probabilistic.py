"""Losses between distributions. `label_smoothing` moves that share of a target to a uniform one."""

from typing import Any

import numpy as np

from dnn import ops
from dnn.core.dtypes import EPSILON
from dnn.core.errors import DNNValueError
from dnn.graph import TensorLike, checks
from dnn.graph.context import context
from dnn.losses.alignment import align_exactly, averages_last_axis, takes_labels, takes_one_hot
from dnn.losses.loss import LossFunctionWrapper, registry
from dnn.losses.options import checked_option, fraction
from dnn.losses.targets import align_binary, check_encoded, counted_labels, only, require_a_class
from dnn.ops.axes import one_axis
from dnn.ops.conversion import to_float, to_tensor
from dnn.ops.nn.crossentropy import check_labels, doubt_probabilities, require_classes


@registry.register("bce", "BCE")
@averages_last_axis
def binary_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Any:
    """Return the mean over `axis` of -y log(p) - (1 - y) log(1 - p)."""
    name = "binary_crossentropy"
    y_true, y_pred = align_binary(name, y_true, y_pred)
    y_true = smoothed(name, y_true, label_smoothing, 2)
    return ops.mean(ops.binary_crossentropy(y_true, y_pred, from_logits), axis)


@registry.register("cce", "CCE")
@takes_one_hot
def categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Any:
    """Return -sum(y log(p)) over `axis`, for one-hot or soft targets."""
    name, y_pred = "categorical_crossentropy", to_float(y_pred)
    classes = y_pred.shape[one_axis(name, axis, y_pred.ndim)]
    given, y_true = y_true, to_tensor(y_true, y_pred.dtype)
    if context.caller is None:  # A `Loss` knows the weights, and a user's may mask the result.
        check_encoded(name, given, y_pred)
        require_a_class(name, y_true, y_pred, axis)
    y_true = smoothed(name, y_true, label_smoothing, classes)
    return ops.categorical_crossentropy(y_true, y_pred, from_logits, axis)


@registry.register()
@takes_labels
def sparse_categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
) -> Any:
    """Return -log(p[label]), for class numbers. Labels equal to `ignore_class` are masked."""
    name, y_pred = "sparse_categorical_crossentropy", to_float(y_pred)
    axis = one_axis(name, axis, y_pred.ndim)
    labels, valid = counted_labels(name, y_true, y_pred, axis, ignore_class)
    losses = ops.sparse_categorical_crossentropy(labels, y_pred, from_logits, axis)
    if label_smoothing:
        uniform = ops.ones_like(y_pred) / y_pred.shape[axis]
        spread = ops.categorical_crossentropy(uniform, y_pred, from_logits, axis)
        losses = losses + (spread - losses) * fraction(name, "label_smoothing", label_smoothing)
    return only(valid, losses)


@registry.register()
@takes_labels
def categorical_generalized_cross_entropy(
    y_true: TensorLike, y_pred: TensorLike, q: float = 0.5
) -> Any:
    """Return (1 - p[label] ** q) / q, for class numbers. A large `q` forgives wrong labels."""
    name, y_pred = "categorical_generalized_cross_entropy", to_float(y_pred)
    q, axis = checked_option(name, "q", q), one_axis(name, -1, y_pred.ndim)
    require_classes(name, y_pred.shape, axis)
    labels, valid = counted_labels(name, y_true, y_pred, axis)
    check_labels(name, labels, y_pred.shape[axis])
    doubt_probabilities(name, y_pred, "End the model with softmax.")
    chosen = ops.take_along_axis(y_pred, to_tensor(labels, "int32")[..., None], -1)[..., 0]
    # The slope at 0 is infinite.
    return only(valid, (1 - ops.maximum(chosen, float(np.finfo(chosen.dtype).tiny)) ** q) / q)


@registry.register("kld", "KLD", "kullback_leibler_divergence")
@takes_one_hot
def kl_divergence(y_true: TensorLike, y_pred: TensorLike) -> Any:
    """Return sum(y log(y / p)) over the last axis, with both clipped to 1e-7 to 1."""
    y_true, y_pred = align_binary("kl_divergence", y_true, y_pred)
    doubt_probabilities("kl_divergence", y_pred, "End the model with softmax.")
    y_true, y_pred = ops.clip(y_true, EPSILON, 1), ops.clip(y_pred, EPSILON, 1)
    return ops.sum(y_true * ops.log(y_true / y_pred), -1)


@registry.register()
@averages_last_axis
def poisson(y_true: TensorLike, y_pred: TensorLike) -> Any:
    """Return the mean of p - y log(p + 1e-7) over the last axis, for counts y and rates p."""
    y_true, y_pred = align_exactly("poisson", y_true, y_pred)
    rates = y_pred.detach()
    checks.reject(rates < -EPSILON, rates, _negative_rate)
    return ops.mean(y_pred - y_true * ops.log(y_pred + EPSILON), -1)


def _negative_rate(rate: float) -> DNNValueError:
    return DNNValueError(
        f"poisson expects rates of at least 0, but got the prediction {rate:g}. "
        "End the model with exponential or softplus."
    )


def smoothed(owner: str, y_true: Any, share: float, classes: int) -> Any:
    if not share:
        return y_true
    return y_true * (1 - fraction(owner, "label_smoothing", share)) + share / classes


@registry.register()
class BinaryCrossentropy(LossFunctionWrapper):
    """`binary_crossentropy` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "binary_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            binary_crossentropy,
            reduction,
            name,
            dtype,
            from_logits=from_logits,
            label_smoothing=label_smoothing,
            axis=axis,
        )


@registry.register()
class CategoricalCrossentropy(LossFunctionWrapper):
    """`categorical_crossentropy` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "categorical_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            categorical_crossentropy,
            reduction,
            name,
            dtype,
            from_logits=from_logits,
            label_smoothing=label_smoothing,
            axis=axis,
        )


@registry.register()
class SparseCategoricalCrossentropy(LossFunctionWrapper):
    """`sparse_categorical_crossentropy` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        from_logits: bool = False,
        ignore_class: int | None = None,
        reduction: str | None = "sum_over_batch_size",
        axis: int = -1,
        label_smoothing: float = 0.0,
        name: str = "sparse_categorical_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(
            sparse_categorical_crossentropy,
            reduction,
            name,
            dtype,
            from_logits=from_logits,
            label_smoothing=label_smoothing,
            axis=axis,
            ignore_class=ignore_class,
        )


@registry.register()
class SigmoidCrossEntropy(BinaryCrossentropy):
    """ruby-dnn's name for `BinaryCrossentropy(from_logits=True)`."""

    def __init__(
        self,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "sigmoid_cross_entropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(True, label_smoothing, axis, reduction, name, dtype)


@registry.register()
class SoftmaxCrossEntropy(CategoricalCrossentropy):
    """ruby-dnn's name for `CategoricalCrossentropy(from_logits=True)`."""

    def __init__(
        self,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str = "softmax_cross_entropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(True, label_smoothing, axis, reduction, name, dtype)


@registry.register()
class CategoricalGeneralizedCrossEntropy(LossFunctionWrapper):
    """`categorical_generalized_cross_entropy` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        q: float = 0.5,
        reduction: str | None = "sum_over_batch_size",
        name: str = "categorical_generalized_cross_entropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(categorical_generalized_cross_entropy, reduction, name, dtype, q=q)


@registry.register()
class KLDivergence(LossFunctionWrapper):
    """`kl_divergence` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "kl_divergence",
        dtype: Any = None,
    ) -> None:
        super().__init__(kl_divergence, reduction, name, dtype)


@registry.register()
class Poisson(LossFunctionWrapper):
    """`poisson` as a `Loss`, with weights and a `reduction`."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "poisson",
        dtype: Any = None,
    ) -> None:
        super().__init__(poisson, reduction, name, dtype)
