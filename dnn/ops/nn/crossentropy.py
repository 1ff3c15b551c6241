"""The three cross-entropies. The output of softmax or sigmoid is scored through its logits."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn.core.dtypes import EPSILON
from dnn.core.errors import DNNIndexError, DNNShapeError, DNNValueError, warn
from dnn.graph import checks
from dnn.graph.shortcut import shortcut
from dnn.graph.tensor import Tensor, TensorLike, traces
from dnn.ops.axes import one_axis
from dnn.ops.conversion import to_float, to_tensor, widened
from dnn.ops.nn.activations import log_softmax, softplus
from dnn.ops.numpy import reductions
from dnn.ops.numpy.arithmetic import clip, log
from dnn.ops.numpy.indexing import take_along_axis
from dnn.ops.numpy.rounding import floor
from dnn.ops.numpy.shapes import moveaxis, squeeze
from dnn.ops.primitive import Fused, operation
from dnn.runtime import kernels
from dnn.runtime.kernels.dispatch import cpu


def _from_logits(name: str, definition: Callable[..., Any], *, by_row: bool) -> Fused:
    """Return the op of a kernel of (logits, target) that gives the loss along with its slope."""
    kernel = getattr(kernels, name)

    def rule(dys: Any, ys: Any, xs: Any, needs: Any) -> list[Tensor]:
        return [ys[1] * (dys[0].reshape((*dys[0].shape, 1)) if by_row else dys[0])]

    op = Fused(
        name,
        lambda xp, logits, target: kernel(logits, target),
        rule,
        definition=definition,
        infer=lambda logits, _: (logits.with_shape(logits.shape[:1]) if by_row else logits, logits),
        fits=lambda logits, target: not target.requires_grad,
        label="cross-entropy",
    )
    op.kernel = lambda *types: getattr(cpu, name)
    return op


_SOFTMAX_LOSS = _from_logits(
    "softmax_cross_entropy",
    lambda logits, target: [_negative_log_likelihood(log_softmax(logits), target)],
    by_row=True,
)
_SIGMOID_LOSS = _from_logits(
    "sigmoid_cross_entropy",
    lambda logits, target: [target * softplus(-logits) + (1 - target) * softplus(logits)],
    by_row=False,
)


def _softmax_loss(logits: Tensor, target: Tensor) -> Any:
    if logits.ndim == 2:
        return _SOFTMAX_LOSS(logits, target)[0]
    rows = math.prod(logits.shape[:-1]), logits.shape[-1]
    target = target.reshape(rows if target.ndim == logits.ndim else rows[:1])
    return _SOFTMAX_LOSS(logits.reshape(rows), target)[0].reshape(logits.shape[:-1])


@operation
def binary_crossentropy(
    target: TensorLike, output: TensorLike, from_logits: bool = False
) -> TensorLike:
    """Return the loss of each element."""
    output = to_float(output)
    target = dense_target("binary_crossentropy", target, output)
    logits = find_logits("binary_crossentropy", output, from_logits, "sigmoid", None)
    if logits is None:
        return _binary_of_probabilities(output, target)
    loss = _SIGMOID_LOSS(logits, target)[0]
    return loss if from_logits else shortcut(loss, _binary_of_probabilities, output, target)


def _binary_of_probabilities(output: Tensor, target: Tensor) -> TensorLike:
    output = clip(output, EPSILON, 1 - EPSILON)
    return -(target * log(output) + (1 - target) * log(1 - output))


@operation
def categorical_crossentropy(
    target: TensorLike, output: TensorLike, from_logits: bool = False, axis: int = -1
) -> TensorLike:
    """Return the loss of each distribution along `axis`, against one-hot or soft targets."""
    name, output = "categorical_crossentropy", to_float(output)
    axis = one_axis(name, axis, output.ndim)
    target = moveaxis(dense_target(name, target, output), axis, -1)
    return _categorical(name, target, output, from_logits, axis)


@operation
def sparse_categorical_crossentropy(
    target: TensorLike, output: TensorLike, from_logits: bool = False, axis: int = -1
) -> TensorLike:
    """Return the loss of each distribution along `axis`, against class numbers."""
    name, output = "sparse_categorical_crossentropy", to_float(output)
    axis = one_axis(name, axis, output.ndim)
    labels = class_labels(name, to_tensor(target), output.shape, axis)
    check_labels(name, labels, output.shape[axis])
    if labels.dtype.kind != "i" or labels.dtype.itemsize < 4:
        labels = to_tensor(labels.detach(), "int32")
    return _categorical(name, labels, output, from_logits, axis)


def class_labels(owner: str, labels: Tensor, shape: tuple[int, ...], axis: int) -> Tensor:
    """Return `labels` with one entry per distribution in predictions of this `shape`."""
    expected = shape[:axis] + shape[axis + 1 :]
    if labels.shape == expected:
        return labels
    if labels.shape == (*shape[:axis], 1, *shape[axis + 1 :]):
        return to_tensor(squeeze(labels, axis))
    hint = " These look one-hot: use the variant without `sparse_`." * (labels.shape == shape)
    raise DNNShapeError(
        f"{owner} expects labels of shape {expected} for predictions of shape {shape}, "
        f"but got {labels.shape}.{hint}"
    )


def _surely_below(labels: Tensor, classes: int) -> bool:
    """Tell whether integers that are at hand are in range. A trace has to record the check."""
    array = labels._array
    if traces or labels._is_weight or type(array) is not np.ndarray:
        return False
    if array.dtype.kind not in "iu" or not array.size:
        return False
    # For a batch of labels, `min` and `max` take several times as long.
    return bool(array.item(array.argmin()) >= 0 and array.item(array.argmax()) < classes)


def check_labels(owner: str, labels: Tensor, classes: int) -> None:
    """Raise unless every label is a whole number that names one of the `classes`."""
    if _surely_below(labels, classes):
        return
    if labels.dtype.kind == "f":
        labels = widened(labels.detach())
        bad = (labels < 0) | (labels >= classes) | (labels != floor(labels))
    else:
        labels = labels if labels.dtype.itemsize >= 4 else labels.astype("int32")
        bad = (labels < 0) | (labels >= classes)
    checks.reject(bad, labels, functools.partial(_bad_label, owner, classes))


def _bad_label(owner: str, classes: int, label: float) -> DNNValueError:
    if label % 1 != 0:
        return DNNValueError(f"{owner} expects whole numbers as labels, but got {label:g}.")
    return DNNIndexError(
        f"{owner} expects labels from 0 to {classes - 1}, one for each of the {classes} "
        f"outputs, but got label {int(label)}. Number the classes from 0, or add output units."
    )


def require_classes(owner: str, shape: tuple[int, ...], axis: int) -> None:
    if shape[axis] == 1:
        raise DNNShapeError(
            f"{owner} expects at least two classes, but got predictions of shape {shape}, which "
            "leave no choice. With one output unit, use sigmoid and binary_crossentropy."
        )


def doubt_probabilities(owner: str, predictions: Tensor, remedy: str) -> None:
    """Warn if `predictions` cannot be probabilities."""
    checks.advise(
        abs(predictions.detach() - 0.5) > 0.5001,
        f"{owner} expects probabilities, but got predictions outside 0 to 1. {remedy}",
    )


def log_probabilities(owner: str, output: Tensor, from_logits: bool, axis: int) -> Any:
    """Return the logarithm of each distribution along `axis`, from its logits if they are known."""
    require_classes(owner, output.shape, axis)
    logits = find_logits(owner, output, from_logits, "softmax", axis)
    if logits is None:
        return _clipped_log(output, axis)
    exact = log_softmax(logits, axis)
    if from_logits:
        return exact
    return shortcut(exact, _logarithms, output, output.detach(), axis)


def _logarithms(output: Tensor, _: Tensor, axis: int) -> Any:
    return _clipped_log(output, axis)


def _clipped_log(scores: Tensor, axis: int) -> Any:
    return log(clip(scores / reductions.sum(scores, axis, True), EPSILON, 1 - EPSILON))


def _categorical(name: str, target: Tensor, output: Tensor, from_logits: bool, axis: int) -> Any:
    require_classes(name, output.shape, axis)
    logits = find_logits(name, output, from_logits, "softmax", axis)
    if logits is None:
        return _categorical_of_probabilities(output, target, axis)
    loss = _softmax_loss(moveaxis(logits, axis, -1), target)
    return (
        loss if from_logits else shortcut(loss, _categorical_of_probabilities, output, target, axis)
    )


def _categorical_of_probabilities(output: Tensor, target: Tensor, axis: int) -> TensorLike:
    return _negative_log_likelihood(_clipped_log(moveaxis(output, axis, -1), -1), target)


def _negative_log_likelihood(logarithms: Tensor, target: Tensor) -> TensorLike:
    if target.ndim == logarithms.ndim:
        return -reductions.sum(target * logarithms, -1)
    return -squeeze(take_along_axis(logarithms, target[..., None], -1), -1)


def dense_target(name: str, target: TensorLike, output: Tensor) -> Tensor:
    tensor = to_tensor(target, output.dtype)
    if tensor.shape != output.shape:
        sparse = tensor.shape in (output.shape[:-1], (*output.shape[:-1], 1))
        hint = " For class numbers, use sparse_categorical_crossentropy." * sparse
        raise DNNShapeError(
            f"{name} expects targets of the predictions' shape {output.shape}, "
            f"but got {tensor.shape}.{hint}"
        )
    return tensor


def find_logits(
    name: str, output: Tensor, from_logits: bool, activation: str, axis: int | None
) -> Tensor | None:
    """Return the logits behind `output`, or None if there are only its probabilities."""
    origin = output._logits
    if from_logits:
        if origin and origin[0] != "one_hot":
            warn(
                f"{name} has from_logits=True, but its predictions come from {origin[0]}. "
                "Remove either that activation or from_logits."
            )
        return output
    if origin and origin[:2] == (activation, axis):
        return origin[2]
    remedy = f"End the model with {activation}, or use the loss with from_logits=True."
    doubt_probabilities(name, output, remedy)
    return None
