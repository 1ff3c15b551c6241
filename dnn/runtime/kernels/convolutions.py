"""Plain, depthwise and transposed convolutions."""

# mypy: warn-return-any=False

from dnn.runtime.kernels.dispatch import backends
from dnn.runtime.kernels.types import Activation, Array, Gradients, Pads, Pair


def conv2d(
    x: Array,
    kernel: Array,
    bias: Array | None,
    strides: Pair,
    pads: Pads,
    dilation: Pair,
    activation: Activation,
) -> Array:
    """Convolve with a kernel of shape (height, width, channels, filters), add and activate."""
    return backends[type(x)].conv2d(x, kernel, bias, strides, pads, dilation, activation)


def conv2d_backward(
    x: Array,
    kernel: Array,
    y: Array | None,
    dy: Array,
    strides: Pair,
    pads: Pads,
    dilation: Pair,
    activation: Activation,
    need_dx: bool,
    need_dkernel: bool,
    need_dbias: bool,
    earlier: Array | None = None,
) -> Gradients:
    """`(dx, dkernel, dbias)`, each None unless needed. A linear activation does not need `y`.

    `earlier` is added to `dx`.
    """
    return backends[type(x)].conv2d_backward(
        x,
        kernel,
        y,
        dy,
        strides,
        pads,
        dilation,
        activation,
        need_dx,
        need_dkernel,
        need_dbias,
        earlier,
    )


def depthwise_conv2d(
    x: Array,
    kernel: Array,
    bias: Array | None,
    strides: Pair,
    pads: Pads,
    dilation: Pair,
    activation: Activation,
) -> Array:
    """`conv2d` of each channel alone, with a kernel (height, width, channels, multiplier)."""
    return backends[type(x)].depthwise_conv2d(x, kernel, bias, strides, pads, dilation, activation)


def depthwise_conv2d_backward(
    x: Array,
    kernel: Array,
    y: Array | None,
    dy: Array,
    strides: Pair,
    pads: Pads,
    dilation: Pair,
    activation: Activation,
    need_dx: bool,
    need_dkernel: bool,
    need_dbias: bool,
) -> Gradients:
    """`(dx, dkernel, dbias)`, each None unless needed."""
    return backends[type(x)].depthwise_conv2d_backward(
        x, kernel, y, dy, strides, pads, dilation, activation, need_dx, need_dkernel, need_dbias
    )


def conv2d_transpose(
    x: Array,
    kernel: Array,
    bias: Array | None,
    sizes: Pair,
    strides: Pair,
    pads: Pads,
    dilation: Pair,
    activation: Activation,
) -> Array:
    """The adjoint of the `conv2d` that leads from images of `sizes` to `x`; add and activate."""
    return backends[type(x)].conv2d_transpose(
        x, kernel, bias, sizes, strides, pads, dilation, activation
    )
