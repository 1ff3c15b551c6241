"""Activation functions, by name: `activations.get("relu")`."""

from collections.abc import Callable
from typing import Any

from dnn import ops
from dnn.core.registry import Registry
from dnn.graph import TensorLike
from dnn.ops.conversion import to_float
from dnn.ops.primitive import operation

__all__ = [
    "celu",
    "deserialize",
    "elu",
    "exponential",
    "gelu",
    "get",
    "glu",
    "hard_shrink",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "mish",
    "relu",
    "relu6",
    "selu",
    "serialize",
    "sigmoid",
    "silu",
    "soft_shrink",
    "softmax",
    "softplus",
    "softsign",
    "sparse_plus",
    "sparse_sigmoid",
    "sparsemax",
    "squareplus",
    "swish",
    "tanh",
    "tanh_shrink",
    "threshold",
]

_registry = Registry("activation")
serialize, deserialize = _registry.serialize, _registry.deserialize

celu = _registry.register()(ops.celu)
elu = _registry.register()(ops.elu)
glu = _registry.register()(ops.glu)
hard_shrink = _registry.register()(ops.hard_shrink)
hard_sigmoid = _registry.register()(ops.hard_sigmoid)
hard_silu = hard_swish = _registry.register("hard_swish")(ops.hard_silu)
hard_tanh = _registry.register()(ops.hard_tanh)
leaky_relu = _registry.register()(ops.leaky_relu)
log_sigmoid = _registry.register()(ops.log_sigmoid)
log_softmax = _registry.register()(ops.log_softmax)
relu6 = _registry.register()(ops.relu6)
selu = _registry.register()(ops.selu)
sigmoid = _registry.register()(ops.sigmoid)
silu = swish = _registry.register("swish")(ops.silu)
soft_shrink = _registry.register()(ops.soft_shrink)
softmax = _registry.register()(ops.softmax)
softplus = _registry.register()(ops.softplus)
softsign = _registry.register()(ops.softsign)
sparse_plus = _registry.register()(ops.sparse_plus)
sparse_sigmoid = _registry.register()(ops.sparse_sigmoid)
sparsemax = _registry.register()(ops.sparsemax)
squareplus = _registry.register()(ops.squareplus)
tanh = _registry.register()(ops.tanh)
tanh_shrink = _registry.register()(ops.tanh_shrink)
threshold = _registry.register()(ops.threshold)


@_registry.register()
def linear(x: TensorLike) -> TensorLike:
    """Return `x` unchanged."""
    return x


@_registry.register()
def relu(
    x: TensorLike,
    negative_slope: float = 0.0,
    max_value: float | None = None,
    threshold: float = 0.0,
) -> TensorLike:
    """Return x from `threshold` up to `max_value`, and `negative_slope * (x - threshold)` below."""
    x = ops.convert_to_tensor(x)
    if negative_slope and not threshold and max_value is None:
        return ops.leaky_relu(x, negative_slope)
    if max_value == 6 and not threshold:
        y = ops.relu6(x)  # As in Keras, this has no slope at 6.
    else:
        y = ops.where(x <= threshold, 0, x) if threshold else ops.relu(x)
        y = y if max_value is None else ops.clip(y, 0, max_value)
    return y - negative_slope * ops.relu(threshold - x) if negative_slope else y


@_registry.register()
def exponential(x: TensorLike) -> TensorLike:
    """Return e ** x."""
    return ops.exp(x)


@_registry.register()
def gelu(x: TensorLike, approximate: bool = False) -> TensorLike:
    """Return x * ndtr(x). Unlike `ops.gelu`, this is exact by default."""
    return ops.gelu(x, approximate)


@_registry.register()
@operation
def mish(x: TensorLike) -> TensorLike:
    """Return x * tanh(softplus(x))."""
    x = to_float(x)
    return x * ops.tanh(ops.softplus(x))


def get(identifier: Any) -> Callable[..., Any]:
    """Return the function that a name stands for; None is `linear`."""
    function: Callable[..., Any] = linear if identifier is None else _registry.get(identifier)
    return function
