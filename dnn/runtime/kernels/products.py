"""The dense layer, and the packing of weights for inference."""

# mypy: warn-return-any=False

from dnn.runtime.kernels.dispatch import backends, cpu
from dnn.runtime.kernels.types import Activation, Array, Gradients


def dense(x: Array, kernel: Array, bias: Array | None, activation: Activation) -> Array:
    """`activation(x @ kernel + bias)`, for a two-dimensional `x`."""
    return backends[type(x)].dense(x, kernel, bias, activation)


def dense_backward(
    x: Array,
    kernel: Array,
    y: Array | None,
    dy: Array,
    activation: Activation,
    need_dx: bool,
    need_dkernel: bool,
    need_dbias: bool,
    earlier: Array | None = None,
) -> Gradients:
    """`(dx, dkernel, dbias)`, each None unless needed. A linear activation does not need `y`.

    `earlier` is added to `dx`.
    """
    return backends[type(x)].dense_backward(
        x, kernel, y, dy, activation, need_dx, need_dkernel, need_dbias, earlier
    )


def add_bias(x: Array, bias: Array, activation: Activation) -> Array:
    """`activation(x + bias)`, along the last axis. GPU only."""
    return backends[type(x)].add_bias(x, bias, activation)


def bias_gradient(dy: Array) -> Array:
    """The sum over all axes but the last, of which there is one at least. GPU only."""
    return backends[type(dy)].bias_gradient(dy)


def pack(kernel: Array) -> Array:
    """Lay out a dense or a convolution's kernel for the selected instruction set. CPU only."""
    return cpu.pack(kernel)


def packed_dense(
    packed: Array, bias: Array, activation: Activation, addend: Array | None, x: Array
) -> Array:
    """`activation(x @ kernel + bias + addend)`, along the last axis of `x`. CPU only."""
    return cpu.packed_dense(packed, bias, activation, addend, x)
