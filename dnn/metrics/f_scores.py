"""The harmonic means of precision and recall."""

from typing import Any

import numpy as np

from dnn.core import arguments
from dnn.graph import Param, TensorLike
from dnn.losses.options import fraction
from dnn.metrics.batch import ratio, weighed
from dnn.metrics.metric import Metric, registry
from dnn.ops.nn.crossentropy import doubt_probabilities
from dnn.xumo import Array, Device


@registry.register("fbeta_score")
class FBetaScore(Metric):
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

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike = None
    ) -> None:
        batch = weighed(self.label, y_true, y_pred, sample_weight, labels=True)
        with batch.device:
            targets, scores, weights = batch.columns()
            if not self._cells:
                names = "true_positives", "false_positives", "false_negatives"
                self._cells = self._add_sums(scores.shape[1:], *names)
                self.true_positives, self.false_positives, self.false_negatives = self._cells
            self._check_width(self.true_positives, scores)
            chosen = self._positives(scores)
            counts = targets * chosen, (1 - targets) * chosen, targets * ~chosen
            for cell, terms in zip(self._cells, counts, strict=True):
                cell.assign_add((terms * weights).sum(0))

    def _positives(self, scores: Array) -> Array:
        if self.threshold is None and scores.shape[1] > 1:
            # Scores of nothing but zeros choose no class, rather than all.
            return (scores == scores.max(1, keepdims=True)) & (scores != 0).any(1, keepdims=True)
        threshold = 0.5 if self.threshold is None else self.threshold
        if threshold:
            remedy = "End the model with sigmoid, or give the metric threshold=0."
            doubt_probabilities(self.label, scores, remedy)
        return scores > threshold

    def result(self) -> Any:
        if not self._cells:
            return self._report(np.zeros(()))
        with Device.of(self.true_positives.data):
            tp, fp, fn = (c.data.sum() if self.average == "micro" else c.data for c in self._cells)
            hits = (1 + self.beta**2) * tp
            scores = ratio(hits, hits + self.beta**2 * fn + fp)
            if self.average == "weighted":
                return self._report(ratio((scores * (tp + fn)).sum(), (tp + fn).sum()))
            return self._report(scores.mean() if self.average else scores)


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
