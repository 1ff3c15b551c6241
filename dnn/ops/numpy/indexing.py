"""Reading elements by index, and its adjoint: adding them back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import checks
from dnn.core.errors import DNNIndexError, DNNShapeError, DNNTypeError
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.conversion import to_tensor
from dnn.ops.numpy.shapes import ravel_or_axis
from dnn.ops.primitive import Primitive, operation, sized_by_values
from dnn.xumo import Array

_Key = tuple[Any, ...]


def combine_at(xp: Any, ufunc: str, into: Array, key: Any, values: Array) -> Array:
    """Return `into`, which is spent, after `ufunc.at`. CuPy has that only for wide types."""
    if xp is np or into.itemsize >= 4:
        getattr(xp, ufunc).at(into, key, values)
        return into
    wide = "float32" if into.dtype.kind == "f" else "int32"
    return combine_at(xp, ufunc, into.astype(wide), key, values.astype(wide)).astype(into.dtype)


def _add_at(xp: Any, values: Array, key: _Key, shape: tuple[int, ...]) -> Array:
    result = xp.zeros(shape, values.dtype)
    if any(xumo.is_array(part) and part.dtype.kind != "b" for part in key):
        return combine_at(xp, "add", result, key, values)  # An index may repeat.
    result[key] = values
    return result


GET_ITEM: Primitive = Primitive(
    "get_item", lambda xp, x, key: x[key], lambda dy, y, x, key: ADD_AT(dy, key=key, shape=x.shape)
)
ADD_AT: Primitive = Primitive("add_at", _add_at, lambda dy, y, x, key, shape: GET_ITEM(dy, key=key))


def check_range(name: str, index: Array, axis: int, shape: tuple[int, ...]) -> None:
    """Refuse an index that is out of range, without making a GPU wait."""
    index = index.astype("int64", copy=False)
    checks.reject(
        (index < -shape[axis]) | (index >= shape[axis]), index, _beyond(name, axis, shape)
    )


def _beyond(name: str, axis: int, shape: tuple[int, ...]) -> Callable[[int], Exception]:
    return lambda index: DNNIndexError(
        f"ops.{name}: index {index} is out of bounds on axis {axis} of shape {shape}."
    )


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis or isinstance(part, bool):
        return 0
    return int(part.ndim) if xumo.is_array(part) and part.dtype.kind == "b" else 1


def _check_key(name: str, key: _Key, shape: tuple[int, ...]) -> None:
    axis, skipped = 0, len(shape) - sum(map(_axes_taken, key))
    for part in key if skipped >= 0 else ():
        if xumo.is_array(part) and part.dtype.kind in "iu":
            check_range(name, part, axis, shape)
        axis += skipped if part is Ellipsis else _axes_taken(part)


def _reader(name: str) -> Primitive:
    """`GET_ITEM` for a user's indices: NumPy checks their range itself, but CuPy wraps them."""

    def forward(xp: Any, x: Array, key: _Key) -> Array:
        try:
            y = x[key]
        except IndexError:
            _check_key(name, key, x.shape)  # So that every device says the same.
            raise
        if xp is not np:
            _check_key(name, key, x.shape)
        return y

    return Primitive(name, forward, *GET_ITEM.rules)


_GET, _TAKE, _TAKE_ALONG_AXIS = map(_reader, ("get_item", "take", "take_along_axis"))


@sized_by_values
def get_item(x: TensorLike, key: Any) -> Tensor:
    """Return `x[key]` by NumPy's rules. Gradients of repeated indices add up."""
    parts = key if isinstance(key, tuple) else (key,)
    parts = tuple(map(_index_part, parts))
    return _GET(to_tensor(x), key=parts)


def _index_part(part: Any) -> Any:
    if isinstance(part, (list, tuple, range)):
        with xumo.Device("cpu"):  # CuPy uploads indices itself, and the host can check them.
            index = to_tensor(part).data
        return index if index.size else index.astype("int32")  # An empty list has no type.
    if xumo.is_array(part):  # Backward needs it as it is now.
        with xumo.Device.of(part):
            return part.copy()
    return part.data if isinstance(part, Tensor) else part


def integer_indices(name: str, indices: TensorLike) -> Array:
    index = to_tensor(_index_part(indices)).data
    if index.dtype.kind not in "iu":
        raise DNNTypeError(f"ops.{name} needs integer indices, but got {index.dtype}. Cast them.")
    return index


@operation
def take(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """Replace an axis with those of `indices`. One out of range raises; negative ones wrap."""
    x, axis = ravel_or_axis("take", x, axis)
    index = integer_indices("take", indices)
    return _TAKE(x, key=(*[slice(None)] * axis, index))


@operation
def take_along_axis(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """Pick along `axis` by `indices` of the same rank, like `argsort`'s. None flattens `x`."""
    x, axis = ravel_or_axis("take_along_axis", x, axis)
    index = integer_indices("take_along_axis", indices)
    if index.ndim != x.ndim:
        raise DNNShapeError(
            f"ops.take_along_axis needs indices of {x.ndim} axes for shape {x.shape}, "
            f"but got shape {index.shape}."
        )
    xp = xumo.get_array_module(x.data)
    key = tuple(
        index if i == axis else xp.arange(size).reshape((size,) + (1,) * (x.ndim - 1 - i))
        for i, size in enumerate(x.shape)
    )
    return _TAKE_ALONG_AXIS(x, key=key)
