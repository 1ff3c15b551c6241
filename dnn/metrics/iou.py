"""Intersection over union, the usual score of a segmentation."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn import ops
from dnn.core import arguments, checks
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph import Tensor, TensorLike
from dnn.losses.options import listed, optional_integer
from dnn.metrics.batch import Batch, ratio, weighed
from dnn.metrics.confusion import add_at
from dnn.metrics.metric import Metric, registry
from dnn.ops.axes import one_axis
from dnn.ops.conversion import to_tensor
from dnn.ops.nn.crossentropy import check_labels, class_labels, doubt_probabilities
from dnn.xumo import Device


@registry.register()
class IoU(Metric):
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

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> None:
        y_true, y_pred = to_tensor(y_true), to_tensor(y_pred)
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
        (rows, columns, weights), classes = batch, self.num_classes
        with batch.device as device:
            xp = device.xm
            if self.ignore_class is not None:
                counted = rows != self.ignore_class
                rows, columns = xp.where(counted, rows, 0), xp.where(counted, columns, 0)
                weights = weights * counted
            check_labels(self.label, rows, classes)
            strange = columns != columns.round().clip(0, classes - 1)
            checks.reject(strange, columns, functools.partial(_bad_prediction, self.label, classes))
            # On a GPU those checks come later, and until then the places must exist.
            places = xp.nan_to_num(rows * classes + columns).clip(0, classes**2 - 1).astype("int64")
            counts = add_at(classes**2, places, weights * xp.ones_like(rows))
            self.total_cm.assign_add(counts.reshape(classes, classes))

    def result(self) -> Any:
        matrix = self.total_cm.data
        with Device.of(matrix) as device:
            wanted = device.put(np.array(self.target_class_ids))
            shared = matrix.diagonal().take(wanted)
            union = (matrix.sum(0) + matrix.sum(1)).take(wanted) - shared
            return self._report(ratio(ratio(shared, union).sum(), (union > 0).sum()))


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

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> None:
        batch = weighed(self.label, y_true, y_pred, sample_weight)
        with batch.device:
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
