"""Biases, and the packing of weights for inference."""

# mypy: warn-return-any=False

from dnn.runtime.kernels.dispatch import backends, cpu
from dnn.runtime.kernels.types import Activation, Array


def add_bias(x: Array, bias: Array, activation: Activation) -> Array:
    """`activation(x + bias)`, along the last axis. GPU only."""
    return backends[type(x)].add_bias(x, bias, activation)


def bias_gradient(dy: Array) -> Array:
    """The sum over all axes but the last, of which there is one at least. GPU only."""
    return backends[type(dy)].bias_gradient(dy)


def pack(kernel: Array) -> Array:
    """Lay out a dense or a convolution's kernel for the selected instruction set. CPU only."""
    return cpu.pack(kernel)
