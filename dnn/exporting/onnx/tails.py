"""Functions whose small values keep their digits.

ONNX Runtime's `Sigmoid`, `Erf`, `Gelu` and `Elu` are right to about 1e-7, and give 0 below that. A
logarithm or a quotient would make that an infinity.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnn.exporting.onnx.shapes import transposition
from dnn.exporting.onnx.values import Node, Value

# These add up many inputs, beside which so small an error is no more than their own rounding.
_PRODUCTS = ("Conv", "ConvTranspose", "GRU", "LSTM", "MatMul", "RNN")
# Beyond this, erfc underflows even in float64.
_FARTHEST = 26.5


def sigmoid(x: Any) -> Any:
    return np.reciprocal(1 + np.exp(-x))


def elu(x: Any, height: float, width: float) -> Any:
    return np.maximum(x, 0) + height * np.expm1(np.minimum(x, 0) / width)


def erfc(x: Any) -> Any:
    z = abs(x)
    t = 2 / (2 + z)
    u, (total, *others) = 2 * t - 1, _coefficients(11 if x.itemsize < 8 else 23)
    for coefficient in others:
        total = total * u + coefficient
    tail = t * np.exp(total - z * z)
    return np.where(x < 0, 2 - tail, tail)


@functools.cache
def _coefficients(degree: int) -> list[float]:
    """Fit log(erfc(z) / t) + z^2, which is smooth in t = 2 / (2 + z), by powers of 2t - 1."""

    def smooth(u: float) -> float:
        t = (u + 1) / 2
        z = 2 / t - 2
        return math.log(math.erfc(z) / t) + z * z

    span = [4 / (2 + _FARTHEST) - 1, 1]
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(smooth), degree, span)
    return list(map(float, series.convert(kind=np.polynomial.Polynomial).coef[::-1]))


def ndtr(x: Any) -> Any:
    return erfc(x / -math.sqrt(2)) / 2


def gelu(x: Any, approximate: bool) -> Any:
    if not approximate:
        return x * ndtr(x)
    return x * sigmoid(x * (1 + 0.044715 * x * x) * math.sqrt(8 / math.pi))


def either(precise: Any, fast: Any) -> Any:
    """Return `precise`, which `prefer_fast` may make `fast`. Both have one shape and type."""
    (kept, order), (other, its_order) = (transposition(y) or (y, None) for y in (precise, fast))
    if order == its_order:
        kept.node.fast = other.node
        kept.node.serial = max(kept.node.serial, other.node.serial)  # After the inputs of both.
    return precise


def prefer_fast(outputs: Sequence[Any]) -> None:
    """Use the runtime's own operator for each activation that only products read."""
    exposed = _reached(outputs, _PRODUCTS)
    for node in _reached(outputs, ()) - exposed:
        if fast := node.fast:
            node.kind, node.inputs, node.attributes = fast.kind, fast.inputs, fast.attributes


def _reached(outputs: Sequence[Any], barriers: Sequence[str]) -> set[Node]:
    found, pending = set(), [y.node for y in outputs if isinstance(y, Value)]
    while pending:
        if (node := pending.pop()) not in found and node.kind not in barriers:
            found.add(node)
            pending += [x.node for x in node.inputs if isinstance(x, Value)]
            pending += node.attributes["body"].captured if "body" in node.attributes else []
    return found
