"""Reading the rows of a table by index, and adding them back, on the kernels."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn.graph.tensor import Tensor
from dnn.ops.numpy.pieces import sum_of_pieces
from dnn.ops.primitive import CAST, RESHAPE, Primitive
from dnn.runtime import kernels
from dnn.xumo import Array


def gather_rows(table: Tensor, indices: Tensor) -> Any:
    """Return `table[indices]`, for a table that `has_kernels` and integers that are in range."""
    if indices.dtype.kind != "i" or indices.dtype.itemsize < 4:
        indices = CAST(indices, dtype=np.dtype("int64"))
    count, *row = table.shape
    matrix = table if table.ndim == 2 else RESHAPE(table, shape=(count, table.size // count))
    rows = _GATHER_ROWS(matrix, RESHAPE(indices, shape=(indices.size,)))
    return RESHAPE(rows, shape=(*indices.shape, *row))


def _from_either_end(xp: Any, run: Callable[[Array], Array], indices: Array, count: int) -> Array:
    """Call a kernel, which takes no negative index."""
    if xp is not np:
        return run(indices.astype("int64", copy=False) % count)
    try:
        return run(indices)
    except IndexError:
        return run(np.where(indices < 0, indices + np.int64(count), indices))


def _gather(xp: Any, table: Array, indices: Array) -> Array:
    if xp is np and table.shape[1] <= 4:  # NumPy is quicker on rows as short as a pixel.
        return table.take(indices, 0)
    return _from_either_end(xp, lambda rows: kernels.gather_rows(table, rows), indices, len(table))


def _scatter(xp: Any, x: Array, indices: Array, count: int) -> Array:
    return _from_either_end(xp, lambda rows: kernels.scatter_rows(x, rows, count), indices, count)


_GATHER_ROWS: Primitive = Primitive(
    "gather_rows",
    _gather,
    lambda dy, y, table, indices: _SCATTER_ROWS(dy, indices, count=table.shape[0]),
    infer=lambda table, indices: table.with_shape((indices.size, table.shape[1])),
    label="get_item",
)
_SCATTER_ROWS: Primitive = Primitive(
    "scatter_rows",
    _scatter,
    lambda dy, y, x, indices, count: _GATHER_ROWS(dy, indices),
    infer=lambda x, indices, count: x.with_shape((count, x.shape[1])),
)
_GATHER_ROWS._sum_of_pieces = sum_of_pieces
_GATHER_ROWS.kernel = lambda *types: functools.partial(_gather, np)
_SCATTER_ROWS.kernel = lambda *types, count: functools.partial(_scatter, np, count=count)
