"""Triangles and diagonals."""

from typing import Any

from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.conversion import to_tensor
from dnn.ops.numpy.creation import arange
from dnn.ops.numpy.indexing import add_at, read_at
from dnn.ops.numpy.logic import where
from dnn.ops.numpy.reductions import sum
from dnn.ops.numpy.shapes import expand_dims, moveaxis
from dnn.ops.primitive import operation


@operation
def tril(x: TensorLike, k: int = 0) -> Any:
    """Set what is above diagonal `k` of the last two axes to 0."""
    x = to_tensor(x)
    return where(_lower("ops.tril", x, k), x, False)


@operation
def triu(x: TensorLike, k: int = 0) -> Any:
    """Set what is below diagonal `k` of the last two axes to 0."""
    x = to_tensor(x)
    return where(_lower("ops.triu", x, k - 1), False, x)


def _lower(owner: str, x: Tensor, k: int) -> Any:
    if x.ndim < 2:
        raise DNNShapeError(f"{owner} needs two axes or more, but got shape {x.shape}.")
    rows, columns = x.shape[-2:]
    k = max(min(arguments.integer(owner, "k", k), 2**30), -(2**30))  # To stay within int32.
    return expand_dims(arange(rows) + k, 1) >= arange(columns)


def _diagonal_key(length: int, offset: int) -> tuple[Any, Any]:
    steps = arange(length)
    return steps + max(-offset, 0), steps + max(offset, 0)


@operation
def diagonal(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """Return a diagonal of two axes, which it replaces with a new last one."""
    x, offset = to_tensor(x), arguments.integer("ops.diagonal", "offset", offset)
    if x.ndim < 2:
        raise DNNShapeError(f"ops.diagonal needs two axes or more, but got shape {x.shape}.")
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    length = min(x.shape[-2] + min(offset, 0), x.shape[-1] - max(offset, 0))
    return read_at(x, (..., *_diagonal_key(length, offset)))


@operation
def diag(x: TensorLike, k: int = 0) -> Any:
    """Return diagonal `k` of a matrix, or a matrix with a vector on that diagonal."""
    x, k = to_tensor(x), arguments.integer("ops.diag", "k", k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise DNNShapeError(f"ops.diag needs a vector or a matrix, but got shape {x.shape}.")
    return add_at(x, key=_diagonal_key(x.size, k), shape=(x.size + abs(k),) * 2)


@operation
def trace(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """Return the sum of diagonal `offset` of the matrices on `axis1` and `axis2`."""
    return sum(diagonal(x, offset, axis1, axis2), -1)
