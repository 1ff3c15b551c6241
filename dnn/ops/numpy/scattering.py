"""Windows of a tensor, and writing into a copy by index. An index out of range raises."""

import builtins
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import arguments, checks
from dnn.core.errors import DNNIndexError, DNNShapeError
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.ops.conversion import to_number, to_tensor
from dnn.ops.numpy.arithmetic import maximum
from dnn.ops.numpy.creation import full, ones_like
from dnn.ops.numpy.indexing import add_at, check_range, combine_at, integer_indices
from dnn.ops.numpy.logic import equal, where
from dnn.ops.numpy.shapes import broadcast_to, known_sizes, reshape
from dnn.ops.primitive import Primitive, operation, sized_by_values
from dnn.xumo import Array


def _window(name: str, shape: tuple[int, ...], starts: Any, sizes: Sequence[int]) -> Any:
    with xumo.Device("cpu"):
        corner = xumo.to_cpu(integer_indices(name, starts))
    if corner.shape != (len(shape),) or len(sizes) != len(shape):
        raise DNNShapeError(
            f"ops.{name} needs a start and a size for each axis of shape {shape}, but got "
            f"{corner.tolist()} and {tuple(sizes)}."
        )
    key = []
    for start, size, limit in zip(corner.tolist(), map(operator.index, sizes), shape, strict=True):
        first = start + limit if start < 0 else start
        last = limit if size == -1 else first + size
        if not 0 <= first <= last <= limit:
            raise DNNIndexError(
                f"ops.{name}: a window of shape {tuple(sizes)} at {corner.tolist()} does not fit "
                f"in shape {shape}."
            )
        key.append(builtins.slice(first, last))
    return tuple(key)


@operation
def slice(inputs: TensorLike, start_indices: TensorLike, shape: Sequence[int]) -> Any:
    """Return the window of that shape at `start_indices`; a size of -1 reaches to the end."""
    x = to_tensor(inputs)
    return x[_window("slice", x.shape, start_indices, known_sizes("slice", shape))]


def _overwritten(xp: Any, x: Array, updates: Array, key: Any) -> Array:
    result = x.copy()
    result[key] = updates
    return result


_OVERWRITE: Primitive = Primitive(
    "slice_update",
    _overwritten,
    lambda dy, y, x, updates, key: _OVERWRITE(dy, wrap(dy.dtype.type(0)), key=key),
    lambda dy, y, x, updates, key: dy[key],
)


@operation
def slice_update(inputs: TensorLike, start_indices: TensorLike, updates: TensorLike) -> Tensor:
    """Return a copy of `inputs` with `updates` written at `start_indices`."""
    x = to_tensor(inputs)
    updates = to_tensor(updates, x.dtype)
    return _OVERWRITE(
        x, updates, key=_window("slice_update", x.shape, start_indices, updates.shape)
    )


def _rows(name: str, indices: TensorLike, values: Tensor, shape: tuple[int, ...]) -> Any:
    """Merge the indexed axes of `shape`: return row numbers, their values, and the new shape."""
    index = integer_indices(name, indices)
    if index.ndim == 0 or not 0 < index.shape[-1] <= len(shape):
        raise DNNShapeError(
            f"ops.{name} needs indices whose last axis holds 1 to {len(shape)} coordinates in "
            f"shape {shape}, but got shape {index.shape}."
        )
    depth = index.shape[-1]
    rows: Array = 0
    for axis, size in enumerate(shape[:depth]):
        column = index[..., axis].reshape(-1).astype("int64")
        check_range(name, column, axis, shape)
        rows = rows * size + column % (size or 1)
    values = broadcast_to(values, (*index.shape[:-1], *shape[depth:]))
    merged = (math.prod(shape[:depth]), *shape[depth:])
    return rows, reshape(values, (rows.size, *shape[depth:])), merged


@operation
def scatter(indices: TensorLike, values: TensorLike, shape: Sequence[int]) -> Any:
    """Add `values` into zeros. The last axis of `indices` holds the coordinates."""
    sizes = known_sizes("scatter", shape)
    rows, values, merged = _rows("scatter", indices, to_tensor(values), sizes)
    return reshape(add_at(values, key=(rows,), shape=merged), sizes)


@operation
def scatter_update(
    inputs: TensorLike, indices: TensorLike, updates: TensorLike, reduction: str | None = None
) -> Any:
    """Return a copy of `inputs` with `updates` written at, or combined into, `indices`.

    Args:
        reduction: "add", "mul", "max" or "min". With None, the last of repeated indices wins.
    """
    reduction = arguments.choice("ops.scatter_update", "reduction", reduction, tuple(_COMBINE))
    x = to_tensor(inputs)
    rows, updates, merged = _rows("scatter_update", indices, to_tensor(updates, x.dtype), x.shape)
    return reshape(_COMBINE[reduction](reshape(x, merged), updates, rows=rows), x.shape)


def _last_of_each(rows: Array) -> Array:
    """Return the positions in `rows` of the last mention of each row."""
    return rows.size - 1 - xumo.get_array_module(rows).unique(rows[::-1], return_index=True)[1]


