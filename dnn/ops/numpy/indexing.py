"""Reading elements by index, and its adjoint: adding them back."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core.errors import DNNIndexError, DNNShapeError, DNNTypeError
from dnn.graph import checks
from dnn.graph.tensor import Tensor, TensorLike, borrow, wrap
from dnn.ir.keys import ARRAY, Flag, Key, Slice, decode, view_of
from dnn.ir.types import ArrayType
from dnn.ops.conversion import to_tensor
from dnn.ops.numpy.creation import arange
from dnn.ops.numpy.pieces import sum_of_pieces
from dnn.ops.numpy.rows import gather_rows
from dnn.ops.numpy.shapes import ravel_or_axis, reshape
from dnn.ops.primitive import Primitive, View, has_kernels, operation, sized_by_values
from dnn.xumo import Array

_WHOLE = Slice(None, None, None)


def combine_at(xp: Any, ufunc: str, into: Array, key: Any, values: Array) -> Array:
    """Return `into`, which is spent, after `ufunc.at`. CuPy has that only for wide types."""
    if xp is np or into.itemsize >= 4:
        getattr(xp, ufunc).at(into, key, values)
        return into
    wide = "float32" if into.dtype.kind == "f" else "int32"
    return combine_at(xp, ufunc, into.astype(wide), key, values.astype(wide)).astype(into.dtype)


def _place(xp: Any, values: Array, key: Key, shape: tuple[int, ...]) -> Array:
    result = xp.zeros(shape, values.dtype)
    result[decode(key)] = values
    return result


def _scatter_add(xp: Any, values: Array, *arrays: Array, key: Key, shape: Any) -> Array:
    result, index = xp.zeros(shape, values.dtype), decode(key, arrays)
    if any(array.dtype.kind != "b" for array in arrays):
        return combine_at(xp, "add", result, index, values)  # An index may repeat.
    result[index] = values
    return result


def _gather(xp: Any, x: Array, *arrays: Array, key: Key) -> Array:
    """`take` is several times faster than indexing, but would copy an `x` that has gaps."""
    if xp is np and key[-1] is ARRAY and all(part == _WHOLE for part in key[:-1]):
        (index,) = arrays
        if index.dtype.kind == "i" and len(key) <= x.ndim and x.flags.c_contiguous:
            return x.take(index, len(key) - 1)
    return x[decode(key, arrays)]


def _gathered(x: ArrayType, *indices: ArrayType, key: Key) -> ArrayType | None:
    """Let NumPy index an array whose elements take no bytes. A mask's values decide the shape."""
    if not x.size or any(index.dtype.kind not in "iu" for index in indices):
        return None
    empty = np.empty(x.shape, np.dtype([]))
    return x.with_shape(empty[decode(key, [index.without_values() for index in indices])].shape)


_SLICE: View = View(
    "slice",
    lambda xp, x, key: view_of(x, key),
    lambda dy, y, x, key: _PLACE(dy, key=key, shape=x.shape),
    label="get_item",
)
_PLACE: Primitive = Primitive(
    "place",
    _place,
    lambda dy, y, x, key, shape: _SLICE(dy, key=key),
    infer=lambda x, key, shape: x.with_shape(shape),
)
_GATHER: Primitive = Primitive(
    "gather",
    _gather,
    lambda dy, y, x, *indices, key: _SCATTER_ADD(dy, *indices, key=key, shape=x.shape),
    infer=_gathered,
    label="get_item",
)
_SCATTER_ADD: Primitive = Primitive(
    "scatter_add",
    _scatter_add,
    lambda dy, y, x, *indices, key, shape: _GATHER(dy, *indices, key=key),
    infer=lambda x, *indices, key, shape: x.with_shape(shape),
)
_SLICE._sum_of_pieces = _GATHER._sum_of_pieces = sum_of_pieces


def encode(key: Key) -> tuple[Key, list[Tensor], bool]:
    """Split an index into an option and input Tensors, and tell whether it gives a view."""
    parts, arrays = [], []
    for part in key:
        if isinstance(part, Tensor) or xumo.is_array(part):
            arrays.append(part if isinstance(part, Tensor) else wrap(part))
            part = ARRAY
        elif type(part) is slice:
            bounds = part.start, part.stop, part.step
            part = Slice(*[operator.index(n) if isinstance(n, Tensor) else n for n in bounds])
        elif isinstance(part, bool | np.bool_):
            part = Flag(bool(part))
        elif isinstance(part, float):
            part = (part,)  # NumPy refuses it, but as a key of a plan it would equal an integer.
        parts.append(part)
    return tuple(parts), arrays, not arrays and Flag not in map(type, parts)


