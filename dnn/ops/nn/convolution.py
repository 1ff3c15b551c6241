"""Convolution and pooling in one to three dimensions."""

import math
from typing import Any

from dnn import xumo
from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.ops.axes import along
from dnn.ops.conversion import promote, to_float
from dnn.ops.nn.correlation import CORRELATE, CORRELATE_CHANNELS, SPREAD, Sweep
from dnn.ops.nn.encoding import one_hot
from dnn.ops.nn.windows import (
    Size,
    Window,
    check_data_format,
    check_margins,
    from_channels_last,
    gather_windows,
    pads,
    spatial_rank,
    to_channels_last,
    transposed,
)
from dnn.ops.numpy import reductions
from dnn.ops.numpy.linear import matmul
from dnn.ops.numpy.logic import where
from dnn.ops.numpy.shapes import reshape, stack
from dnn.ops.numpy.tiling import repeat
from dnn.ops.primitive import operation


@operation
def conv(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: Size = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Size = 1,
) -> TensorLike:
    """Cross-correlate `inputs` with a `kernel` of shape (*size, channels / groups, filters)."""
    x, kernel, window, data_format = _sliding(
        "ops.conv", inputs, kernel, strides, padding, data_format, dilation_rate
    )
    groups, left_over = divmod(x.shape[-1], kernel.shape[-2])
    if not groups or left_over or kernel.shape[-1] % groups:
        raise _wrong_kernel("ops.conv", "channels / groups, filters", x, kernel)
    return from_channels_last(_correlate(x, kernel, window), data_format)


