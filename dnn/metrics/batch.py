"""A batch that is lined up, for metrics that keep sums rather than one mean."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dnn import ops
from dnn.core.errors import DNNShapeError
from dnn.graph import Tensor, checks
from dnn.graph.tensor import wrap
from dnn.losses.alignment import along_samples, as_predictions
from dnn.losses.targets import bad_target
from dnn.ops.nn.crossentropy import check_labels


class Batch(NamedTuple):
    """Tensors of one shape, without gradients. Wherever the weight is 0, the others are 0 too.

    Attributes:
        weights: None if there are no weights and no mask.
    """

    targets: Any
    predictions: Any
    weights: Any

    def each(self, change: Callable[[Any], Any]) -> "Batch":
        """Return the batch with all its tensors changed alike."""
        return Batch(*(None if part is None else change(part) for part in self))

    def weigh(self, terms: Any) -> Any:
        return terms if self.weights is None else terms * self.weights

    def columns(self) -> "Batch":
        """Return the batch as matrices with a column for each output; a flat one has one output."""
        width = self.predictions.shape[-1] if self.predictions.ndim > 1 else 1
        return self.each(lambda part: part.reshape((-1, width)))


def weighed(
    owner: str,
    y_true: Tensor,
    y_pred: Tensor,
    sample_weight: Tensor | None,
    labels: bool = False,
) -> Batch:
    """Line up a batch, with targets and weights in float64.

    With `labels`, the targets are from 0 to 1, or are class numbers, which become one-hot.
    """
    y_pred = as_predictions(y_pred)
    y, p = y_true.detach().astype("float64"), y_pred.detach()
    y, p = (y[..., None] if y.ndim < p.ndim else y), (p[..., None] if p.ndim < y.ndim else p)
    sparse = labels and p.ndim > 1 and y.shape == (*p.shape[:-1], 1) != p.shape
    if y.shape != p.shape and not sparse:
        raise DNNShapeError(
            f"{owner} expects targets of the predictions' shape {y_pred.shape}"
            f"{', or their class numbers' * labels}, but got {y_true.shape}."
        )
    weights = _weights(owner, p.shape, y_pred._keras_mask, sample_weight)
    if weights is not None:
        counted = weights != 0
        y, p = ops.where(counted, y, 0), ops.where(counted, p, 0)
    if sparse:
        check_labels(owner, y, p.shape[-1])
        y = (y == wrap(np.arange(p.shape[-1], dtype="float64"))).astype("float64")
    elif labels:
        checks.reject(~((y >= 0) & (y <= 1)), y, functools.partial(bad_target, owner))
    return Batch(y, p, weights)


def _weights(
    owner: str, shape: tuple[int, ...], mask: Tensor | None, sample_weight: Tensor | None
) -> Any:
    weights = None
    for name, part in (("mask", mask), ("`sample_weight`", sample_weight)):
        if part is not None:
            factor = along_samples(owner, name, part.detach().astype("float64"), shape)
            weights = factor if weights is None else weights * factor
    return weights


def ratio(part: Any, whole: Any) -> Any:
    """Return part / whole, and 0 where the whole is 0."""
    empty = whole == 0
    return part * ~empty / (whole + empty)
