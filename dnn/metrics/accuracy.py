"""How often predictions are right. `compile(metrics=["accuracy"])` chooses among these."""

from typing import Any

from dnn import ops
from dnn.graph import Tensor, TensorLike, checks
from dnn.losses.alignment import align_exactly, along_samples, scores_each_element, takes_labels
from dnn.losses.options import built_in, checked_option
from dnn.losses.targets import counted_labels, not_binary
from dnn.metrics.means import MeanMetricWrapper
from dnn.metrics.metric import registry
from dnn.ops.conversion import to_tensor
from dnn.ops.nn.crossentropy import check_labels, class_labels, require_classes


@scores_each_element
def accuracy(y_true: TensorLike, y_pred: TensorLike) -> Any:
    y_true, y_pred = align_exactly("accuracy", y_true, y_pred)
    return ops.cast(y_true == y_pred, "float32")


@scores_each_element
def binary_accuracy(y_true: TensorLike, y_pred: TensorLike, threshold: float = 0.5) -> Any:
    """Return 1 where the target is 1 and the prediction above `threshold`, or it is 0 and not."""
    y_true, y_pred = align_exactly("binary_accuracy", y_true, y_pred)
    checks.advise(not_binary(y_true), _NOT_BINARY)
    return ops.cast(y_true == (y_pred > float(threshold)), "float32")


_NOT_BINARY = (
    "binary_accuracy expects targets of 0 and 1, and counts all others as mistakes. "
    'Number two classes 0 and 1; for a regression, use a metric such as "mae".'
)


def categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Any:
    """Return 1 where the highest score is that of the one-hot target."""
    labels, y_pred = _from_one_hot("categorical_accuracy", y_true, y_pred)
    return ops.cast(ops.argmax(y_pred, -1) == labels, "float32")


@takes_labels
def sparse_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike) -> Any:
    """Return 1 where the highest score is that of the target's class number."""
    scores = to_tensor(y_pred)
    labels = _checked_labels("sparse_categorical_accuracy", y_true, scores)
    return ops.cast(ops.argmax(scores, -1) == labels, "float32")


def top_k_categorical_accuracy(y_true: TensorLike, y_pred: TensorLike, k: int = 5) -> Any:
    """Return 1 where fewer than `k` classes score above the one-hot target."""
    labels, y_pred = _from_one_hot("top_k_categorical_accuracy", y_true, y_pred)
    return ops.cast(ops.in_top_k(labels, y_pred, k), "float32")


@takes_labels
def sparse_top_k_categorical_accuracy(
    y_true: TensorLike, y_pred: TensorLike, k: int = 5, from_sorted_ids: bool = False
) -> Any:
    """Return 1 where fewer than `k` classes score above the target's class number.

    With `from_sorted_ids`, the predictions are class numbers too, the best first.
    """
    name, y_pred = "sparse_top_k_categorical_accuracy", to_tensor(y_pred)
    k = checked_option(name, "k", k)
    if from_sorted_ids:
        ids = class_labels(name, to_tensor(y_true), y_pred.shape, y_pred.ndim - 1)
        return ops.cast(ops.any(y_pred[..., :k] == ids[..., None], -1), "float32")
    labels = to_tensor(_checked_labels(name, y_true, y_pred), "int32")
    return ops.cast(ops.in_top_k(labels, y_pred, k), "float32")


