"""How each op of a record becomes ONNX operators.

An op has a rule here, or its own NumPy formula is run on Values, or it is refused. A heavy op is
never recorded, since its definition is.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnn import ops
from dnn.exporting.onnx import formulas, indexing, shapes, tails
from dnn.exporting.onnx.formulas import elementwise
from dnn.exporting.onnx.values import emit, lacking, samples
from dnn.ir.keys import decode
from dnn.ir.op import Op


def translate(op: Op, arrays: Sequence[Any], options: dict[str, Any]) -> Any:
    """Return the results of an op, given Values and constants."""
    if op.name in RULES:
        return RULES[op.name](*arrays, **options)
    refusal = lacking(f"`{op.label}`")  # type: ignore[attr-defined]
    if op.name not in BY_FORMULA:
        raise refusal
    try:
        return op.forward(formulas.Module(), *arrays, **options)
    except (AttributeError, TypeError) as error:
        raise refusal from error


def _softmax(x: Any, axes: tuple[int, ...]) -> Any:
    if len(axes) == 1:
        return emit("Softmax", [x], x.shape, axis=axes[0])
    powers = np.exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


def _add_at(x: Any, key: Any, shape: tuple[Any, ...]) -> Any:
    spans = [
        p for p in key if isinstance(p, slice) and None not in (p.start, p.stop) and not p.step
    ]
    if x.dtype.kind == "f" and len(spans) == len(key) == len(shape):
        margins = [(p.start, n - p.stop) for p, n in zip(spans, shape, strict=True)]
        steady = [[samples(n)[0] if len(set(samples(n))) == 1 else n for n in m] for m in margins]
        if all(min(samples(n)) >= 0 for p in spans for n in (p.start, p.stop)) and all(
            min(samples(after)) >= 0 for _, after in margins
        ):
            return shapes.pad(x, steady)
    return indexing.scattered(shapes.zeros(shape, x.dtype), key, x, "add")


def _sum(x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    dtype = ops.sum(np.zeros(1, x.dtype)).dtype
    return formulas.reduce("ReduceSum", x, axes, dtype, keepdims)


def _elu(x: Any, height: float, width: float) -> Any:
    y = tails.elu(x, height, width)
    return tails.either(y, elementwise("Elu", x, alpha=float(height))) if width == 1 else y


def _window(corner: Any, sizes: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the index of a window whose corner may be known only when the file runs."""
    return tuple(
        shapes.reshape(shapes.arange(n), (n,) + (1,) * (len(sizes) - 1 - axis)) + corner[axis]
        for axis, n in enumerate(sizes)
    )


def _scatter(reduction: str) -> Callable[..., Any]:
    return lambda x, updates, rows: indexing.scattered(x, (rows,), updates, reduction)


RULES: dict[str, Callable[..., Any]] = {
    "relu": lambda x: elementwise("Relu", x) if x.dtype.kind == "f" else np.maximum(x, 0),
    "sigmoid": tails.sigmoid,
    "softplus": lambda x: elementwise("Softplus", x),
    "softmax": _softmax,
    "elu": _elu,
    "erf": lambda x: elementwise("Erf", x),
    "erfc": tails.erfc,
    "ndtr": tails.ndtr,
    "sum": _sum,
    "mean": lambda x, axes, keepdims: formulas.reduce("ReduceMean", x, axes, None, keepdims),
    "reshape": shapes.reshape,
    "slice": lambda x, key: indexing.get_item(x, decode(key)),
    "gather": lambda x, *indices, key: indexing.get_item(x, decode(key, indices)),
    "gather_rows": lambda x, rows: indexing.take(x, rows, 0),
    "place": lambda x, key, shape: _add_at(x, decode(key), shape),
    "scatter_add": lambda x, *indices, key, shape: _add_at(x, decode(key, indices), shape),
    "dynamic_slice": lambda x, corner, sizes: indexing.get_item(x, _window(corner, sizes)),
    "slice_update": lambda x, y, corner: indexing.scattered(x, _window(corner, y.shape), y, "none"),
    "scatter_set": _scatter("none"),
    "scatter_maximum": _scatter("max"),
    "scatter_minimum": _scatter("min"),
}
"""By name. Each takes the arrays and options of the op's formula."""

BY_FORMULA = frozenset(
    """
    alias detach shortcut snapshot copy cast broadcast_to transpose stack unstack concatenate split
    equal not_equal less less_equal greater greater_equal isclose where
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
    isnan isinf isfinite isposinf isneginf
    add subtract multiply divide floor_divide mod power maximum minimum matmul
    negative reciprocal square sqrt cbrt sign absolute floor ceil trunc round
    exp exp2 expm1 log log2 log10 log1p logaddexp hypot
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh
    max min any all argmax argmin finite_max prod cumsum sort argsort searchsorted
    bell sparsemax softsign squareplus bernoulli_log_prob
    """.split()  # noqa: SIM905
)
"""The ops whose formulas need no more of NumPy than `values.FUNCTIONS` has."""
