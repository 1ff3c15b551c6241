"""Metrics made of the counts of true and false positives and negatives.

A prediction is positive if it is above the threshold. Targets are 0 and 1, and one between them
counts in part for both. With several outputs they may instead be class numbers, which count as
one-hot targets do: all classes together, unless `class_id` picks one.
"""

import functools
from typing import Any

import numpy as np

from dnn import ops
from dnn.core import arguments
from dnn.graph import Param, Tensor
from dnn.graph.tensor import wrap
from dnn.ir.types import FLOAT32, ArrayType
from dnn.losses.options import fraction, listed, optional_integer
from dnn.metrics.batch import Batch, ratio, weighed
from dnn.metrics.metric import BuiltInMetric, registry
from dnn.ops.conversion import widened
from dnn.ops.nn.crossentropy import doubt_probabilities
from dnn.ops.numpy.indexing import read_at
from dnn.ops.primitive import Primitive
from dnn.runtime.kernels import dispatch
from dnn.xumo import Array

_CELLS = ("true_positives", "false_positives", "true_negatives", "false_negatives")


def _sum_by_place(xp: Any, size: int, places: Array, amounts: Array) -> Array:
    if xp is np and places.size:
        return np.bincount(places, amounts.ravel(), size)
    sums = xp.zeros(size)
    xp.add.at(sums, places, amounts.ravel())  # CuPy's `bincount` waits for the card.
    return sums


def _running_counts(xp: Any, ascending: Array, scores: Array, *amounts: Array) -> Array:
    """Sum each of `amounts` over the rows that score at most each threshold, and then over all."""
    steps, outputs = len(ascending) + 1, scores.shape[1]
    places = ascending.searchsorted(scores)
    if outputs > 1:
        places = places * outputs + xp.arange(outputs)
    places = places.ravel()
    bins = xp.concatenate([_sum_by_place(xp, steps * outputs, places, x) for x in amounts])
    return bins.reshape(len(amounts), steps, outputs).cumsum(1)


_RUNNING_COUNTS = Primitive(
    "running_counts",
    _running_counts,
    infer=lambda ascending, scores, *amounts: amounts[0].with_shape(
        (len(amounts), ascending.size + 1, scores.shape[1])
    ),
)


def _counting_kernel(ascending: ArrayType, scores: ArrayType, *amounts: ArrayType) -> Any:
    native = scores.dtype == FLOAT32 and [x.dtype for x in amounts] == [np.float64] * 2
    return dispatch.cpu.running_counts if native else functools.partial(_running_counts, np)


_RUNNING_COUNTS.kernel = _counting_kernel


