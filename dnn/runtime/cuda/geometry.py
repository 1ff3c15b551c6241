"""How a window slides over a batch of images."""

from typing import NamedTuple

from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.runtime.cuda.launch import Card
from dnn.runtime.cuda.operands import Shape, expect_rank
from dnn.runtime.kernels.types import Pads, Pair


class Axis(NamedTuple):
    """The window's path along the height or the width."""

    input: int
    output: int
    taps: int
    stride: int
    dilation: int
    pad_before: int
    pad_after: int


class Sliding(NamedTuple):
    """The window's path over one image."""

    channels: int
    rows: Axis
    columns: Axis

    def words(self) -> list[int]:
        """The struct of the same name, as a launch takes it."""
        return [self.channels, *self.rows, *self.columns]

    def input_shape(self, batch: int) -> Shape:
        """The shape of the images."""
        return (batch, self.rows.input, self.columns.input, self.channels)

    def output_shape(self, batch: int, channels: int) -> Shape:
        """The shape of the result."""
        return (batch, self.rows.output, self.columns.output, channels)


def slide(
    card: Card, shape: Shape, window: Pair, strides: Pair, pads: Pads, dilation: Pair = (1, 1)
) -> Sliding:
    """Check the settings of a convolution or a pooling of images of this shape."""
    expect_rank(card, "x", shape, 4)
    if len(pads) != 2:
        raise DNNValueError(f"{card.owner}: pads must be two pairs; got {pads!r}.")
    pairs = [("window", window, 1), ("strides", strides, 1), ("dilation", dilation, 1)]
    for name, pair, least in (*pairs, ("pads", pads[0], 0), ("pads", pads[1], 0)):
        if len(pair) != 2 or min(pair) < least:
            raise DNNValueError(
                f"{card.owner}: {name} must be two integers of at least {least}; got {pair!r}."
            )
    axes = []
    for size, taps, stride, spacing, (before, after) in zip(
        shape[1:3], window, strides, dilation, pads, strict=True
    ):
        extent, padded = (taps - 1) * spacing + 1, before + size + after
        if extent > padded:
            raise DNNShapeError(
                f"{card.owner}: the window's extent, {extent}, exceeds the padded input's, "
                f"{padded}."
            )
        output = (padded - extent) // stride + 1
        axes.append(Axis(size, output, taps, stride, spacing, before, after))
    return Sliding(shape[3], *axes)
