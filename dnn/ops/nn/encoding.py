"""Class numbers, and sets of them, as vectors."""

import functools
from typing import Any

from dnn.core import arguments
from dnn.core.dtypes import as_dtype
from dnn.core.errors import DNNIndexError
from dnn.graph import checks
from dnn.graph.context import context
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.conversion import plain_number, stop_gradient, to_tensor, widened
from dnn.ops.masks import spread
from dnn.ops.numpy import reductions
from dnn.ops.numpy.creation import arange
from dnn.ops.numpy.logic import equal
from dnn.ops.numpy.rounding import floor
from dnn.ops.numpy.shapes import expand_dims, moveaxis
from dnn.ops.primitive import operation


@operation
def one_hot(
    x: TensorLike, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> TensorLike:
    """Return rows with a 1 at each index of `x`. An index out of range gives a row of zeros.

    As a target, such a row would have a loss of 0. So a loss raises for a label beyond the classes,
    whether it is given the rows or makes them itself.
    """
    arguments.reject_unsupported("ops.one_hot", sparse=sparse)
    count = arguments.integer("ops.one_hot", "num_classes", plain_number(num_classes), 0)
    indices = stop_gradient(x)
    if indices.dtype == "float16":  # It cannot hold every class number.
        indices = widened(indices)
    if getattr(context.caller, "_scores_labels", False):
        check_below(context.caller.label, indices, count, indices._keras_mask)
    hot = equal(expand_dims(indices, -1), arange(count))
    rows = moveaxis(to_tensor(hot, as_dtype(dtype)), -1, axis)
    if context.caller is None:
        rows._logits = "one_hot", axis % rows.ndim, indices
    return rows


def check_below(owner: str, labels: Tensor, count: int, counted: Any) -> None:
    """Raise for a label that is `counted`, and is neither a class nor negative."""
    labels = labels.detach()
    if labels.dtype.kind == "f":
        bad = (labels >= count) | (labels != floor(labels))
    else:
        bad = to_tensor(labels, "int64") >= count
    bad = bad if counted is None else bad & spread(counted, bad.shape)
    checks.reject(bad, labels, functools.partial(_bad_label, owner, count))


def _bad_label(owner: str, count: int, label: float) -> DNNIndexError:
    return DNNIndexError(
        f"{owner}: with {count} classes a label is a whole number from 0 to {count - 1}, but "
        f"`one_hot` got {label:g}, whose loss would be 0. Number the classes from 0."
    )


@operation
def multi_hot(
    inputs: TensorLike,
    num_classes: int | None = None,
    axis: int = -1,
    dtype: Any = None,
    sparse: bool = False,
) -> Tensor:
    """Return a 1 for each class that a sample lists. Numbers out of range, as padding, add none.

    `inputs` is one list of classes, or (batch, list).
    """
    arguments.reject_unsupported("ops.multi_hot", sparse=sparse)
    count = arguments.integer("ops.multi_hot", "num_classes", num_classes, 1)
    x = to_tensor(inputs)
    found = reductions.any(one_hot(x, count, axis, "bool"), 1 if x.ndim > 1 else 0)
    return to_tensor(found, as_dtype(dtype))