def _from_one_hot(name: str, y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    y_true, y_pred = align_exactly(name, y_true, y_pred)
    require_classes(name, y_pred.shape, -1)
    return ops.argmax(y_true, -1), y_pred


def _checked_labels(name: str, y_true: TensorLike, scores: Tensor) -> Tensor:
    labels = counted_labels(name, y_true, scores, scores.ndim - 1)[0]
    check_labels(name, labels, scores.shape[-1])
    return labels


class _ClassAccuracy(MeanMetricWrapper):
    """The classes are on the last axis, or on the `axis` of a compiled categorical loss."""

    _axis = -1

    def _follow(self, loss: Any) -> None:
        fn = getattr(loss, "fn", loss)
        by_class = built_in(fn) and "categorical" in getattr(fn, "__name__", "")
        self._axis = getattr(loss, "axis", -1) if by_class else -1

    def _update_sums(self, y_true: Any, y_pred: Any, sample_weight: Tensor | None) -> None:
        if self._axis != -1 and self._axis % (rank := ops.ndim(y_pred)) != rank - 1:
            y_true = ops.moveaxis(y_true, self._axis, -1) if ops.ndim(y_true) == rank else y_true
            mask, y_pred = to_tensor(y_pred).mask, ops.moveaxis(y_pred, self._axis, -1)
            y_pred.mask = mask
        self._score(y_true, y_pred, sample_weight)

    def _score(self, y_true: Any, y_pred: Any, sample_weight: TensorLike) -> None:
        super()._update_sums(y_true, y_pred, sample_weight)


class _SparseAccuracy(_ClassAccuracy):
    """Labels must be in range, except those of no weight and the compiled loss's `ignore_class`."""

    _ignore_class: int | None = None

    def _follow(self, loss: Any) -> None:
        self._ignore_class = getattr(loss, "ignore_class", None)
        super()._follow(loss)

    def _score(self, y_true: Any, y_pred: Any, sample_weight: TensorLike) -> None:
        if self._ignore_class is not None or sample_weight is not None:
            y_pred, ignored = to_tensor(y_pred), self._ignore_class
            y_true, valid = counted_labels(self.label, y_true, y_pred, y_pred.ndim - 1, ignored)
            y_pred = y_pred.detach()
            y_pred.mask = valid
        if sample_weight is not None:
            weights = to_tensor(sample_weight)
            weights = along_samples(self.label, "`sample_weight`", weights, y_true.shape)
            y_true = ops.where(weights != 0, y_true, 0)
        super()._score(y_true, y_pred, sample_weight)


@registry.register()
class Accuracy(MeanMetricWrapper):
    """How often predictions equal the targets exactly."""

    def __init__(self, name: str = "accuracy", dtype: Any = None) -> None:
        super().__init__(accuracy, name, dtype)


@registry.register()
class BinaryAccuracy(MeanMetricWrapper):
    """How often a prediction is above `threshold` just when its target is 1."""

    def __init__(
        self, name: str = "binary_accuracy", dtype: Any = None, threshold: float = 0.5
    ) -> None:
        super().__init__(binary_accuracy, name, dtype, threshold=threshold)

    def _wants_probabilities(self) -> bool:
        return bool(self._fn_kwargs["threshold"] == 0.5)


@registry.register()
class CategoricalAccuracy(_ClassAccuracy):
    """How often the highest score is that of the one-hot target."""

    def __init__(self, name: str = "categorical_accuracy", dtype: Any = None) -> None:
        super().__init__(categorical_accuracy, name, dtype)


@registry.register()
class SparseCategoricalAccuracy(_SparseAccuracy):
    """How often the highest score is that of the target's class number."""

    def __init__(self, name: str = "sparse_categorical_accuracy", dtype: Any = None) -> None:
        super().__init__(sparse_categorical_accuracy, name, dtype)


@registry.register()
class TopKCategoricalAccuracy(_ClassAccuracy):
    """How often the one-hot target has one of the `k` highest scores."""

    def __init__(
        self, k: int = 5, name: str = "top_k_categorical_accuracy", dtype: Any = None
    ) -> None:
        super().__init__(top_k_categorical_accuracy, name, dtype, k=k)


@registry.register()
class SparseTopKCategoricalAccuracy(_SparseAccuracy):
    """How often the target's class number has one of the `k` highest scores."""

    def __init__(
        self,
        k: int = 5,
        name: str = "sparse_top_k_categorical_accuracy",
        dtype: Any = None,
        from_sorted_ids: bool = False,
    ) -> None:
        super().__init__(
            sparse_top_k_categorical_accuracy, name, dtype, k=k, from_sorted_ids=from_sorted_ids
        )
