"""How each op of a record becomes ONNX operators.

An op that has no rule here is translated by running its own NumPy formula on Values. A heavy op is
never recorded, since its definition is. Whatever cannot be translated is listed in `REFUSED`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnn import ops
from dnn.export.onnx import formulas, indexing, shapes
from dnn.export.onnx.formulas import elementwise
from dnn.export.onnx.values import Refusal, emit, lacking, samples
from dnn.ir.keys import decode
from dnn.ir.op import Op


def translate(op: Op, arrays: Sequence[Any], options: dict[str, Any]) -> Any:
    """Return the results of an op, given Values and constants."""
    if op.name in RULES:
        return RULES[op.name](*arrays, **options)
    refusal = lacking(f"`{op.label}`")  # type: ignore[attr-defined]
    if op.name in REFUSED:
        raise refusal
    try:
        return op.forward(formulas.Module(), *arrays, **options)
    except (Refusal, AttributeError, TypeError) as error:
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
    if width == 1:
        return elementwise("Elu", x, alpha=float(height))
    return np.where(x > 0, x, height * np.expm1(np.minimum(x, 0) / width))


def _scatter(reduction: str) -> Callable[..., Any]:
    return lambda x, updates, rows: indexing.scattered(x, (rows,), updates, reduction)


RULES: dict[str, Callable[..., Any]] = {
    "relu": lambda x: elementwise("Relu", x) if x.dtype.kind == "f" else np.maximum(x, 0),
    "sigmoid": lambda x: elementwise("Sigmoid", x),
    "softplus": lambda x: elementwise("Softplus", x),
    "softmax": _softmax,
    "elu": _elu,
    "erf": lambda x: elementwise("Erf", x),
    "erfc": lambda x: 1 - elementwise("Erf", x),
    "ndtr": lambda x: (1 + elementwise("Erf", x / math.sqrt(2))) / 2,
    "sum": _sum,
    "mean": lambda x, axes, keepdims: formulas.reduce("ReduceMean", x, axes, None, keepdims),
    "reshape": shapes.reshape,
    "slice": lambda x, key: indexing.get_item(x, decode(key)),
    "gather": lambda x, *indices, key: indexing.get_item(x, decode(key, indices)),
    "gather_rows": lambda x, rows: indexing.take(x, rows, 0),
    "place": lambda x, key, shape: _add_at(x, decode(key), shape),
    "scatter_add": lambda x, *indices, key, shape: _add_at(x, decode(key, indices), shape),
    "slice_update": lambda x, updates, key: indexing.scattered(x, key, updates, "none"),
    "scatter_maximum": _scatter("max"),
    "scatter_minimum": _scatter("min"),
}
"""By name. Each takes the arrays and options of the op's formula."""


REFUSED: frozenset[str] = frozenset()