class Confusion(BuiltInMetric):
    """Keeps some cells of the confusion matrix, at each threshold."""

    higher_is_better = True
    true_positives: Param
    false_positives: Param
    true_negatives: Param
    false_negatives: Param
    top_k: int | None = None
    class_id: int | None = None
    _kept: tuple[str, ...] = _CELLS
    _remedy = "End the model with sigmoid or softmax."

    def __init__(self, thresholds: list[float], name: str | None, dtype: Any) -> None:
        super().__init__(dtype, name)
        self.thresholds = thresholds
        self._ascending = np.sort(thresholds)
        # Where each threshold is among the ascending ones.
        self._ranks: Any = slice(-1)
        if thresholds != sorted(thresholds):
            self._ranks = np.searchsorted(self._ascending, thresholds)
        self._cells: list[Param] = []

    def _build(self, *outputs: int) -> None:
        self._cells = self._add_sums((len(self.thresholds), *outputs), *self._kept)
        for name, cell in zip(self._kept, self._cells, strict=True):
            setattr(self, name, cell)

    def _update_sums(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None) -> None:
        batch = weighed(self.label, y_true, y_pred, sample_weight, labels=True)
        if self._ascending[-1] > 0:  # A threshold of 0 is meant for logits.
            doubt_probabilities(self.label, batch.predictions, self._remedy)
        self._count(self._selected(batch), 1)

    def _wants_probabilities(self) -> bool:
        return self.thresholds == [0.5]

    def _selected(self, batch: Batch) -> Batch:
        scores, chosen = batch.predictions, self.class_id
        classes = scores.shape[-1] if scores.ndim else 1
        if self.top_k is not None:
            if self.top_k > classes:
                expected = f"at most {classes}, for predictions of shape {scores.shape}"
                raise arguments.invalid(self, "top_k", expected, self.top_k)
            ranks = ops.argsort(ops.argsort(-scores, -1), -1)
            batch = batch._replace(predictions=ops.where(ranks < self.top_k, scores, -np.inf))
        if chosen is None:
            return batch
        if scores.ndim < 2 or chosen >= classes:
            expected = f"a column of the predictions, whose shape is {scores.shape}"
            raise arguments.invalid(self, "class_id", expected, chosen)
        return batch.each(lambda part: part[..., chosen])

    def _count(self, batch: Batch, outputs: int) -> None:
        """Add the batch to the cells, whole or for each of its last axis's `outputs`."""
        batch = batch.each(lambda part: part.reshape((-1, outputs)))
        # Compared in the predictions' type, in which 0.3 is not above a threshold of 0.3.
        scores = widened(batch.predictions)
        targets = ops.where(ops.isnan(scores), np.nan, batch.targets)
        ascending = wrap(self._ascending.astype(scores.dtype))
        running = _RUNNING_COUNTS(ascending, scores, batch.weigh(targets), batch.weigh(1 - targets))
        for name, cell in zip(self._kept, self._cells, strict=True):
            row = int(name in ("false_positives", "true_negatives"))
            counts = read_at(running, (row, self._ranks))
            if name.endswith("positives"):
                counts = read_at(running, (row, -1)) - counts
            cell.assign_add(counts.reshape(cell.shape))

    def _read_sums(self) -> Any:
        return self._report(self._measure())

    def _measure(self) -> Any:
        raise NotImplementedError

    def _precision(self) -> Any:
        return _share(self.true_positives, self.false_positives)

    def _recall(self) -> Any:
        return _share(self.true_positives, self.false_negatives)

    def _specificity(self) -> Any:
        return _share(self.true_negatives, self.false_positives)


def _share(part: Param, rest: Param) -> Any:
    return ratio(part, part + rest)


class _AtThresholds(Confusion):
    """A metric with a value for each threshold, or a number if there is just one."""

    _remedy = "End the model with sigmoid or softmax, or give the metric thresholds=0."

    def __init__(self, thresholds: Any, name: str | None, dtype: Any) -> None:
        self.init_thresholds = thresholds
        if thresholds is None:
            super().__init__([0.5 if self.top_k is None else -1e10], name, dtype)
        else:
            super().__init__(listed(fraction, self, "thresholds", thresholds), name, dtype)
        self._build()

    def _report(self, value: Tensor) -> Tensor:
        return super()._report(value[0] if len(value) == 1 else value)


class _Count(_AtThresholds):
    def __init__(self, thresholds: Any = None, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(thresholds, name, dtype or "float64")  # Exact past 16 million.
        (self.accumulator,) = self._cells

    def _measure(self) -> Any:
        return self.accumulator


@registry.register()
class TruePositives(_Count):
    """The weighted count of positive predictions whose target is 1."""

    higher_is_better = True
    _kept = ("true_positives",)


@registry.register()
class FalsePositives(_Count):
    """The weighted count of positive predictions whose target is 0."""

    higher_is_better = False
    _kept = ("false_positives",)


@registry.register()
class TrueNegatives(_Count):
    """The weighted count of negative predictions whose target is 0."""

    higher_is_better = True
    _kept = ("true_negatives",)


@registry.register()
class FalseNegatives(_Count):
    """The weighted count of negative predictions whose target is 1."""

    higher_is_better = False
    _kept = ("false_negatives",)


class _Rate(_AtThresholds):
    def __init__(
        self,
        thresholds: Any = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.top_k = optional_integer(self, "top_k", top_k, 1)
        self.class_id = optional_integer(self, "class_id", class_id, 0)
        super().__init__(thresholds, name, dtype)


@registry.register()
class Precision(_Rate):
    """tp / (tp + fp). With `top_k`, only the highest scores of each sample can be positive."""

    _kept = ("true_positives", "false_positives")

    def _measure(self) -> Any:
        return self._precision()


@registry.register()
class Recall(_Rate):
    """tp / (tp + fn). With `top_k`, only the highest scores of each sample can be positive."""

    _kept = ("true_positives", "false_negatives")

    def _measure(self) -> Any:
        return self._recall()
