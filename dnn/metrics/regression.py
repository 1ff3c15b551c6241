"""Metrics for real-valued targets that are not the mean of a loss."""

from typing import Any

import numpy as np

from dnn import losses, ops
from dnn.core import arguments
from dnn.core.dtypes import EPSILON
from dnn.core.errors import DNNShapeError
from dnn.graph import Param, Tensor, TensorLike, checks
from dnn.losses.alignment import align_exactly
from dnn.metrics.batch import ratio, weighed
from dnn.metrics.means import MeanMetricWrapper
from dnn.metrics.metric import BuiltInMetric, registry
from dnn.ops.axes import one_axis


def pearson_correlation(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Any:
    """Return cov(y, p) / sqrt(var(y) var(p)) along `axis`; NaN if either is constant."""
    covariance, of_true, of_pred, _ = _moments("pearson_correlation", y_true, y_pred, axis)
    spread = ops.sqrt(of_true) * ops.sqrt(of_pred)
    return covariance / ops.where(spread == 0, np.nan, spread)


def concordance_correlation(y_true: TensorLike, y_pred: TensorLike, axis: int = -1) -> Any:
    """Return 2 cov(y, p) / (var(y) + var(p) + (mean(y) - mean(p)) ** 2) along `axis`."""
    covariance, of_true, of_pred, bias = _moments("concordance_correlation", y_true, y_pred, axis)
    return 2 * covariance / (of_true + of_pred + ops.square(bias) + EPSILON)


def _moments(name: str, y_true: TensorLike, y_pred: TensorLike, axis: int) -> list[Any]:
    """Return the covariance, both variances, and the difference of the means."""
    y_true, y_pred = align_exactly(name, y_true, y_pred)
    if y_pred.shape[one_axis(name, axis, y_pred.ndim)] == 1:
        raise DNNShapeError(
            f"{name} needs several values along axis {axis}, but got predictions of shape "
            f"{y_pred.shape}. To correlate the samples of each batch, use axis=0."
        )
    y, p = (x - ops.mean(x, axis, keepdims=True) for x in (y_true, y_pred))
    return [ops.mean(x, axis) for x in (y * p, y * y, p * p, y_true - y_pred)]


def _cosine(y_true: TensorLike, y_pred: TensorLike, axis: int) -> Any:
    return -losses.cosine_similarity(y_true, y_pred, axis)


def _squared_errors(y_true: TensorLike, y_pred: TensorLike) -> Any:
    y_true, y_pred = align_exactly("root_mean_squared_error", y_true, y_pred)
    return ops.square(y_pred - y_true)


@registry.register()
class PearsonCorrelation(MeanMetricWrapper):
    """The mean of `pearson_correlation`."""

    def __init__(
        self, name: str = "pearson_correlation", dtype: Any = None, axis: int = -1
    ) -> None:
        super().__init__(pearson_correlation, name, dtype, axis=axis)


@registry.register()
class ConcordanceCorrelation(MeanMetricWrapper):
    """The mean of `concordance_correlation`."""

    def __init__(
        self, name: str = "concordance_correlation", dtype: Any = None, axis: int = -1
    ) -> None:
        super().__init__(concordance_correlation, name, dtype, axis=axis)


@registry.register()
class CosineSimilarity(MeanMetricWrapper):
    """The mean cosine of the angle along `axis`. The loss of this name has the opposite sign."""

    def __init__(self, name: str = "cosine_similarity", dtype: Any = None, axis: int = -1) -> None:
        super().__init__(_cosine, name, dtype, axis=axis)


@registry.register()
class RootMeanSquaredError(MeanMetricWrapper):
    """The square root of the mean squared error over all batches."""

    higher_is_better = False

    def __init__(self, name: str = "root_mean_squared_error", dtype: Any = None) -> None:
        super().__init__(_squared_errors, name, dtype)

    def _read_sums(self) -> Any:
        return ops.sqrt(super()._read_sums())


@registry.register()
class R2Score(BuiltInMetric):
    """1 - sum((y - p) ** 2) / sum((y - mean(y)) ** 2), for each output.

    An output whose targets are constant scores 1 if it is exact, and otherwise 0.

    Args:
        class_aggregation: How to join the outputs' scores; None reports each.
        num_regressors: Gives the adjusted score, 1 - (1 - R2) (n - 1) / (n - num_regressors - 1).
    """

    higher_is_better = True

    def __init__(
        self,
        class_aggregation: str | None = "uniform_average",
        num_regressors: int = 0,
        name: str = "r2_score",
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, name)
        ways = (None, "uniform_average", "variance_weighted_average")
        self.class_aggregation = arguments.choice(
            self, "class_aggregation", class_aggregation, ways
        )
        self.num_regressors = arguments.integer(self, "num_regressors", num_regressors, 0)
        (self.num_samples,) = self._add_sums((), "num_samples")
        self._sums: list[Param] = []

    def _update_sums(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None) -> None:
        batch = weighed(self.label, y_true, y_pred, sample_weight).columns()
        y, p, weights = batch
        if not self._sums:
            self._sums = self._add_sums(y.shape[1:], "squared_sum", "sum", "residual", "count")
            self.squared_sum, self.sum, self.total_mse, self.count = self._sums
        self._check_width(self.count, p)
        for sums, terms in zip(self._sums[:3], (y * y, y, ops.square(y - p)), strict=True):
            sums.assign_add(ops.sum(batch.weigh(terms), 0))
        self.count.assign_add(len(y) if weights is None else ops.sum(weights, 0))
        self.num_samples.assign_add(
            len(y) if weights is None else ops.sum(ops.any(weights != 0, 1))
        )

    def _read_sums(self) -> Any:
        if not self._sums:
            return self._report(self.num_samples * 0)
        sums: list[Any] = self._sums
        squares, total, residual, count = sums
        spread = squares - total * ratio(total, count)
        spread = spread * (spread > 1e-14 * squares)  # Less is only the rounding of the sums.
        scores = ops.where(spread == 0, residual == 0, 1 - ratio(residual, spread)) * (count != 0)
        if self.class_aggregation == "uniform_average":
            scores = ops.mean(scores)
        elif self.class_aggregation:
            weights = spread + (ops.sum(spread) == 0)
            scores = ops.sum(scores * weights) / ops.sum(weights)
        return self._report(self._adjusted(scores) if self.num_regressors else scores)

    def _adjusted(self, scores: Tensor) -> Any:
        samples = self.num_samples
        freedom = samples - self.num_regressors - 1
        checks.advise(
            (freedom <= 0) & (samples > 0),
            f"{self.label} is not adjusted until it has seen {self.num_regressors + 2} samples.",
        )
        adjusted = 1 - (1 - scores) * ratio(samples - 1, freedom)
        return ops.where(freedom > 0, adjusted, scores)
