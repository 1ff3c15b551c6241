"""NumPy's functions that make and rearrange arrays, for Values and for shapes that hold Sizes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dnn.core.errors import DNNShapeError
from dnn.exporting.onnx.values import FUNCTIONS, Size, Value, emit, integers, is_traced, samples

_F = TypeVar("_F", bound=Callable[..., Any])


def provided(function: _F) -> _F:
    """Let `function` stand for NumPy's of that name, less any trailing underscore."""
    FUNCTIONS[function.__name__.rstrip("_")] = function
    return function


@provided
def asarray(x: Any, dtype: Any = None) -> Any:
    if isinstance(x, Size):
        x = x.scalar()
    elif isinstance(x, list | tuple) and is_traced(x):
        items = [np.int32(item) if type(item) is int else asarray(item) for item in x]
        x = stack(items)
    if not isinstance(x, Value):
        return np.asarray(x, dtype)
    if dtype is None or x.dtype == dtype:
        return x
    return emit("Cast", [x], x.shape, dtype, to=np.dtype(dtype))


@provided
def astype(x: Any, dtype: Any, copy: bool = True) -> Any:
    return asarray(x, dtype)


@provided
def copy(x: Any) -> Any:
    return x


def broadcast_shapes(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        if len(set(map(samples, sizes))) > 1:
            raise DNNShapeError(f"The shapes {shapes} cannot be broadcast together.")
        result.append(sizes[0] if sizes else 1)
    return tuple(result)


def _sizes(shape: Any) -> tuple[Any, ...]:
    sizes = shape if isinstance(shape, Sequence) else (shape,)
    return tuple(n if isinstance(n, Size) else int(n) for n in sizes)


def _same(a: Any, b: Any) -> bool:
    """Tell whether two sizes are equal for certain."""
    return a is b or (not is_traced(a, b) and a == b)


def _same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(_same, a, b))


@provided
def reshape(x: Any, shape: Any, *more: Any) -> Any:
    asked = _sizes((shape, *more) if more else shape)
    if not is_traced(x, asked):
        return np.reshape(x, asked)
    x = asarray(x)
    shape = tuple(_remaining(x, asked) if _same(n, -1) else n for n in asked)
    if samples(math.prod(shape)) != samples(x.size):
        raise DNNShapeError(f"The shape {x.shape} cannot be made into {asked}.")
    while isinstance(x, Value) and x.node.kind == "Reshape":
        x = x.node.inputs[0]
    if _same_shape(x.shape, shape):
        return x
    if any(_same(n, 0) for n in shape):
        return emit("Reshape", [x, integers(shape)], shape, allowzero=1)
    # A constant shape lets a runtime fuse more: -1 stands for what is left, and 0 for no change.
    if sum(isinstance(n, Size) for n in shape) == 1:
        written = [-1 if isinstance(n, Size) else n for n in shape]
    else:
        kept = dict(enumerate(x.shape))
        written = [0 if is_traced(n) and n is kept.get(i) else n for i, n in enumerate(shape)]
    return emit("Reshape", [x, integers(written)], shape)


def _remaining(x: Any, shape: tuple[Any, ...]) -> Any:
    size = x.size // math.prod(n for n in shape if not _same(n, -1))
    unchanged = [n for n in x.shape if is_traced(n) and n == size]
    if len(unchanged) == 1:
        return unchanged[0]
    # The size of `x[:, :20]` is the same in all samples, but less for a shorter input.
    capped = any(is_traced(n) and len(set(n.samples)) == 1 for n in (*x.shape, *shape))
    return size if capped or len(set(samples(size))) > 1 else samples(size)[0]


@provided
def ravel(x: Any) -> Any:
    return reshape(x, -1)


@provided
def expand_dims(x: Any, axis: int) -> Any:
    axis %= x.ndim + 1
    return emit("Unsqueeze", [x, integers([axis])], (*x.shape[:axis], 1, *x.shape[axis:]))


def transposition(x: Any) -> tuple[Any, list[int]] | None:
    """If `x` is a transpose, return what of, and the order of the axes."""
    if isinstance(x, Value) and x.node.kind == "Transpose":
        return x.node.inputs[0], x.node.attributes["perm"]
    return None


@provided
def transpose(x: Any, axes: Sequence[int]) -> Any:
    if not isinstance(x, Value):
        return np.transpose(x, axes)
    order = [int(axis) % x.ndim for axis in axes]
    if earlier := transposition(x):
        x, order = earlier[0], [earlier[1][axis] for axis in order]
    if order == sorted(order):
        return x
    return emit("Transpose", [x], [x.shape[axis] for axis in order], perm=order)


@provided
def moveaxis(x: Any, source: int, destination: int) -> Any:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, order)


@provided
def broadcast_to(x: Any, shape: Any) -> Any:
    x, shape = asarray(x), _sizes(shape)
    if not is_traced(x, shape):
        return np.broadcast_to(x, shape)
    if broadcast_shapes(x.shape, shape) != shape:
        raise DNNShapeError(f"The shape {x.shape} cannot be broadcast to {shape}.")
    if _same_shape(x.shape, shape):
        return x
    if any(_same(n, 0) for n in shape):  # ONNX Runtime would drop an Expand from 1 to 0.
        x = np.zeros([1 if is_traced(n) else n for n in shape], x.dtype)
    given = (1,) * (len(shape) - x.ndim) + x.shape
    written = [1 if _same(m, n) else n for m, n in zip(given, shape, strict=True)]
    return emit("Expand", [x, integers(written)], shape)


@provided
def concatenate(xs: Sequence[Any], axis: int = 0) -> Any:
    dtype, axis = np.result_type(*(x.dtype for x in xs)), axis % xs[0].ndim
    shapes = [(*x.shape[:axis], *x.shape[axis + 1 :]) for x in xs]
    if any(shape != shapes[0] for shape in shapes):
        raise DNNShapeError(f"The shapes {[x.shape for x in xs]} differ outside axis {axis}.")
    shape = (*shapes[0][:axis], sum(x.shape[axis] for x in xs), *shapes[0][axis:])
    return emit("Concat", [asarray(x, dtype) for x in xs], shape, axis=axis)


@provided
def stack(xs: Sequence[Any], axis: int = 0) -> Any:
    return concatenate([np.expand_dims(x, axis) for x in xs], axis)


@provided
def full(shape: Any, value: Any, dtype: Any = None) -> Any:
    return broadcast_to(asarray(value, dtype), shape)


@provided
def zeros(shape: Any, dtype: Any = float) -> Any:
    return full(shape, 0, dtype)


@provided
def arange(*bounds: Any) -> Any:
    if not is_traced(bounds):
        return np.arange(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    fractional = any(isinstance(n, float) for n in (start, stop, step))
    dtype = "float64" if fractional else "int64"
    y = emit("Range", [asarray(n, dtype) for n in (start, stop, step)], (0,))
    lengths = [
        len(np.arange(*each)) for each in zip(*map(samples, (start, stop, step)), strict=True)
    ]
    y.shape = (stop if _same(start, 0) and _same(step, 1) else Size.of(y, 0, lengths),)
    return y


def pad(x: Any, margins: Sequence[Sequence[Any]], fill: float = 0) -> Any:
    """Surround `x` with `fill`, by a (before, after) for each axis."""
    widths = [pair[side] for side in (0, 1) for pair in margins]
    if all(_same(width, 0) for width in widths):
        return x
    shape = [n + before + after for n, (before, after) in zip(x.shape, margins, strict=True)]
    return emit("Pad", [x, integers(widths), np.array(fill, x.dtype)], shape)
