"""Metrics made of the counts of true and false positives and negatives.

A prediction is positive if it is above the threshold. Targets are 0 and 1, and one between them
counts in part for both. With several outputs they may instead be class numbers, which count as
one-hot targets do: all classes together, unless `class_id` picks one.
"""

from typing import Any

import numpy as np

from dnn.core import arguments
from dnn.graph import Param, Tensor, TensorLike
from dnn.losses.options import fraction, listed, optional_integer
from dnn.metrics.batch import Batch, ratio, weighed
from dnn.metrics.metric import Metric, registry
from dnn.ops.nn.crossentropy import doubt_probabilities
from dnn.xumo import Array, Device, get_array_module

_CELLS = ("true_positives", "false_positives", "true_negatives", "false_negatives")


def add_at(size: int, places: Array, amounts: Array) -> Array:
    """Return `size` sums of the `amounts`, each of which goes to its place."""
    xp = get_array_module(places)
    if xp is np:
        return np.bincount(places.ravel(), amounts.ravel(), size)
    sums = xp.zeros(size)
    xp.add.at(sums, places.ravel(), amounts.ravel())  # CuPy's `bincount` waits for the card.
    return sums


class Confusion(Metric):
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
        self._ranks = np.searchsorted(self._ascending, thresholds)
        self._cells: list[Param] = []

    def _build(self, *outputs: int) -> None:
        self._cells = self._add_sums((len(self.thresholds), *outputs), *self._kept)
        vars(self).update(zip(self._kept, self._cells, strict=True))

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> None:
        batch = weighed(self.label, y_true, y_pred, sample_weight, labels=True)
        with batch.device:
            if self._ascending[-1] > 0:  # A threshold of 0 is meant for logits.
                doubt_probabilities(self.label, batch.predictions, self._remedy)
            self._count(self._selected(batch), 1)

    def _selected(self, batch: Batch) -> Batch:
        scores, chosen = batch.predictions, self.class_id
        classes = scores.shape[-1] if scores.ndim else 1
        if self.top_k is not None:
            if self.top_k > classes:
                expected = f"at most {classes}, for predictions of shape {scores.shape}"
                raise arguments.invalid(self, "top_k", expected, self.top_k)
            xp = get_array_module(scores)
            ranks = xp.argsort(xp.argsort(-scores, -1, kind="stable"), -1)
            batch = batch._replace(predictions=xp.where(ranks < self.top_k, scores, -np.inf))
        if chosen is None:
            return batch
        if scores.ndim < 2 or chosen >= classes:
            expected = f"a column of the predictions, whose shape is {scores.shape}"
            raise arguments.invalid(self, "class_id", expected, chosen)
        return batch.each(lambda part: part[..., chosen])

    def _count(self, batch: Batch, outputs: int) -> None:
        """Add the batch to the cells, whole or for each of its last axis's `outputs`."""
        (targets, scores, weights), device = batch, batch.device
        xp, steps = device.xm, len(self.thresholds) + 1
        # Compared in the predictions' type, in which 0.3 is not above a threshold of 0.3.
        scores = scores.astype(np.promote_types(scores.dtype, "float32"), copy=False)
        scores = scores.reshape(-1, outputs)
        passed = xp.searchsorted(device.put(self._ascending.astype(scores.dtype)), scores)
        places = passed * outputs + xp.arange(outputs)
        weights = xp.where(xp.isnan(batch.predictions), np.nan, 1.0) * weights
        shares = targets * weights, (1 - targets) * weights
        bins = xp.stack([add_at(steps * outputs, places, share) for share in shares])
        running = bins.reshape(2, steps, outputs).cumsum(1)
        below = running.take(device.put(self._ranks), 1)
        above = running[:, -1:] - below
        counts = dict(zip(_CELLS, (above[0], above[1], below[1], below[0]), strict=True))
        for name, cell in zip(self._kept, self._cells, strict=True):
            cell.assign_add(counts[name].reshape(cell.shape))

    def result(self) -> Any:
        with Device.of(self._cells[0].data):
            return self._report(self._measure())

    def _measure(self) -> Array:
        raise NotImplementedError

    def _precision(self) -> Array:
        return _share(self.true_positives, self.false_positives)

    def _recall(self) -> Array:
        return _share(self.true_positives, self.false_negatives)

    def _specificity(self) -> Array:
        return _share(self.true_negatives, self.false_positives)


def _share(part: Param, rest: Param) -> Array:
    return ratio(part.data, part.data + rest.data)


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

    def _report(self, value: Array) -> Tensor:
        return super()._report(value[0] if len(value) == 1 else value)


class _Count(_AtThresholds):
    def __init__(self, thresholds: Any = None, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(thresholds, name, dtype or "float64")  # Exact past 16 million.
        (self.accumulator,) = self._cells

    def _measure(self) -> Array:
        return self.accumulator.data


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

    def _measure(self) -> Array:
        return self._precision()


@registry.register()
class Recall(_Rate):
    """tp / (tp + fn). With `top_k`, only the highest scores of each sample can be positive."""

    _kept = ("true_positives", "false_negatives")

    def _measure(self) -> Array:
        return self._recall()
