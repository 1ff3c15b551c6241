"""Metrics that sweep the threshold from 0 to 1. `confusion` describes their targets."""

from typing import Any

import numpy as np

from dnn import ops
from dnn.core import allowance, arguments
from dnn.core.dtypes import EPSILON
from dnn.graph import Tensor
from dnn.graph.tensor import wrap
from dnn.losses.options import fraction, listed, not_negative, optional_integer
from dnn.metrics.batch import Batch, ratio, weighed
from dnn.metrics.confusion import Confusion
from dnn.metrics.metric import registry
from dnn.ops.conversion import to_tensor
from dnn.ops.nn.crossentropy import doubt_probabilities, find_logits


def _evenly_spaced(count: int) -> list[float]:
    allowance.claim((count,), "float64")
    return [number / (count - 1) for number in range(count)]


class _OperatingPoint(Confusion):
    """The best that one rate gets at any threshold where another reaches `value`; else 0."""

    def __init__(
        self, value: float, num_thresholds: int, class_id: int | None, name: str | None, dtype: Any
    ) -> None:
        self.value = value
        self.num_thresholds = count = arguments.integer(self, "num_thresholds", num_thresholds, 1)
        self.class_id = optional_integer(self, "class_id", class_id, 0)
        super().__init__(_evenly_spaced(count) if count > 1 else [0.5], name, dtype)
        self._build()

    def _wants_probabilities(self) -> bool:
        return True

    def _best(self, wanted: Any, required: Any) -> Any:
        # The slack keeps a rate of just `value` from failing by the rounding of weighted sums.
        return ops.max(wanted * (required >= self.value - 1e-9))


