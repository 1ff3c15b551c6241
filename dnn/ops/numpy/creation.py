"""New tensors."""

import math
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import arguments
from dnn.core.dtypes import as_dtype
from dnn.graph.tape import tape_for
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.ir.types import same_as_first
from dnn.ops.conversion import plain_number, promote, to_tensor
from dnn.ops.numpy.logic import where
from dnn.ops.numpy.rounding import floor
from dnn.ops.numpy.shapes import broadcast_to, known_sizes, moveaxis, reshape
from dnn.ops.primitive import BROADCAST_TO, CAST, Primitive, creation, operation

# From so many elements on, a constant in a record is one number, and not an array to fill and read.
_LARGE = 2**15

_COPY = Primitive("copy", lambda xp, x: x.copy(), lambda dy, y, x: dy, infer=same_as_first)


@operation
def array(x: TensorLike, dtype: Any = None) -> Tensor:
    """Return a Tensor that shares no memory with `x`."""
    return _COPY(to_tensor(x, dtype))


@operation
def copy(x: TensorLike) -> Tensor:
    """Return the values in new memory. Gradients pass through."""
    return _COPY(to_tensor(x))


@creation
def zeros(shape: Any, dtype: Any = None) -> Tensor:
    """Return zeros, by default float32, on the current device."""
    return _filled(xumo.current_module(), known_sizes("zeros", shape), 0, as_dtype(dtype))


@creation
def ones(shape: Any, dtype: Any = None) -> Tensor:
    """Return ones, by default float32, on the current device."""
    return _filled(xumo.current_module(), known_sizes("ones", shape), 1, as_dtype(dtype))


@operation
def full(shape: Any, fill_value: TensorLike, dtype: Any = None) -> Tensor:
    """Return `fill_value` broadcast to `shape`, as float32 unless `dtype` says otherwise."""
    value = to_tensor(fill_value, as_dtype(dtype))
    return _repeated(value, known_sizes("full", shape))


@operation
def zeros_like(x: TensorLike, dtype: Any = None) -> Tensor:
    """Return zeros in the shape of `x`, and by default in its type."""
    return _filled_like(x, 0, dtype)


@operation
def ones_like(x: TensorLike, dtype: Any = None) -> Tensor:
    """Return ones in the shape of `x`, and by default in its type."""
    return _filled_like(x, 1, dtype)


@operation
def full_like(x: TensorLike, fill_value: TensorLike, dtype: Any = None) -> Any:
    """Return `fill_value` in the shape of `x`, and by default in its type."""
    if isinstance(fill_value, (int, float)):
        return _filled_like(x, fill_value, dtype)
    x = to_tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def _filled_like(x: TensorLike, value: float, dtype: Any) -> Tensor:
    x = to_tensor(x)
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    return _filled(xumo.get_array_module(x._array), x.shape, value, dtype)


def _filled(xp: Any, shape: tuple[int, ...], value: float, dtype: np.dtype[Any]) -> Tensor:
    if xp is np and math.prod(shape) >= _LARGE and dtype.kind in "biuf" and tape_for(()):
        return _repeated(wrap(np.full((), value, dtype)), shape)
    zero = isinstance(value, int) and value == 0  # Not -0.0.
    return wrap(xp.zeros(shape, dtype) if zero else xp.full(shape, value, dtype))


def _repeated(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Copy by a cast, which a plan fuses with the ops that read it."""
    return CAST(BROADCAST_TO(value, shape=shape), dtype=value.dtype)


@creation
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    """Return an `N` by `M` matrix with ones on diagonal `k`."""
    return wrap(xumo.current_module().eye(*_matrix("ops.eye", N, M, k), dtype=as_dtype(dtype)))


def identity(n: int, dtype: Any = None) -> Any:
    """Return the `n` by `n` identity matrix."""
    return eye(n, dtype=dtype)


@creation
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    """Return an `N` by `M` matrix with ones on and below diagonal `k`."""
    return wrap(xumo.current_module().tri(*_matrix("ops.tri", N, M, k), dtype=as_dtype(dtype)))


def _matrix(owner: str, rows: Any, columns: Any, k: Any) -> tuple[int, int, int]:
    return (
        arguments.integer(owner, "N", plain_number(rows), 0),
        arguments.integer(owner, "M", plain_number(rows if columns is None else columns), 0),
        arguments.integer(owner, "k", plain_number(k)),
    )


@creation
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    """Count from `start` up to but not including `stop`; from 0 if only one bound is given."""
    if stop is None:
        start, stop = 0, start
    bounds = (start, stop, 1 if step is None else step)
    numbers = [plain_number(bound) for bound in bounds]
    for name, number in zip(("start", "stop", "step"), numbers, strict=True):
        arguments.number("ops.arange", name, number)
    if numbers[2] == 0:
        raise arguments.invalid("ops.arange", "step", "other than 0", step)
    dtype = promote(*bounds)[0].dtype if dtype is None else as_dtype(dtype)
    # Counted in 64 bits: float32 steps would drift.
    return wrap(xumo.current_module().arange(*numbers).astype(dtype, copy=False))


@operation
def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    """Return `num` evenly spaced values, and with `retstep` their spacing too."""
    num = arguments.integer("ops.linspace", "num", plain_number(num), 0)
    float_type = promote(start, stop, floating=True)[0].dtype
    dtype = float_type if dtype is None else as_dtype(dtype)
    first, last = to_tensor(start, "float64"), to_tensor(stop, "float64")
    intervals = num - 1 if endpoint else num
    step = (last - first) / max(intervals, 1)
    counts = reshape(arange(num), (num,) + (1,) * step.ndim)
    values = first + counts * step
    if endpoint and num > 1:
        values = where(counts == intervals, last, values)
    values = moveaxis(values if dtype.kind == "f" else floor(values), 0, axis).astype(dtype)
    if not retstep:
        return values
    step = step if intervals > 0 else step * float("nan")
    return values, step.astype(dtype if dtype.kind == "f" else float_type)


@operation
def meshgrid(*x: TensorLike, indexing: str = "xy") -> list[Tensor]:
    """Return a grid of coordinates for each vector; "xy" swaps the first two axes."""
    axes = list(range(len(x)))
    if arguments.choice("ops.meshgrid", "indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = axes[:2][::-1]
    vectors = [to_tensor(vector) for vector in x]
    shape = [vectors[axis].size for axis in axes]
    return [
        broadcast_to(reshape(vector, [n if i == axis else 1 for i, n in enumerate(shape)]), shape)
        for vector, axis in zip(vectors, axes, strict=True)
    ]
