"""Convolution in one to three dimensions."""

from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.conversion import promote
from dnn.ops.nn.correlation import CORRELATE, CORRELATE_CHANNELS, SPREAD
from dnn.ops.nn.windows import (
    Size,
    Sweep,
    Window,
    check_data_format,
    check_margins,
    from_channels_last,
    pads,
    spatial_rank,
    to_channels_last,
    transposed,
)
from dnn.ops.numpy.linear import matmul
from dnn.ops.numpy.shapes import reshape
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
    return _grouped(x, kernel, window, data_format)


@operation
def causal_conv(
    inputs: TensorLike, kernel: TensorLike, strides: Size, data_format: str, dilation_rate: Size
) -> TensorLike:
    """`conv`, with zeros in front, so that no output depends on a later input."""
    x, kernel, window, data_format = _sliding(
        "ops.conv", inputs, kernel, strides, "valid", data_format, dilation_rate
    )
    return _grouped(x, kernel, window._replace(padding="causal"), data_format)


def _grouped(x: Tensor, kernel: Tensor, window: Window, data_format: str) -> TensorLike:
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
    return (CORRELATE if groups == 1 or depth > 1 else CORRELATE_CHANNELS)(x, kernel, sweep=sweep)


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
