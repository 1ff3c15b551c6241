"""Writing into a copy by index. An index out of range raises."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import arguments
from dnn.core.errors import DNNIndexError, DNNShapeError
from dnn.graph import checks
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.graph.transfer import move
from dnn.ir.types import same_as_first
from dnn.ops.conversion import to_number, to_tensor
from dnn.ops.numpy import reductions
from dnn.ops.numpy.arithmetic import maximum
from dnn.ops.numpy.creation import full, ones_like
from dnn.ops.numpy.indexing import add_at, check_range, combine_at, integer_indices, read_at
from dnn.ops.numpy.logic import equal, where
from dnn.ops.numpy.shapes import broadcast_to, known_sizes, reshape
from dnn.ops.primitive import Primitive, operation, sized_by_values
from dnn.xumo import Array


def _overwritten(xp: Any, x: Array, updates: Array, rows: Array) -> Array:
    result = x.copy()
    result[rows] = updates
    return result


_OVERWRITE: Primitive = Primitive(
    "scatter_set",
    _overwritten,
    lambda dy, y, x, updates, rows: _OVERWRITE(dy, wrap(dy.dtype.type(0)), rows),
    lambda dy, y, x, updates, rows: read_at(dy, (rows,)),
    infer=same_as_first,
    label="scatter_update",
)


def _indices(name: str, indices: TensorLike) -> Any:
    """Return `indices` as int64, on the device of the operation."""
    return to_tensor(move(integer_indices(name, indices), xumo.Device.current()), "int64")


def _rows(name: str, indices: TensorLike, values: Tensor, shape: tuple[int, ...]) -> Any:
    """Merge the indexed axes of `shape`: return row numbers, their values, and the new shape."""
    index = _indices(name, indices)
    if index.ndim == 0 or not 0 < index.shape[-1] <= len(shape):
        raise DNNShapeError(
            f"ops.{name} needs indices whose last axis holds 1 to {len(shape)} coordinates in "
            f"shape {shape}, but got shape {index.shape}."
        )
    depth = index.shape[-1]
    rows: Any = None
    for axis, size in enumerate(shape[:depth]):
        column = reshape(index[..., axis], -1)
        check_range(name, column, axis, shape)
        # A GPU goes on after a failed check, and must stay within the array.
        column = column % (size or 1)
        rows = column if rows is None else rows * size + column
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
    return reshape(_COMBINE[reduction](reshape(x, merged), updates, rows), x.shape)


def _last_of_each(rows: Array) -> Array:
    """Return the positions in `rows` of the last mention of each row."""
    return rows.size - 1 - xumo.get_array_module(rows).unique(rows[::-1], return_index=True)[1]


def _last_mentions(xp: Any, rows: Array, count: int) -> Array:
    places = xp.arange(rows.size, dtype=rows.dtype)
    return combine_at(xp, "maximum", xp.zeros(count, rows.dtype), rows, places)[rows]


_LAST_MENTIONS = Primitive("last_mentions", _last_mentions, infer=same_as_first)
"""For each of `rows`, which are below `count`, the position of the last that equals it."""


def _set(x: Tensor, updates: Tensor, rows: Tensor) -> Tensor:
    """Let every mention of a row write the last one's values, so that their order is free."""
    last = _LAST_MENTIONS(rows, count=len(x))
    wins = last == wrap(xumo.Device.of(rows).xm.arange(rows.size))
    wins = reshape(wins, (rows.size,) + (1,) * (updates.ndim - 1))
    return _OVERWRITE(x, where(wins, updates, read_at(updates.detach(), (last,))), rows)


def _add(x: Tensor, updates: Tensor, rows: Tensor) -> Any:
    return x + add_at(updates, key=(rows,), shape=x.shape)


def _multiply(x: Tensor, updates: Tensor, rows: Tensor) -> Tensor:
    """Multiply in rounds that each meet a row once, so that the gradient needs no division.

    The number of rounds depends on the values of `rows`, and so it reads them.
    """
    xp, numbers = xumo.Device.of(rows).xm, rows._data
    pending = xp.arange(rows.size)
    while True:
        last = _last_of_each(numbers[pending])
        chosen, pending = pending[last], xp.delete(pending, last)
        met = wrap(numbers[chosen])
        x = _OVERWRITE(x, read_at(x, (met,)) * read_at(updates, (chosen,)), met)
        if pending.size == 0:
            return x


def _share(dy: Tensor, y: Tensor, x: Tensor, updates: Tensor, rows: Tensor) -> Any:
    """What each of the values that tie for an extreme gets of its gradient."""
    chosen = equal(updates, read_at(y, (rows,)))
    return dy / maximum(_add(equal(x, y).astype(dy.dtype), chosen.astype(dy.dtype), rows), 1)


def _share_of_updates(dy: Tensor, y: Tensor, x: Tensor, updates: Tensor, rows: Tensor) -> Any:
    shares = read_at(_share(dy, y, x, updates, rows), (rows,))
    return where(updates == read_at(y, (rows,)), shares, 0)


def _extreme(name: str) -> Primitive:
    op = Primitive(
        f"scatter_{name}",
        lambda xp, x, updates, rows: combine_at(xp, name, x.copy(), rows, updates),
        lambda dy, y, x, updates, rows: where(x == y, _share(dy, y, x, updates, rows), 0),
        _share_of_updates,
        infer=same_as_first,
    )
    op._selects = True
    return op


_COMBINE: dict[str | None, Any] = {
    None: _set,
    "add": _add,
    "mul": _multiply,
    "max": _extreme("maximum"),
    "min": _extreme("minimum"),
}


def _segments(name: str, data: TensorLike, segment_ids: TensorLike, count: int | None) -> Any:
    """Return `data`, its segments, and the result's shape with a last row for negative ids."""
    data, ids = to_tensor(data), _indices(name, segment_ids)
    if ids.ndim != 1 or data.shape[:1] != ids.shape:
        raise DNNShapeError(
            f"ops.{name} needs one id for each row of shape {data.shape}, but got {ids.shape}."
        )
    if count is None:
        count = max(int(reductions.max(ids)) + 1, 0) if ids.size else 0
    else:
        count = arguments.integer(f"ops.{name}", "num_segments", count, 0)
        checks.reject(
            ids >= count,
            ids,
            lambda n: DNNIndexError(f"ops.{name}: id {n} is out of range for {count} segments."),
        )
    return data, where(ids < 0, count, ids), (count + 1, *data.shape[1:])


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
    return _COMBINE["max"](full(shape, lowest, rows.dtype), rows, ids)[:-1]


@sized_by_values
def bincount(
    x: TensorLike, weights: TensorLike = None, minlength: int = 0, sparse: bool = False
) -> Any:
    """Count each integer of a vector, or of each row of a matrix; or sum their `weights`."""
    arguments.reject_unsupported("ops.bincount", sparse=sparse)
    bins = _indices("bincount", x)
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
    length = max(length, int(reductions.max(bins)) + 1, 1) if bins.size else length
    rows = [xumo.Device.of(bins).xm.arange(size)[:, None] for size in bins.shape[:-1]]
    return add_at(amounts, key=(*rows, bins), shape=(*bins.shape[:-1], length))
