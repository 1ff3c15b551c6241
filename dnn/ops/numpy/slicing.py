"""Reading and replacing a window of a tensor. A window that does not fit raises."""

import builtins
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core.errors import DNNIndexError, DNNShapeError
from dnn.graph import checks
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.ir.types import same_as_first
from dnn.ops.conversion import to_host, to_tensor
from dnn.ops.numpy.creation import zeros_like
from dnn.ops.numpy.indexing import integer_indices
from dnn.ops.numpy.logic import where
from dnn.ops.numpy.pieces import sum_of_pieces
from dnn.ops.numpy.shapes import known_sizes
from dnn.ops.primitive import Primitive, operation
from dnn.xumo import Array

_Shape = tuple[int, ...]


def _key(corner: Sequence[int], sizes: _Shape) -> tuple[Any, ...]:
    return *[builtins.slice(i, i + size) for i, size in zip(corner, sizes, strict=True)], ...


def _updated(xp: Any, x: Array, updates: Array, corner: Array) -> Array:
    result = x.copy()
    result[_key(corner.tolist(), updates.shape)] = updates
    return result


# The corner is an input on the host, so that one plan serves a window that moves.
_READ: Primitive = Primitive(
    "dynamic_slice",
    lambda xp, x, corner, sizes: x[_key(corner.tolist(), sizes)].copy(),
    lambda dy, y, x, corner, sizes: _UPDATE(zeros_like(x), dy, corner),
    infer=lambda x, corner, sizes: x.with_shape(sizes),
    label="slice",
)
_READ._sum_of_pieces = sum_of_pieces
_UPDATE: Primitive = Primitive(
    "slice_update",
    _updated,
    lambda dy, y, x, updates, corner: _UPDATE(dy, zeros_like(updates), corner),
    lambda dy, y, x, updates, corner: _READ(dy, corner, sizes=updates.shape),
    infer=same_as_first,
)


@operation
def slice(inputs: TensorLike, start_indices: TensorLike, shape: Sequence[int]) -> Any:
    """Return the window of that shape at `start_indices`; a size of -1 reaches to the end."""
    x, sizes = to_tensor(inputs), tuple(map(operator.index, known_sizes("slice", shape)))
    starts = _starts("slice", start_indices, x.shape, sizes)
    if _is_recorded(starts, x.shape, sizes):
        return _READ(x, _recorded_corner("slice", starts, x.shape, sizes), sizes=sizes)
    return x[_key(*_known_window("slice", starts, x.shape, sizes))]


@operation
def slice_update(inputs: TensorLike, start_indices: TensorLike, updates: TensorLike) -> Tensor:
    """Return a copy of `inputs` with `updates` written at `start_indices`."""
    x = to_tensor(inputs)
    updates = to_tensor(updates, x.dtype)
    shapes = x.shape, updates.shape
    starts = _starts("slice_update", start_indices, *shapes)
    if _is_recorded(starts, *shapes):
        return _UPDATE(x, updates, _recorded_corner("slice_update", starts, *shapes))
    corner = wrap(np.array(_known_window("slice_update", starts, *shapes)[0], "int64"))
    corner._stays_on_host = True
    return _UPDATE(x, updates, corner)


def _starts(name: str, start_indices: TensorLike, shape: _Shape, sizes: _Shape) -> Tensor:
    with xumo.Device("cpu"):
        starts = integer_indices(name, start_indices)
    if starts.shape != (len(shape),) or len(sizes) != len(shape):
        raise DNNShapeError(
            f"ops.{name} needs a start and a size for each axis of shape {shape}, but got "
            f"{to_host(starts).tolist()} and {sizes}."
        )
    return starts


def _is_recorded(starts: Tensor, shape: _Shape, sizes: _Shape) -> bool:
    """Tell whether reading `starts` would run a record, and the shapes do not need it."""
    pending = starts._array is None or starts._is_weight
    fits = all(0 <= size <= limit for size, limit in zip(sizes, shape, strict=True))
    return pending and fits and xumo.current_module() is np


def _recorded_corner(name: str, starts: Tensor, shape: _Shape, sizes: _Shape) -> Any:
    starts, limits = to_tensor(starts, "int64"), np.array(shape, "int64")
    corner = where(starts < 0, starts + wrap(limits), starts)
    checks.reject(
        (corner < 0) | (corner > wrap(limits - sizes)),
        starts,
        lambda start: _misfit(name, f"a start of {start}", shape, sizes),
    )
    return corner


def _known_window(name: str, starts: Tensor, shape: _Shape, sizes: _Shape) -> tuple[_Shape, _Shape]:
    """Return the corner counted from the front, and the sizes with none left open."""
    given = to_host(starts).tolist()
    corner, lengths = [], []
    for start, size, limit in zip(given, sizes, shape, strict=True):
        first = start + limit if start < 0 else start
        last = limit if size == -1 else first + size
        if not 0 <= first <= last <= limit:
            raise _misfit(name, given, shape, sizes)
        corner.append(first)
        lengths.append(last - first)
    return tuple(corner), tuple(lengths)


def _misfit(name: str, place: Any, shape: _Shape, sizes: _Shape) -> Exception:
    return DNNIndexError(
        f"ops.{name}: a window of shape {sizes} at {place} does not fit in shape {shape}."
    )