def _set(x: Tensor, updates: Tensor, rows: Array) -> Tensor:
    """Let every mention of a row write the last one's values, so that their order is free."""
    xp = xumo.get_array_module(rows)
    places = xp.arange(rows.size)
    last = combine_at(xp, "maximum", xp.zeros(len(x), places.dtype), rows, places)[rows]
    wins = wrap((last == places).reshape((rows.size,) + (1,) * (updates.ndim - 1)))
    return _OVERWRITE(x, where(wins, updates, updates.detach()[last]), key=(rows,))


def _add(x: Tensor, updates: Tensor, rows: Array) -> Any:
    return x + add_at(updates, key=(rows,), shape=x.shape)


def _multiply(x: Tensor, updates: Tensor, rows: Array) -> Tensor:
    """Multiply in rounds that each meet a row once, so that the gradient needs no division."""
    xp = xumo.get_array_module(rows)
    pending = xp.arange(rows.size)
    while True:
        last = _last_of_each(rows[pending])
        chosen, pending = pending[last], xp.delete(pending, last)
        x = _OVERWRITE(x, x[rows[chosen]] * updates[chosen], key=(rows[chosen],))
        if pending.size == 0:
            return x


def _share(dy: Tensor, y: Tensor, x: Tensor, updates: Tensor, rows: Array) -> Any:
    """What each of the values that tie for an extreme gets of its gradient."""
    ties = _add(equal(x, y).astype(dy.dtype), equal(updates, y[rows]).astype(dy.dtype), rows)
    return dy / maximum(ties, 1)


def _extreme(name: str) -> Primitive:
    def forward(xp: Any, x: Array, updates: Array, rows: Array) -> Array:
        return combine_at(xp, name, x.copy(), rows, updates)

    return Primitive(
        f"scatter_{name}",
        forward,
        lambda dy, y, x, new, rows: where(x == y, _share(dy, y, x, new, rows), 0),
        lambda dy, y, x, new, rows: where(new == y[rows], _share(dy, y, x, new, rows)[rows], 0),
    )


_COMBINE: dict[str | None, Any] = {
    None: _set,
    "add": _add,
    "mul": _multiply,
    "max": _extreme("maximum"),
    "min": _extreme("minimum"),
}


def _segments(name: str, data: TensorLike, segment_ids: TensorLike, count: int | None) -> Any:
    """Return `data`, its segments, and the result's shape with a last row for negative ids."""
    data, ids = to_tensor(data), integer_indices(name, segment_ids)
    if ids.ndim != 1 or data.shape[:1] != ids.shape:
        raise DNNShapeError(
            f"ops.{name} needs one id for each row of shape {data.shape}, but got {ids.shape}."
        )
    ids = ids.astype("int64", copy=False)
    if count is None:
        count = max(int(ids.max()) + 1, 0) if ids.size else 0
    else:
        count = arguments.integer(f"ops.{name}", "num_segments", count, 0)
        checks.reject(
            ids >= count,
            ids,
            lambda n: DNNIndexError(f"ops.{name}: id {n} is out of range for {count} segments."),
        )
    return data, xumo.get_array_module(ids).where(ids < 0, count, ids), (count + 1, *data.shape[1:])


@sized_by_values
def segment_sum(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None, sorted: bool = False
) -> Any:
    """Sum the rows that share an id, in any order. A negative id leaves its row out."""
    rows, ids, shape = _segments("segment_sum", data, segment_ids, num_segments)
    return add_at(rows, key=(ids,), shape=shape)[:-1]


@sized_by_values
def segment_max(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None, sorted: bool = False
) -> Any:
    """Like `segment_sum`, with the lowest value of the type for a segment that has no rows."""
    rows, ids, shape = _segments("segment_max", to_number(data), segment_ids, num_segments)
    lowest = -math.inf if rows.dtype.kind == "f" else np.iinfo(rows.dtype).min
    return _COMBINE["max"](full(shape, lowest, rows.dtype), rows, rows=ids)[:-1]


@sized_by_values
def bincount(
    x: TensorLike, weights: TensorLike = None, minlength: int = 0, sparse: bool = False
) -> Tensor:
    """Count each integer of a vector, or of each row of a matrix; or sum their `weights`."""
    arguments.reject_unsupported("ops.bincount", sparse=sparse)
    bins = integer_indices("bincount", x)
    amounts = ones_like(bins, "int32") if weights is None else to_number(weights)
    if bins.ndim not in (1, 2) or amounts.shape != bins.shape:
        raise DNNShapeError(
            "ops.bincount needs a vector or a matrix, and weights of the same shape, but got "
            f"{bins.shape} and {amounts.shape}."
        )
    checks.reject(
        bins < 0,
        bins,
        lambda n: DNNIndexError(f"ops.bincount needs integers from 0 up, but got {n}."),
    )
    length = arguments.integer("ops.bincount", "minlength", minlength, 0)
    length = max(length, int(bins.max()) + 1, 1) if bins.size else length
    rows = [xumo.get_array_module(bins).arange(size)[:, None] for size in bins.shape[:-1]]
    return add_at(amounts, key=(*rows, bins), shape=(*bins.shape[:-1], length))
