"""Intersection over union, the usual score of a segmentation."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn import ops
from dnn.core import arguments
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph import Tensor, checks
from dnn.graph.tensor import wrap
from dnn.losses.options import listed, optional_integer
from dnn.metrics.batch import Batch, ratio, weighed
from dnn.metrics.metric import BuiltInMetric, registry
from dnn.ops.axes import one_axis
from dnn.ops.conversion import to_tensor, widened
from dnn.ops.nn.crossentropy import check_labels, class_labels, doubt_probabilities
from dnn.ops.numpy.indexing import add_at


@registry.register()
class IoU(BuiltInMetric):
    """The mean of tp / (tp + fp + fn) over those of `target_class_ids` that occur.

    Args:
        ignore_class: Positions with this target do not count.
        sparse_y_true: Whether the targets are class numbers, rather than scores along `axis`.
        sparse_y_pred: The same for the predictions.

    Attributes:
        total_cm: The confusion matrix, with a row for each true class.
    """

    higher_is_better = True

    def __init__(
        self,
        num_classes: int,
        target_class_ids: Sequence[int],
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
        axis: int = -1,
    ) -> None:
        super().__init__(dtype, name)
        self.num_classes = classes = arguments.integer(self, "num_classes", num_classes, 1)
        (self.total_cm,) = self._add_sums((classes, classes), "total_confusion_matrix")
        self.target_class_ids = listed(
            arguments.integer, self, "target_class_ids", target_class_ids
        )
        if not all(0 <= number < classes for number in self.target_class_ids):
            expected = f"class numbers from 0 to {classes - 1}"
            raise arguments.invalid(self, "target_class_ids", expected, target_class_ids)
        self.ignore_class = optional_integer(self, "ignore_class", ignore_class)
        self.sparse_y_true = arguments.flag(self, "sparse_y_true", sparse_y_true)
        self.sparse_y_pred = arguments.flag(self, "sparse_y_pred", sparse_y_pred)
        self.axis = arguments.integer(self, "axis", axis)

    def _update_sums(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None) -> None:
        if self.sparse_y_true and not self.sparse_y_pred:
            axis = one_axis(self.label, self.axis, y_pred.ndim)
            y_true = class_labels(self.label, y_true, y_pred.shape, axis)
        y_true = y_true if self.sparse_y_true else self._best_class(y_true, "targets")
        y_pred = y_pred if self.sparse_y_pred else self._best_class(y_pred, "predictions")
        try:
            batch = weighed(self.label, y_true, y_pred, sample_weight)
        except DNNShapeError as error:
            if self.sparse_y_pred and y_pred.shape[-1:] == (self.num_classes,):
                error.args = (f"{error} For a score for each class, use sparse_y_pred=False.",)
            raise
        self._count(batch)

    def _best_class(self, scores: Tensor, role: str) -> Tensor:
        if scores.shape[one_axis(self.label, self.axis, scores.ndim)] != self.num_classes:
            raise DNNShapeError(
                f"{self.label} expects {role} with {self.num_classes} classes along axis "
                f"{self.axis}, but got shape {scores.shape}."
            )
        labels: Tensor = ops.argmax(scores, self.axis)
        labels.mask = scores.mask
        return labels

    def _count(self, batch: Batch) -> None:
        rows, columns, classes = batch.targets, widened(batch.predictions), self.num_classes
        amounts = ops.broadcast_to(wrap(np.ones(())), rows.shape)
        if self.ignore_class is not None:
            counted = rows != self.ignore_class
            rows, columns = ops.where(counted, rows, 0), ops.where(counted, columns, 0)
            amounts = counted.astype("float64")
        check_labels(self.label, rows, classes)
        strange = columns != ops.clip(ops.floor(columns), 0, classes - 1)
        checks.reject(strange, columns, functools.partial(_bad_prediction, self.label, classes))
        # On a GPU those checks come later, and until then the places must exist.
        places = rows * classes + columns
        places = to_tensor(ops.where((places >= 0) & (places < classes**2), places, 0), "int64")
        counts = add_at(ops.ravel(batch.weigh(amounts)), (ops.ravel(places),), (classes**2,))
        self.total_cm.assign_add(counts.reshape((classes, classes)))

    def _read_sums(self) -> Any:
        matrix = self.total_cm
        shared = ops.ravel(matrix)[:: self.num_classes + 1]
        union = ops.sum(matrix, 0) + ops.sum(matrix, 1) - shared
        # How often each class is listed.
        wanted = wrap(np.bincount(self.target_class_ids, None, self.num_classes).astype("float64"))
        scores = ops.where(wanted > 0, ratio(shared, union) * wanted, 0)
        return self._report(ratio(ops.sum(scores), ops.sum((union > 0) * wanted)))


def _bad_prediction(owner: str, classes: int, value: float) -> DNNValueError:
    return DNNValueError(
        f"{owner} expects class numbers from 0 to {classes - 1} as predictions, but got {value:g}. "
        "For scores, use sparse_y_pred=False; for one probability, use BinaryIoU."
    )


@registry.register()
class BinaryIoU(IoU):
    """`IoU` of two classes, where a prediction of at least `threshold` means class 1."""

    def __init__(
        self,
        target_class_ids: Sequence[int] = (0, 1),
        threshold: float = 0.5,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(2, target_class_ids, name, dtype)
        self.threshold = arguments.number(self, "threshold", threshold)

    def _wants_probabilities(self) -> bool:
        return self.threshold == 0.5

    def _update_sums(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None) -> None:
        batch = weighed(self.label, y_true, y_pred, sample_weight)
        if 0 < self.threshold < 1:
            remedy = "End the model with sigmoid, or give the metric threshold=0."
            doubt_probabilities(self.label, batch.predictions, remedy)
        classes = (batch.predictions >= self.threshold).astype("float32")
        self._count(batch._replace(predictions=classes))


@registry.register()
class MeanIoU(IoU):
    """`IoU` over all classes."""

    def __init__(
        self,
        num_classes: int,
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
        axis: int = -1,
    ) -> None:
        every = range(arguments.integer(self, "num_classes", num_classes, 1))
        super().__init__(
            num_classes, every, name, dtype, ignore_class, sparse_y_true, sparse_y_pred, axis
        )


@registry.register()
class OneHotIoU(IoU):
    """`IoU` for one-hot targets."""

    def __init__(
        self,
        num_classes: int,
        target_class_ids: Sequence[int],
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_pred: bool = False,
        axis: int = -1,
    ) -> None:
        super().__init__(
            num_classes, target_class_ids, name, dtype, ignore_class, False, sparse_y_pred, axis
        )


@registry.register()
class OneHotMeanIoU(MeanIoU):
    """`MeanIoU` for one-hot targets."""

    def __init__(
        self,
        num_classes: int,
        name: str | None = None,
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_pred: bool = False,
        axis: int = -1,
    ) -> None:
        super().__init__(num_classes, name, dtype, ignore_class, False, sparse_y_pred, axis)
