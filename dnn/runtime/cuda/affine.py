"""Convolutions and biases. The bias and the activation after a product take one pass."""

import math

import numpy as np

from dnn.runtime.cuda import cudnn, im2col
from dnn.runtime.cuda.columns import column_totals, sum_rows
from dnn.runtime.cuda.elementwise import activate_backward
from dnn.runtime.cuda.geometry import Sliding, slide
from dnn.runtime.cuda.launch import Card
from dnn.runtime.cuda.operands import (
    Shape,
    activation_code,
    expect_rank,
    expect_shape,
    read,
    read_optional,
)
from dnn.runtime.kernels.types import Activation, Gradients, Pads, Pair
from dnn.xumo import Array


def conv2d(
    x: Array,
    kernel: Array,
    bias: Array | None,
    strides: Pair,
    pads: Pads,
    dilation: Pair,
    activation: Activation,
) -> Array:
    with Card("conv2d", x) as card:
        x, kernel = read(card, "x", x), read(card, "kernel", kernel)
        sliding, shape = _check_conv(card, x.shape, kernel, strides, pads, dilation)
        z = _convolve(card, im2col.forward, sliding, x, kernel, shape)
        return _finish(card, z, bias, activation)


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
    earlier: Array | None,
) -> Gradients:
    with Card("conv2d_backward", x) as card:
        x, kernel = read(card, "x", x), read(card, "kernel", kernel)
        sliding, shape = _check_conv(card, x.shape, kernel, strides, pads, dilation)
        dz = _before_activation(card, y, dy, shape, activation)
        dx = dkernel = None
        if need_dx:
            dx = _convolve(card, im2col.input_gradient, sliding, dz, kernel, x.shape)
            dx = _onto(card, dx, earlier)
        if need_dkernel:
            dkernel = _convolve(card, im2col.kernel_gradient, sliding, x, dz, kernel.shape)
        return dx, dkernel, column_totals(card, dz) if need_dbias else None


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
    with Card("conv2d_transpose", x) as card:
        x, kernel = read(card, "x", x), read(card, "kernel", kernel)
        sliding, shape = _check_transposed(card, x, kernel, sizes, strides, pads, dilation)
        z = _convolve(card, im2col.input_gradient, sliding, x, kernel, shape)
        return _finish(card, z, bias, activation)


def depthwise_conv2d(
    x: Array,
    kernel: Array,
    bias: Array | None,
    strides: Pair,
    pads: Pads,
    dilation: Pair,
    activation: Activation,
) -> Array:
    with Card("depthwise_conv2d", x) as card:
        x, kernel = read(card, "x", x), read(card, "kernel", kernel)
        sliding, shape = _check_conv(card, x.shape, kernel, strides, pads, dilation)
        z = card.empty((*shape[:3], x.shape[3] * shape[3]))
        card.launch("depthwise", z.size, x, kernel, z, z.size, shape[3], sliding.words())
        return _finish(card, z, bias, activation)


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
    with Card("depthwise_conv2d_backward", x) as card:
        x, kernel = read(card, "x", x), read(card, "kernel", kernel)
        sliding, shape = _check_conv(card, x.shape, kernel, strides, pads, dilation)
        dz = _before_activation(card, y, dy, (*shape[:3], x.shape[3] * shape[3]), activation)
        geometry = shape[3], sliding.words()
        dx = dkernel = None
        if need_dx:
            dx = card.empty(x.shape)
            card.launch("depthwise_backward", dx.size, dz, kernel, dx, dx.size, *geometry)
        if need_dkernel:
            dkernel = card.empty(kernel.shape)
            table = math.prod(shape[:3]), kernel.size
            sum_rows(card, table, ("depthwise_parts", x, dz, *geometry), ("total_finish", dkernel))
        return dx, dkernel, column_totals(card, dz) if need_dbias else None


def add_bias(x: Array, bias: Array, activation: Activation) -> Array:
    with Card("add_bias", x) as card:
        x, bias, y = read(card, "x", x), read(card, "bias", bias, x.shape[-1:]), card.empty(x.shape)
        code = activation_code(card, activation)
        card.launch("activate", y.size, x, bias, y, y.size, bias.size, *code)
        return y


def bias_gradient(dy: Array) -> Array:
    with Card("bias_gradient", dy) as card:
        return column_totals(card, read(card, "dy", dy))


def _check_conv(
    card: Card, images: Shape, kernel: Array, strides: Pair, pads: Pads, dilation: Pair
) -> tuple[Sliding, Shape]:
    expect_rank(card, "kernel", kernel.shape, 4)
    window, filters = kernel.shape[:2], kernel.shape[3]
    sliding = slide(card, images, window, strides, pads, dilation)
    expect_shape(card, "kernel", kernel, (*window, sliding.channels, filters))
    return sliding, sliding.output_shape(images[0], filters)


def _check_transposed(
    card: Card, x: Array, kernel: Array, sizes: Pair, strides: Pair, pads: Pads, dilation: Pair
) -> tuple[Sliding, Shape]:
    expect_rank(card, "kernel", kernel.shape, 4)
    images = *x.shape[:1], *sizes, kernel.shape[2]
    sliding, shape = _check_conv(card, images, kernel, strides, pads, dilation)
    expect_shape(card, "x", x, shape)
    return sliding, images


def _convolve(
    card: Card, default: cudnn.Convolution, sliding: Sliding, a: Array, b: Array, shape: Shape
) -> Array:
    if not (a.size and b.size):
        return card.cupy.zeros(shape, np.float32)
    result = cudnn.convolve(card, default, sliding, a, b, shape)
    return default(card, sliding, a, b) if result is None else result


def _finish(card: Card, z: Array, bias: Array | None, activation: Activation) -> Array:
    """Add the bias to a new product and activate it, in place."""
    z, bias = read(card, "z", z), read_optional(card, "bias", bias, z.shape[-1:])
    code = activation_code(card, activation)
    if code[0] or bias is not None:
        card.launch("activate", z.size, z, bias, z, z.size, z.shape[-1], *code)
    return z


def _onto(card: Card, dx: Array, earlier: Array | None) -> Array:
    if earlier is not None:
        dx += read(card, "earlier", earlier, dx.shape)
    return dx


def _before_activation(
    card: Card, y: Array | None, dy: Array, shape: Shape, activation: Activation
) -> Array:
    dy = read(card, "dy", dy, shape)
    if not activation_code(card, activation)[0]:
        return dy
    return activate_backward(read(card, "y", y, shape), dy, activation)