def _correlate(x: Tensor, kernel: Tensor, window: Window) -> TensorLike:
    (depth, filters), sizes = kernel.shape[-2:], x.shape[1:-1]
    groups = x.shape[-1] // depth
    sweep = Sweep(window, sizes, pads(window, sizes), window.output_sizes(sizes), groups)
    if groups == 1 and max(window.size + window.strides) == 1:
        return matmul(x, reshape(kernel, (depth, filters)))
    if groups == 1 or depth > 1:
        return CORRELATE(x, kernel, sweep=sweep)
    copies = x if filters == groups else repeat(x, filters // groups, -1)
    return CORRELATE_CHANNELS(copies, kernel, sweep=sweep)


@operation
def depthwise_conv(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: Size = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Size = 1,
) -> TensorLike:
    """Cross-correlate each channel alone, with a `kernel` of (*size, channels, multiplier)."""
    x, kernel, window, data_format = _sliding(
        "ops.depthwise_conv", inputs, kernel, strides, padding, data_format, dilation_rate
    )
    if kernel.shape[-2] != x.shape[-1]:
        raise _wrong_kernel("ops.depthwise_conv", "channels, multiplier", x, kernel)
    grouped = reshape(kernel, (*window.size, 1, -1))
    return from_channels_last(_correlate(x, grouped, window), data_format)


@operation
def separable_conv(
    inputs: TensorLike,
    depthwise_kernel: TensorLike,
    pointwise_kernel: TensorLike,
    strides: Size = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Size = 1,
) -> TensorLike:
    """Apply `depthwise_conv`, and then mix the channels with a `conv` of size 1."""
    y = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(y, pointwise_kernel, 1, "valid", data_format, dilation_rate)


@operation
def conv_transpose(
    inputs: TensorLike,
    kernel: TensorLike,
    strides: Size = 1,
    padding: str = "valid",
    output_padding: Size | None = None,
    data_format: str | None = None,
    dilation_rate: Size = 1,
) -> TensorLike:
    """Apply the adjoint of `conv`, with a `kernel` of shape (*size, filters, channels).

    Several sizes of input give `conv` one size of output; `output_padding` chooses among them.
    """
    owner = "ops.conv_transpose"
    x, kernel, window, data_format = _sliding(
        owner, inputs, kernel, strides, padding, data_format, dilation_rate
    )
    if kernel.shape[-1] != x.shape[-1]:
        raise _wrong_kernel(owner, "filters, channels", x, kernel)
    positions, extras = x.shape[1:-1], None
    if output_padding is not None:
        extras = check_margins(owner, "output_padding", output_padding, len(positions))
    sizes, margins = transposed(window, positions, extras)
    y = SPREAD(x, kernel, sweep=Sweep(window, sizes, margins, positions))
    return from_channels_last(y, data_format)


def _sliding(
    owner: str,
    inputs: TensorLike,
    kernel: TensorLike,
    strides: Size,
    padding: str,
    data_format: str | None,
    dilation_rate: Size,
) -> tuple[Tensor, Tensor, Window, str]:
    """Check a convolution's arguments, and put the channels last."""
    x, kernel = promote(inputs, kernel, floating=True)
    rank, data_format = spatial_rank(owner, x), check_data_format(owner, data_format)
    if kernel.ndim != x.ndim or not kernel.size:
        raise DNNShapeError(
            f"{owner} expects a kernel of {x.ndim} axes, none of them empty, for inputs of shape "
            f"{x.shape}, but got shape {kernel.shape}."
        )
    strides = arguments.positive_integers(owner, "strides", strides, rank)
    size = kernel.shape[:-2]
    window = Window.checked(owner, rank, "kernel", size, strides, padding, dilation_rate)
    return to_channels_last(x, data_format), kernel, window, data_format


def _wrong_kernel(owner: str, last_axes: str, x: Tensor, kernel: Tensor) -> DNNShapeError:
    return DNNShapeError(
        f"{owner} expects a kernel of shape (*size, {last_axes}) for inputs of {x.shape[-1]} "
        f"channels, but got shape {kernel.shape}."
    )


@operation
def max_pool(
    inputs: TensorLike,
    pool_size: Size,
    strides: Size | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> TensorLike:
    """Return each window's maximum. The first of equal maxima takes the gradient."""
    x, window, data_format = _pooling("max_pool", inputs, pool_size, strides, padding, data_format)
    return from_channels_last(_first_max(gather_windows(x, window, -math.inf), -2), data_format)


def _first_max(x: Tensor, axis: int) -> TensorLike:
    first = one_hot(reductions.argmax(x, axis), x.shape[axis], axis=axis, dtype="bool")
    return reductions.sum(where(first, x, 0), axis)


@operation
def average_pool(
    inputs: TensorLike,
    pool_size: Size,
    strides: Size | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> TensorLike:
    """Return each window's mean. Padding does not count."""
    name = "average_pool"
    x, window, data_format = _pooling(name, inputs, pool_size, strides, padding, data_format)
    inside = wrap(xumo.get_array_module(x.data).ones((1, *x.shape[1:-1], 1), x.dtype))
    total, count = (reductions.sum(gather_windows(part, window), -2) for part in (x, inside))
    return from_channels_last(total / count, data_format)


def _pooling(
    name: str, inputs: TensorLike, size: Any, strides: Any, padding: str, data_format: str | None
) -> tuple[Tensor, Window, str]:
    x, owner = to_float(inputs), f"ops.{name}"
    rank, data_format = spatial_rank(owner, x), check_data_format(owner, data_format)
    window = Window.checked(owner, rank, "pool_size", size, strides, padding, 1)
    return to_channels_last(x, data_format), window, data_format


@operation
def adaptive_max_pool(inputs: TensorLike, output_size: Size, data_format: str | None = None) -> Any:
    """`max_pool`, with windows that cut each axis as evenly as they can into `output_size`."""
    return _adaptive("ops.adaptive_max_pool", _first_max, inputs, output_size, data_format)


@operation
def adaptive_average_pool(
    inputs: TensorLike, output_size: Size, data_format: str | None = None
) -> TensorLike:
    """`average_pool`, with windows that cut each axis as evenly as they can into `output_size`."""
    return _adaptive("ops.adaptive_average_pool", reductions.mean, inputs, output_size, data_format)


def _adaptive(
    owner: str, reduce: Any, inputs: TensorLike, output_size: Size, data_format: str | None
) -> TensorLike:
    x, data_format = to_float(inputs), check_data_format(owner, data_format)
    counts = arguments.positive_integers(owner, "output_size", output_size, spatial_rank(owner, x))
    x = to_channels_last(x, data_format)
    for axis, count in enumerate(counts, 1):
        size = x.shape[axis]
        parts = [along(axis, i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        x = stack([reduce(x[part], axis) for part in parts], axis)
    return from_channels_last(x, data_format)
