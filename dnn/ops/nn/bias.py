"""A bias and an activation as one op, for a GPU, where no plan folds them into their product."""

from typing import Any

from dnn.graph.tensor import Tensor, TensorLike
from dnn.ir.types import same_as_first
from dnn.ops.activation_gradient import ACTIVATE_BACKWARD
from dnn.ops.nn.activations import relu, relu6, tanh
from dnn.ops.primitive import Fused, Primitive
from dnn.runtime import kernels

_FUNCTIONS: dict[str, Any] = {"linear": lambda x: x, "relu": relu, "relu6": relu6, "tanh": tanh}

_COLUMN_TOTALS = Primitive(
    "column_totals",
    lambda xp, x: kernels.bias_gradient(x),
    infer=lambda x: x.with_shape(x.shape[-1:]),
)


def _definition(x: Tensor, bias: Tensor, activation: str) -> TensorLike:
    return _FUNCTIONS[activation](x + bias)


def _rule(dys: Any, ys: Any, xs: Any, needs: Any, activation: str) -> list[Any]:
    dx = dys[0] if activation == "linear" else ACTIVATE_BACKWARD(*ys, *dys, activation=activation)
    return [dx, _COLUMN_TOTALS(dx) if needs[1] else None]


ADD_BIAS = Fused(
    "add_bias",
    lambda xp, x, bias, activation: kernels.add_bias(x, bias, activation),
    _rule,
    definition=_definition,
    infer=same_as_first,
)
"""Of (x, a vector along its last axis), with an `activation`: linear, relu, relu6 or tanh."""