@registry.register()
class SensitivityAtSpecificity(_OperatingPoint):
    """The highest tp / (tp + fn) at which tn / (tn + fp) is at least `specificity`."""

    def __init__(
        self,
        specificity: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.specificity = fraction(self, "specificity", specificity)
        super().__init__(self.specificity, num_thresholds, class_id, name, dtype)

    def _measure(self) -> Any:
        return self._best(self._recall(), self._specificity())


@registry.register()
class SpecificityAtSensitivity(_OperatingPoint):
    """The highest tn / (tn + fp) at which tp / (tp + fn) is at least `sensitivity`."""

    def __init__(
        self,
        sensitivity: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.sensitivity = fraction(self, "sensitivity", sensitivity)
        super().__init__(self.sensitivity, num_thresholds, class_id, name, dtype)

    def _measure(self) -> Any:
        return self._best(self._specificity(), self._recall())


@registry.register()
class PrecisionAtRecall(_OperatingPoint):
    """The highest tp / (tp + fp) at which tp / (tp + fn) is at least `recall`."""

    def __init__(
        self,
        recall: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.recall = fraction(self, "recall", recall)
        super().__init__(self.recall, num_thresholds, class_id, name, dtype)

    def _measure(self) -> Any:
        return self._best(self._precision(), self._recall())


@registry.register()
class RecallAtPrecision(_OperatingPoint):
    """The highest tp / (tp + fn) at which tp / (tp + fp) is at least `precision`."""

    def __init__(
        self,
        precision: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.precision = fraction(self, "precision", precision)
        super().__init__(self.precision, num_thresholds, class_id, name, dtype)

    def _measure(self) -> Any:
        return self._best(self._recall(), self._precision())


@registry.register()
class AUC(Confusion):
    """The area under a curve, estimated from the counts at some thresholds.

    Args:
        curve: "ROC" is recall against the rate of false positives, "PR" is precision against
            recall, and "PRGAIN" is the gain of each over always answering yes.
        summation_method: "interpolation", or the lower or upper bound: "minoring" or "majoring".
        thresholds: Used in place of `num_thresholds` evenly spaced ones.
        multi_label: Average the areas of the outputs, rather than count all outputs together.
        label_weights: The weight of each output, in that average or in those counts.
    """

    _remedy = "End the model with sigmoid or softmax, or give the metric from_logits=True."

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        summation_method: str = "interpolation",
        name: str | None = None,
        dtype: Any = None,
        thresholds: Any = None,
        multi_label: bool = False,
        num_labels: int | None = None,
        label_weights: Any = None,
        from_logits: bool = False,
    ) -> None:
        if thresholds is None:
            inner = _evenly_spaced(arguments.integer(self, "num_thresholds", num_thresholds, 2))[
                1:-1
            ]
        else:
            inner = sorted(listed(fraction, self, "thresholds", thresholds))
        super().__init__([-EPSILON, *inner, 1 + EPSILON], name, dtype)
        self.num_thresholds = len(self.thresholds)
        self.curve = arguments.choice(self, "curve", curve, ("roc", "pr", "prgain")).upper()
        methods = ("interpolation", "minoring", "majoring")
        self.summation_method = arguments.choice(
            self, "summation_method", summation_method, methods
        )
        self.multi_label = arguments.flag(self, "multi_label", multi_label)
        self.num_labels = optional_integer(self, "num_labels", num_labels, 1)
        self.label_weights = None
        if label_weights is not None:
            self.label_weights = np.array(
                listed(not_negative, self, "label_weights", label_weights)
            )
        self._from_logits = arguments.flag(self, "from_logits", from_logits)
        if not self.multi_label:
            if num_labels is not None:
                raise arguments.invalid(self, "num_labels", "None without multi_label", num_labels)
            self._build()
        elif self.num_labels:
            self._build(self.num_labels)

    def _wants_probabilities(self) -> bool:
        return not self._from_logits

    def _update_sums(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None) -> None:
        batch = weighed(self.label, y_true, y_pred, sample_weight, labels=True).columns()
        targets, scores, weights = batch
        outputs = scores.shape[1]
        if self._from_logits:
            find_logits(self.label, y_pred, True, "sigmoid", None)
            scores = ops.sigmoid(scores)
        doubt_probabilities(self.label, scores, self._remedy)
        if self.label_weights is not None:
            if len(self.label_weights) != outputs:
                expected = f"a weight for each of the {outputs} outputs"
                raise arguments.invalid(self, "label_weights", expected, self.label_weights)
            if not self.multi_label:
                weights = batch.weigh(ops.broadcast_to(self.label_weights, scores.shape))
        if self.multi_label:
            if not self._cells:
                self._build(outputs)
            self._check_width(self.true_positives, scores)
        batch = Batch(targets, ops.clip(scores, 0, 1), weights)
        self._count(batch, outputs if self.multi_label else 1)

    def _read_sums(self) -> Any:
        return super()._read_sums() if self._cells else self._report(wrap(np.zeros(())))

    def interpolate_pr_auc(self) -> Any:
        """Return the area under the precision-recall curve, whatever `curve` is."""
        return self._report(self._total(self._precision_recall_strips()))

    def _measure(self) -> Any:
        if (self.curve, self.summation_method) == ("PR", "interpolation"):
            return self._total(self._precision_recall_strips())
        x, y = self._points()
        if self.summation_method == "interpolation":
            heights = (y[:-1] + y[1:]) / 2
        else:
            bound = ops.minimum if self.summation_method == "minoring" else ops.maximum
            heights = bound(y[:-1], y[1:])
        return self._total((x[:-1] - x[1:]) * heights)

    def _points(self) -> tuple[Any, Any]:
        if self.curve == "PR":
            return self._recall(), self._precision()
        tp, fp, tn, fn = self._cells
        if self.curve == "ROC":
            return ratio(fp, fp + tn), self._recall()
        odds = ratio(tp + fn, tn + fp)
        recall_gain = ops.maximum(1 - odds * ratio(fn, tp), 0) * ops.not_equal(tp, 0)
        return recall_gain, 1 - odds * ratio(fp, tp)

    def _precision_recall_strips(self) -> Any:
        """Integrate precision exactly, with tp linear in tp + fp between two thresholds.

        Precision itself is not linear there (Davis and Goadrich, 2006).
        """
        tp, fp, _, fn = self._cells
        positives = tp + fp
        gained = tp[:-1] - tp[1:]
        slope = ratio(gained, positives[:-1] - positives[1:])
        intercept = tp[1:] - slope * positives[1:]
        growth = ratio(positives[:-1], positives[1:])
        areas = slope * (gained + intercept * ops.log(ops.where(growth > 0, growth, 1)))
        return ratio(areas, tp[1:] + fn[1:])

    def _total(self, strips: Any) -> Any:
        areas = ops.sum(strips, 0)
        if not self.multi_label:
            return areas
        if self.label_weights is None:
            return ops.mean(areas)
        weights = to_tensor(self.label_weights)
        return ratio(ops.sum(areas * weights), ops.sum(weights))
