"""Moving blocks of pixels into the channels, and back."""

import math
from typing import Any

from dnn.core import arguments
from dnn.core.errors import DNNShapeError
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.conversion import to_tensor
from dnn.ops.nn.windows import (
    Size,
    Window,
    check_data_format,
    check_margins,
    gather_windows,
    scatter_windows,
)
from dnn.ops.numpy.shapes import moveaxis, reshape, transpose
from dnn.ops.numpy.tiling import pad
from dnn.ops.primitive import operation


@operation
def space_to_depth(x: TensorLike, block_size: int, data_format: str = "channels_last") -> Any:
    """Make each square of `block_size` one pixel, with block_size^2 times the channels."""
    owner = "ops.space_to_depth"
    x, side = _with_axes(owner, x, 4), arguments.integer(owner, "block_size", block_size, 2)
    last = check_data_format(owner, data_format) == "channels_last"
    batch, height, width, channels = (x.shape[i] for i in ((0, 1, 2, 3) if last else (0, 2, 3, 1)))
    if height % side or width % side:
        raise DNNShapeError(
            f"{owner} expects a height and a width in multiples of {side}, but got shape {x.shape}."
        )
    rows, columns, depth = height // side, width // side, channels * side**2
    if last:
        x = transpose(reshape(x, (batch, rows, side, columns, side, channels)), (0, 1, 3, 2, 4, 5))
        return reshape(x, (batch, rows, columns, depth))
    x = transpose(reshape(x, (batch, channels, rows, side, columns, side)), (0, 1, 3, 5, 2, 4))
    return reshape(x, (batch, depth, rows, columns))


@operation
def depth_to_space(x: TensorLike, block_size: int, data_format: str = "channels_last") -> Any:
    """The inverse of `space_to_depth`, also known as pixel shuffle."""
    owner = "ops.depth_to_space"
    x, side = _with_axes(owner, x, 4), arguments.integer(owner, "block_size", block_size, 2)
    last = check_data_format(owner, data_format) == "channels_last"
    batch, rows, columns, depth = (x.shape[i] for i in ((0, 1, 2, 3) if last else (0, 2, 3, 1)))
    if depth % side**2:
        raise DNNShapeError(
            f"{owner} expects channels in a multiple of {side**2}, but got shape {x.shape}."
        )
    height, width, channels = rows * side, columns * side, depth // side**2
    if last:
        x = transpose(reshape(x, (batch, rows, columns, side, side, channels)), (0, 1, 3, 2, 4, 5))
        return reshape(x, (batch, height, width, channels))
    x = transpose(reshape(x, (batch, channels, side, side, rows, columns)), (0, 1, 4, 2, 5, 3))
    return reshape(x, (batch, channels, height, width))


@operation
def unfold(
    x: TensorLike, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
) -> TensorLike:
    """From (batch, channels, height, width), return (batch, channels * cells, positions)."""
    x = _with_axes("ops.unfold", x, 4)
    window, margins = _geometry("ops.unfold", kernel_size, dilation, padding, stride)
    padded = pad(moveaxis(x, 1, -1), [(0, 0), *[(n, n) for n in margins], (0, 0)])
    windows = transpose(gather_windows(padded, window), (0, 4, 3, 1, 2))
    batch, channels, cells, rows, columns = windows.shape
    return reshape(windows, (batch, channels * cells, rows * columns))


@operation
def fold(
    x: TensorLike,
    output_size: Size,
    kernel_size: Size,
    dilation: Size = 1,
    padding: Size = 0,
    stride: Size = 1,
) -> TensorLike:
    """The adjoint of `unfold`: windows that overlap add up."""
    x = _with_axes("ops.fold", x, 3)
    window, (top, left) = _geometry("ops.fold", kernel_size, dilation, padding, stride)
    height, width = arguments.positive_integers("ops.fold", "output_size", output_size, 2)
    sizes = height + 2 * top, width + 2 * left
    positions, cells = window.output_sizes(sizes), math.prod(window.size)
    if x.shape[1] % cells or x.shape[2] != math.prod(positions):
        raise DNNShapeError(
            f"ops.fold expects shape (batch, channels * {cells}, {math.prod(positions)}) for "
            f"these sizes, but got {x.shape}."
        )
    windows = reshape(x, (x.shape[0], x.shape[1] // cells, cells, *positions))
    padded = scatter_windows(transpose(windows, (0, 3, 4, 2, 1)), window, sizes)
    return moveaxis(padded[:, top : top + height, left : left + width], -1, 1)


def _geometry(
    owner: str, size: Size, dilation: Size, padding: Size, stride: Size
) -> tuple[Window, tuple[int, ...]]:
    named = {"kernel_size": size, "stride": stride, "dilation": dilation}
    sizes, strides, rates = (arguments.positive_integers(owner, *pair, 2) for pair in named.items())
    return Window(sizes, strides, "valid", rates), check_margins(owner, "padding", padding, 2)


def _with_axes(owner: str, x: TensorLike, rank: int) -> Tensor:
    tensor = to_tensor(x)
    if tensor.ndim != rank:
        raise DNNShapeError(f"{owner} expects {rank} axes, but got shape {tensor.shape}.")
    return tensor
