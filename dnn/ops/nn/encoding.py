"""Class numbers, and sets of them, as vectors."""

from typing import Any

from dnn.core import arguments
from dnn.core.dtypes import as_dtype
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.conversion import plain_number, to_tensor, widened
from dnn.ops.numpy import reductions
from dnn.ops.numpy.creation import arange
from dnn.ops.numpy.logic import equal
from dnn.ops.numpy.shapes import expand_dims, moveaxis
from dnn.ops.primitive import operation


@operation
def one_hot(
    x: TensorLike, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> TensorLike:
    """Return rows with a 1 at each index of `x`. An index out of range gives a row of zeros."""
    arguments.reject_unsupported("ops.one_hot", sparse=sparse)
    count = arguments.integer("ops.one_hot", "num_classes", plain_number(num_classes), 0)
    indices = to_tensor(x).detach()
    if indices.dtype == "float16":  # It cannot hold every class number.
        indices = widened(indices)
    hot = equal(expand_dims(indices, -1), arange(count))
    return moveaxis(to_tensor(hot, as_dtype(dtype)), -1, axis)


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
