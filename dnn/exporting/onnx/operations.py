"""The public functions that are translated whole, instead of through the ops that they record.

Each has a native operator that runtimes run faster, or code that needs known sizes. A rule returns
None to leave a case to that code.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn import ops
from dnn.core import arguments
from dnn.core.dtypes import EPSILON, as_dtype
from dnn.exporting.onnx import formulas, indexing, shapes, tails
from dnn.exporting.onnx.formulas import elementwise
from dnn.exporting.onnx.values import Size, emit, is_traced
from dnn.graph.context import context
from dnn.graph.tensor import Tensor
from dnn.ops.axes import many_axes
from dnn.ops.conversion import plain_number, promote, to_float, to_host, to_tensor

OPERATIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
"""For the function inside an operation, the rule that takes its arguments and returns a Value."""


def instead_of(operation: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda rule: OPERATIONS.setdefault(operation.__wrapped__, rule)


@instead_of(ops.zeros)
def _zeros(shape: Any, dtype: Any = None) -> Any:
    return shapes.full(shape, 0, as_dtype(dtype))


@instead_of(ops.ones)
def _ones(shape: Any, dtype: Any = None) -> Any:
    return shapes.full(shape, 1, as_dtype(dtype))


@instead_of(ops.zeros_like)
def _zeros_like(x: Any, dtype: Any = None) -> Any:
    return _full_like(x, 0, dtype)


@instead_of(ops.ones_like)
def _ones_like(x: Any, dtype: Any = None) -> Any:
    return _full_like(x, 1, dtype)


@instead_of(ops.full_like)
def _full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    x = to_tensor(x)
    value = to_tensor(fill_value, x.dtype if dtype is None else dtype)
    return shapes.broadcast_to(value._data, x.shape)


@instead_of(ops.arange)
def _arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    bounds = *((0, start) if stop is None else (start, stop)), 1 if step is None else step
    dtype = promote(*bounds)[0].dtype if dtype is None else as_dtype(dtype)
    return shapes.asarray(shapes.arange(*map(plain_number, bounds)), dtype)


def _diagonals(test: Any, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    rows, columns = (shapes.arange(plain_number(n)) for n in (N, N if M is None else M))
    return shapes.asarray(
        test(columns - np.expand_dims(rows, 1), shapes.asarray(k)), as_dtype(dtype)
    )


instead_of(ops.eye)(functools.partial(_diagonals, np.equal))
instead_of(ops.tri)(functools.partial(_diagonals, np.less_equal))


@instead_of(ops.matmul)
def _matmul(x1: Any, x2: Any) -> Any:
    a, b = promote(x1, x2)
    plain = min(a.ndim, b.ndim) > 1 and a.dtype.kind == "f"
    return formulas.matmul(a._data, b._data) if plain else None


@instead_of(ops.gelu)
def _gelu(x: Any, approximate: bool = True) -> Any:
    x = to_float(x)._data
    if context.exporter.opset >= 20:
        fast = elementwise("Gelu", x, approximate="tanh" if approximate else "none")
    elif approximate:
        return tails.gelu(x, True)
    else:
        fast = x * (1 + elementwise("Erf", x / math.sqrt(2))) * 0.5
    return tails.either(tails.gelu(x, approximate), fast)


@instead_of(ops.silu)
def _silu(x: Any) -> Any:
    x = to_float(x)._data
    return tails.either(x * tails.sigmoid(x), x * elementwise("Sigmoid", x))


@instead_of(ops.relu6)
def _relu6(x: Any) -> Any:
    x = to_tensor(x)._data
    return elementwise("Clip", x, *np.array([0, 6], x.dtype)) if x.dtype.kind == "f" else None


@instead_of(ops.leaky_relu)
def _leaky_relu(x: Any, negative_slope: Any = 0.2) -> Any:
    if not isinstance(negative_slope, int | float):
        return None
    return elementwise("LeakyRelu", to_float(x)._data, alpha=float(negative_slope))


def _parameters(x: Tensor, shape: tuple[Any, ...], *given: tuple[Any, float]) -> list[Any] | None:
    """Return each array, or its default where it is None, if all have this known shape."""
    if is_traced(shape):
        return None
    arrays = [
        np.full(shape, default, x.dtype) if value is None else to_tensor(value, x.dtype)._data
        for value, default in given
    ]
    return arrays if all(array.shape == shape for array in arrays) else None


@instead_of(ops.layer_normalization)
def _layer_normalization(
    x: Any, gamma: Any = None, beta: Any = None, axis: Any = -1, epsilon: Any = None, **others: Any
) -> Any:
    x = to_float(x)
    axes = sorted(many_axes("ops.layer_normalization", axis, x.ndim))
    if any(others.values()) or not axes or axes != list(range(axes[0], x.ndim)):
        return None
    parameters = _parameters(x, x.shape[axes[0] :], (gamma, 1), (beta, 0))
    settings = {"axis": axes[0] - x.ndim, "epsilon": float(EPSILON if epsilon is None else epsilon)}
    return parameters and emit("LayerNormalization", [x._data, *parameters], x.shape, **settings)


@instead_of(ops.batch_normalization)
def _batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    axis: int,
    offset: Any = None,
    scale: Any = None,
    epsilon: float = 1e-3,
) -> Any:
    x = to_float(x)
    parameters = _parameters(x, (x.shape[axis],), (scale, 1), (offset, 0), (mean, 0), (variance, 1))
    if not parameters or x.ndim < 2 or axis % x.ndim == 0:
        return None
    first = shapes.moveaxis(x._data, axis, 1)
    if shapes.transposition(first):  # Not worth two transposes.
        return None
    y = emit("BatchNormalization", [first, *parameters], first.shape, epsilon=float(epsilon))
    return shapes.moveaxis(y, 1, axis)


@instead_of(ops.tile)
def _tile(x: Any, repeats: Any) -> Any:
    x = to_tensor(x)._data
    counts = tuple(repeats) if isinstance(repeats, list | tuple) else (repeats,)
    extra = len(counts) - x.ndim
    pairs = list(zip((1,) * -extra + counts, (1,) * extra + x.shape, strict=True))
    spaced = shapes.reshape(x, [n for _, size in pairs for n in (1, size)])
    copies = shapes.broadcast_to(spaced, sum(pairs, ()))
    return shapes.reshape(copies, [math.prod(pair) for pair in pairs])


@instead_of(ops.repeat)
def _repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
    if not isinstance(repeats, Size):
        return None
    x, axis = (ops.ravel(x)._data, 0) if axis is None else (to_tensor(x)._data, axis)
    return indexing.take(x, shapes.arange(x.shape[axis] * repeats) // repeats, axis)


@instead_of(ops.slice)
def _slice(inputs: Any, start_indices: Any, shape: Any) -> Any:
    x = to_tensor(inputs)._data
    if not isinstance(start_indices, list | tuple):
        start_indices = to_host(start_indices).tolist()
    for axis, (start, size) in enumerate(zip(start_indices, shape, strict=True)):
        before = (slice(None),) * axis
        x = indexing.get_item(x, (*before, slice(start or None, None)))
        if not (arguments.is_integer(size) and size == -1):
            x = indexing.get_item(x, (*before, slice(None, size)))
    return x
