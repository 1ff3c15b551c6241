"""Activations and dropout."""

from dnn.core.errors import DNNValueError
from dnn.runtime.cuda.launch import Card
from dnn.runtime.cuda.operands import activation_code, read, read_optional
from dnn.runtime.kernels.types import Activation
from dnn.xumo import Array


def activate(x: Array, activation: Activation, addend: Array | None) -> Array:
    with Card("activate", x) as card:
        x, y = read(card, "x", x), card.empty(x.shape)
        addend, code = (
            read_optional(card, "addend", addend, x.shape),
            activation_code(card, activation),
        )
        card.launch("activate", y.size, x, addend, y, y.size, y.size, *code)
        return y


def activate_backward(y: Array, dy: Array, activation: Activation) -> Array:
    with Card("activate_backward", y) as card:
        y, dy, dx = read(card, "y", y), read(card, "dy", dy, y.shape), card.empty(y.shape)
        code = activation_code(card, activation)
        card.launch("activate_backward", dx.size, y, dy, dx, dx.size, *code)
        return dx


def dropout(x: Array, rate: float, key: int, first: int) -> Array:
    if not 0 <= rate < 1:
        raise DNNValueError(f"dropout: rate must be in [0, 1); got {rate!r}.")
    rate = float(rate)
    with Card("dropout", x) as card:
        x, y = read(card, "x", x), card.empty(x.shape)
        card.launch("dropout", y.size, x, y, y.size, key, first, int(rate * 2**32), 1 / (1 - rate))
        return y