def read_at(x: Tensor, key: Key) -> Any:
    """Return `x[key]`, for an index that is known to be in range."""
    option, indices, is_view = encode(key)
    if option == (ARRAY,) and indices[0].dtype.kind in "iu" and x.ndim and has_kernels(x):
        return gather_rows(x, indices[0])
    return _SLICE(x, key=option) if is_view else _GATHER(x, *indices, key=option)


def add_at(values: Tensor, key: Key, shape: tuple[int, ...]) -> Any:
    """Return zeros of this shape, with `values` added at `key`: the adjoint of `read_at`."""
    option, indices, is_view = encode(key)
    return (_PLACE if is_view else _SCATTER_ADD)(values, *indices, key=option, shape=shape)


def check_range(name: str, index: Tensor, axis: int, shape: tuple[int, ...]) -> None:
    """Refuse an index that is out of range. CuPy would wrap it around."""
    index = to_tensor(index, "int64")
    bad = (index < -shape[axis]) | (index >= shape[axis])
    checks.reject(bad, index, _beyond(name, axis, shape))


def _beyond(name: str, axis: int, shape: tuple[int, ...]) -> Callable[[int], Exception]:
    return lambda index: DNNIndexError(
        f"ops.{name}: index {index} is out of bounds on axis {axis} of shape {shape}."
    )


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis or isinstance(part, bool):
        return 0
    return int(part.ndim) if isinstance(part, Tensor) and part.dtype.kind == "b" else 1


def _check_key(name: str, key: Key, shape: tuple[int, ...]) -> None:
    axis, skipped = 0, len(shape) - sum(map(_axes_taken, key))
    for part in key if skipped >= 0 else ():
        if isinstance(part, Tensor) and part.dtype.kind in "iu":
            check_range(name, part, axis, shape)
        axis += skipped if part is Ellipsis else _axes_taken(part)


def _checked_read(name: str, x: Tensor, key: Key) -> Any:
    _check_key(name, key, x.shape)
    return read_at(x, key)


@sized_by_values
def get_item(x: TensorLike, key: Any) -> Any:
    """Return `x[key]` by NumPy's rules. Gradients of repeated indices add up."""
    parts = key if isinstance(key, tuple) else (key,)
    parts = tuple(map(_index_part, parts))
    return _checked_read("get_item", to_tensor(x), parts)


def _index_part(part: Any) -> Any:
    if isinstance(part, (list, tuple, range)):
        with xumo.Device("cpu"):  # CuPy uploads indices itself, and the host can check them.
            index = to_tensor(part)
        # An empty list has no type.
        return index if index.size else wrap(np.empty(index.shape, "int32"))
    return borrow(part) if xumo.is_array(part) else part


def integer_indices(name: str, indices: TensorLike) -> Tensor:
    index = to_tensor(_index_part(indices))
    if index.dtype.kind not in "iu":
        raise DNNTypeError(f"ops.{name} needs integer indices, but got {index.dtype}. Cast them.")
    return index


@operation
def take(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Any:
    """Replace an axis with those of `indices`. One out of range raises; negative ones wrap."""
    x, axis = ravel_or_axis("take", x, axis)
    index = integer_indices("take", indices)
    return _checked_read("take", x, (*[slice(None)] * axis, index))


@operation
def take_along_axis(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Any:
    """Pick along `axis` by `indices` of the same rank, like `argsort`'s. None flattens `x`."""
    x, axis = ravel_or_axis("take_along_axis", x, axis)
    index = integer_indices("take_along_axis", indices)
    if index.ndim != x.ndim:
        raise DNNShapeError(
            f"ops.take_along_axis needs indices of {x.ndim} axes for shape {x.shape}, "
            f"but got shape {index.shape}."
        )
    key = tuple(
        index if i == axis else reshape(arange(size), (size,) + (1,) * (x.ndim - 1 - i))
        for i, size in enumerate(x.shape)
    )
    check_range("take_along_axis", index, axis, x.shape)
    return read_at(x, key)
