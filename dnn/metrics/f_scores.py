"""The harmonic means of precision and recall."""

from typing import Any

import numpy as np

from dnn import ops
from dnn.core import arguments
from dnn.graph import Param, Tensor
from dnn.graph.tensor import wrap
from dnn.losses.options import fraction
from dnn.metrics.batch import ratio, weighed
from dnn.metrics.metric import BuiltInMetric, registry
from dnn.ops.nn.crossentropy import doubt_probabilities


@registry.register("fbeta_score")
class FBetaScore(BuiltInMetric):
    """(1 + beta ** 2) P R / (beta ** 2 P + R), for one-hot or multi-hot targets or class numbers.

    Args:
        average: None reports each class. "macro" is their mean, "weighted" weighs each by its
            number of targets, and "micro" is the score of all their counts together.
        threshold: Predictions above it are positive. With None the highest of each sample is,
            except that a lone output is cut at 0.5.
    """

    higher_is_better = True

    def __init__(
        self,
        average: str | None = None,
        beta: float = 1.0,
        threshold: float | None = None,
        name: str = "fbeta_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, name)
        self.average = arguments.choice(
            self, "average", average, (None, "micro", "macro", "weighted")
        )
        self.beta = arguments.positive(self, "beta", beta)
        self.threshold = None if threshold is None else fraction(self, "threshold", threshold)
        self._cells: list[Param] = []

    def _update_sums(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None) -> None:
        batch = weighed(self.label, y_true, y_pred, sample_weight, labels=True).columns()
        targets, scores, _ = batch
        if not self._cells:
            names = "true_positives", "false_positives", "false_negatives"
            self._cells = self._add_sums(scores.shape[1:], *names)
            self.true_positives, self.false_positives, self.false_negatives = self._cells
        self._check_width(self.true_positives, scores)
        chosen = self._positives(scores)
        counts = targets * chosen, (1 - targets) * chosen, targets * ~chosen
        for cell, terms in zip(self._cells, counts, strict=True):
            cell.assign_add(ops.sum(batch.weigh(terms), 0))

    def _wants_probabilities(self) -> bool:
        return self.threshold in (None, 0.5)

    def _positives(self, scores: Tensor) -> Any:
        if self.threshold is None and scores.shape[1] > 1:
            # Scores of nothing but zeros choose no class, rather than all.
            return (scores == ops.max(scores, 1, True)) & ops.any(ops.not_equal(scores, 0), 1, True)
        threshold = 0.5 if self.threshold is None else self.threshold
        if threshold:
            remedy = "End the model with sigmoid, or give the metric threshold=0."
            doubt_probabilities(self.label, scores, remedy)
        return scores > threshold

    def _read_sums(self) -> Any:
        if not self._cells:
            return self._report(wrap(np.zeros(())))
        tp, fp, fn = map(ops.sum, self._cells) if self.average == "micro" else self._cells
        hits = (1 + self.beta**2) * tp
        scores = ratio(hits, hits + self.beta**2 * fn + fp)
        if self.average == "weighted":
            return self._report(ratio(ops.sum(scores * (tp + fn)), ops.sum(tp + fn)))
        return self._report(ops.mean(scores) if self.average == "macro" else scores)


@registry.register()
class F1Score(FBetaScore):
    """2 P R / (P + R), with the arguments of `FBetaScore`."""

    def __init__(
        self,
        average: str | None = None,
        threshold: float | None = None,
        name: str = "f1_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(average, 1.0, threshold, name, dtype)
