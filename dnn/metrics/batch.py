"""A batch as raw arrays, for metrics that keep sums rather than one mean."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from dnn.core import checks
from dnn.core.errors import DNNShapeError
from dnn.graph import TensorLike
from dnn.losses.alignment import along_samples, as_predictions
from dnn.losses.targets import bad_target
from dnn.ops.conversion import to_tensor
from dnn.ops.nn.crossentropy import check_labels
from dnn.xumo import Array, Device


class Batch(NamedTuple):
    """Arrays on the device of the predictions. Wherever the weight is 0, the others are 0 too.

    Attributes:
        weights: Of the predictions' shape, or just 1.0 if there are no weights and no mask.
    """

    targets: Array
    predictions: Array
    weights: Any

    @property
    def device(self) -> Device:
        return Device.of(self.predictions)

    def each(self, change: Callable[[Array], Array]) -> "Batch":
        """Return the batch with all its arrays changed alike. Call it with `device` current."""
        return Batch(*(part if isinstance(part, float) else change(part) for part in self))

    def columns(self) -> "Batch":
        """Return the batch as matrices with a column for each output; a flat one has one output."""
        width = self.predictions.shape[-1] if self.predictions.ndim > 1 else 1
        return self.each(lambda part: part.reshape(-1, width))


def weighed(
    owner: str,
    y_true: TensorLike,
    y_pred: TensorLike,
    sample_weight: TensorLike,
    labels: bool = False,
) -> Batch:
    """Line up a batch, with targets and weights in float64.

    With `labels`, the targets are from 0 to 1, or are class numbers, which become one-hot.
    """
    y_true, y_pred = to_tensor(y_true), as_predictions(y_pred)
    with Device.of(y_pred.data) as device:
        y, p = device.put(y_true.data).astype("float64"), y_pred.data
        y, p = (y[..., None] if y.ndim < p.ndim else y), (p[..., None] if p.ndim < y.ndim else p)
        sparse = labels and p.ndim > 1 and y.shape == (*p.shape[:-1], 1) != p.shape
        if y.shape != p.shape and not sparse:
            raise DNNShapeError(
                f"{owner} expects targets of the predictions' shape {y_pred.shape}"
                f"{', or their class numbers' * labels}, but got {y_true.shape}."
            )
        weights = _weights(owner, p.shape, y_pred.mask, sample_weight, device)
        if weights is not None:
            y, p = device.xm.where(weights != 0, y, 0), device.xm.where(weights != 0, p, 0)
        if sparse:
            check_labels(owner, y, p.shape[-1])
            y = (y == device.xm.arange(p.shape[-1])).astype("float64")
        elif labels:
            checks.reject(~((y >= 0) & (y <= 1)), y, functools.partial(bad_target, owner))
    return Batch(y, p, 1.0 if weights is None else weights)


def _weights(
    owner: str, shape: tuple[int, ...], mask: Any, sample_weight: TensorLike, device: Device
) -> Array:
    weights = None
    for name, part in (("mask", mask), ("`sample_weight`", sample_weight)):
        if part is not None:
            array = device.put(along_samples(owner, name, to_tensor(part, "float64"), shape).data)
            weights = array if weights is None else weights * array
    return weights


def ratio(part: Array, whole: Array) -> Array:
    """Return part / whole, and 0 where the whole is 0."""
    empty = whole == 0
    return part * ~empty / (whole + empty)
