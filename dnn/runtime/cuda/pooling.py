"""Max and average pooling."""

from dnn.core.errors import DNNValueError
from dnn.runtime.cuda.geometry import Sliding, slide
from dnn.runtime.cuda.launch import Card
from dnn.runtime.cuda.operands import Shape, expect_rank, read, read_optional
from dnn.runtime.kernels.types import Pads, Pair
from dnn.xumo import Array


def max_pool2d(x: Array, window: Pair, strides: Pair, pads: Pads) -> Array:
    return _pool("max_pool", x, window, strides, pads)


def average_pool2d(x: Array, window: Pair, strides: Pair, pads: Pads) -> Array:
    return _pool("average_pool", x, window, strides, pads)


def max_pool2d_backward(
    x: Array, y: Array, dy: Array, window: Pair, strides: Pair, pads: Pads, trend: Array | None
) -> Array:
    with Card("max_pool2d_backward", x) as card:
        sliding, pooled = _windows(card, x.shape, window, strides, pads)
        inputs = read(card, "x", x), read(card, "y", y, pooled), read(card, "dy", dy, pooled)
        trend, dx = read_optional(card, "trend", trend, (3, x.shape[3])), card.empty(x.shape)
        card.launch("max_pool_backward", dx.size, *inputs, trend, dx, dx.size, sliding.words())
        return dx


def average_pool2d_backward(
    x_shape: Shape, dy: Array, window: Pair, strides: Pair, pads: Pads
) -> Array:
    with Card("average_pool2d_backward", dy) as card:
        sliding, pooled = _windows(card, x_shape, window, strides, pads)
        dy, dx = read(card, "dy", dy, pooled), card.empty(x_shape)
        card.launch("average_pool_backward", dx.size, dy, dx, dx.size, sliding.words())
        return dx


def global_max_pool_backward(x: Array, y: Array, dy: Array) -> Array:
    with Card("global_max_pool_backward", x) as card:
        expect_rank(card, "x", x.shape, 3)
        pooled = x.shape[::2]
        inputs = read(card, "x", x), read(card, "y", y, pooled), read(card, "dy", dy, pooled)
        dx = card.empty(x.shape)
        threads = y.size if dx.size else 0
        card.launch("global_max_pool_backward", threads, *inputs, dx, y.size, *x.shape[1:])
        return dx


def _pool(name: str, x: Array, window: Pair, strides: Pair, pads: Pads) -> Array:
    with Card(f"{name}2d", x) as card:
        sliding, pooled = _windows(card, x.shape, window, strides, pads)
        x, y = read(card, "x", x), card.empty(pooled)
        card.launch(name, y.size, x, y, y.size, sliding.words())
        return y


def _windows(
    card: Card, shape: Shape, window: Pair, strides: Pair, pads: Pads
) -> tuple[Sliding, Shape]:
    sliding = slide(card, shape, window, strides, pads)
    for axis in (sliding.rows, sliding.columns):
        last_start = (axis.output - 1) * axis.stride - axis.pad_before
        if not axis.input or axis.pad_before >= axis.taps or last_start >= axis.input:
            raise DNNValueError(
                f"{card.owner}: a window would hold nothing but padding, with pads {pads} "
                f"around shape {shape}."
            )
    return sliding, sliding.output_shape(shape[0], sliding.channels)
