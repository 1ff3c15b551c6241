"""Pooling in one to three dimensions. Padding never takes part in a maximum or a mean."""

import functools
import math
from typing import Any, NamedTuple

from dnn import xumo
from dnn.core import arguments
from dnn.graph.tensor import Tensor, TensorLike, wrap
from dnn.ir.types import ArrayType, same_as_first
from dnn.ops.axes import along
from dnn.ops.conversion import to_float
from dnn.ops.nn.encoding import one_hot
from dnn.ops.nn.windows import (
    Size,
    Sizes,
    Window,
    check_data_format,
    from_channels_last,
    gather_windows,
    spatial_rank,
    to_channels_last,
)
from dnn.ops.numpy import reductions
from dnn.ops.numpy.logic import where
from dnn.ops.numpy.shapes import reshape, stack
from dnn.ops.primitive import BROADCAST_TO, Fused, Primitive, has_kernels, operation
from dnn.runtime import kernels
from dnn.runtime.kernels.dispatch import cpu
from dnn.xumo import Array


@operation
def max_pool(
    inputs: TensorLike,
    pool_size: Size,
    strides: Size | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> TensorLike:
    """Return each window's maximum. The first of equal maxima takes the gradient."""
    return _pool(_MAX_POOL, inputs, pool_size, strides, padding, data_format)


@operation
def average_pool(
    inputs: TensorLike,
    pool_size: Size,
    strides: Size | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> TensorLike:
    """Return each window's mean. Padding does not count."""
    return _pool(_AVERAGE_POOL, inputs, pool_size, strides, padding, data_format)


def sliding(
    owner: str, inputs: TensorLike, size: Any, strides: Any, padding: str, data_format: str | None
) -> tuple[Tensor, Window, str]:
    """Check a pooling's arguments, and put the channels last."""
    x = to_float(inputs)
    rank, data_format = spatial_rank(owner, x), check_data_format(owner, data_format)
    window = Window.checked(owner, rank, "pool_size", size, strides, padding, 1)
    x = to_channels_last(x, data_format)
    window.output_sizes(x.shape[1:-1])
    return x, window, data_format


def _pool(op: Fused, *settings: Any) -> TensorLike:
    x, window, data_format = sliding(op.label, *settings)
    if x.ndim == 5 and has_kernels(x):  # A volume is pooled plane by plane, and then across planes.
        size, strides = window.size, window.strides
        x = op(x, window=window._replace(size=(1, *size[1:]), strides=(1, *strides[1:])))
        window = window._replace(size=(size[0], 1, 1), strides=(strides[0], 1, 1))
    return from_channels_last(op(x, window=window), data_format)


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


def _first_max(x: Tensor, axis: int) -> TensorLike:
    first = one_hot(reductions.argmax(x, axis), x.shape[axis], axis=axis, dtype="bool")
    return reductions.sum(where(first, x, 0), axis)


def _means(x: Tensor, window: Window) -> TensorLike:
    total = reductions.sum(gather_windows(x, window), -2)
    if window.padding == "valid":
        return total / math.prod(window.size)
    inside = wrap(xumo.Device.of(x).xm.ones((1, *x.shape[1:-1], 1), x.dtype))
    return total / reductions.sum(gather_windows(inside, window), -2)


class _Planes(NamedTuple):
    """A pooling as the kernels see it: of images, with their (window, strides, pads)."""

    given: Sizes
    pooled: Sizes
    settings: tuple[Any, Any, Any]


@functools.lru_cache(maxsize=1024)
def _planes(window: Window, shape: Sizes) -> _Planes:
    """Of a volume, the window must be one cell along the first axis, or along both others."""
    sizes, result = shape[1:-1], _pooled_shape(window, shape)
    axes = [(1, 1, (0, 0)), *zip(*window.pooling_settings(sizes), strict=True)]
    if len(sizes) == 3 and axes[1][:2] != (1, 1):
        axes = [axes[1], axes[0]]
        given, pooled = ((*s[:2], s[2] * s[3], s[4]) for s in (shape, result))
    else:
        given, pooled = (_as_images(s) for s in (shape, result))
    size, strides, margins = zip(*axes[-2:], strict=True)
    return _Planes(given, pooled, (size, strides, margins))


def _as_images(shape: Sizes) -> Sizes:
    return (shape[0], 1, *shape[1:]) if len(shape) == 3 else (math.prod(shape[:-3]), *shape[-3:])


def _pooled_shape(window: Window, shape: Sizes) -> Sizes:
    return shape[0], *window.output_sizes(shape[1:-1]), shape[-1]


def _pooled_type(x: ArrayType, window: Window) -> ArrayType:
    return x.with_shape(_pooled_shape(window, x.shape))


def _local(name: str, rule: Any, definition: Any) -> Fused:
    def forward(xp: Any, x: Array, window: Window) -> Array:
        planes = _planes(window, x.shape)
        y = getattr(kernels, f"{name}2d")(x.reshape(planes.given), *planes.settings)
        return y.reshape(_pooled_shape(window, x.shape))

    def kernel(x: ArrayType, window: Window) -> Any:
        given, _, settings = _planes(window, x.shape)
        return _on_images(f"{name}2d", x.shape, given, settings)

    op = Fused(name, forward, rule, definition=definition, infer=_pooled_type)
    op.kernel = kernel
    return op


def _on_images(name: str, shape: Sizes, images: Sizes, settings: Any) -> Any:
    """Return a kernel of the extension, as a function of an array of `shape`."""
    pool, (size, strides, margins) = getattr(cpu, name), settings
    if shape == images:
        return lambda x: pool(x, size, strides, margins)
    return lambda x: pool(x.reshape(images), size, strides, margins)


def _gradient(name: str, forward: Any, infer: Any = same_as_first) -> Primitive:
    op = Primitive(name, forward, infer=infer)
    op.kernel = lambda *types, **options: functools.partial(forward, None, **options)
    return op


def _max_pool_backward(xp: Any, x: Array, y: Array, dy: Array, window: Window) -> Array:
    given, pooled, settings = _planes(window, x.shape)
    arrays = x.reshape(given), y.reshape(pooled), dy.reshape(pooled)
    return kernels.max_pool2d_backward(*arrays, *settings).reshape(x.shape)


def _average_pool_backward(xp: Any, dy: Array, window: Window, shape: Sizes) -> Array:
    given, pooled, settings = _planes(window, shape)
    return kernels.average_pool2d_backward(given, dy.reshape(pooled), *settings).reshape(shape)


_MAX_POOL_BACKWARD = _gradient("max_pool_backward", _max_pool_backward)
_MAX_POOL = _local(
    "max_pool",
    lambda dys, ys, xs, needs, window: [_MAX_POOL_BACKWARD(*xs, *ys, *dys, window=window)],
    lambda x, window: _first_max(gather_windows(x, window, -math.inf), -2),
)

_AVERAGE_POOL_BACKWARD = _gradient(
    "average_pool_backward", _average_pool_backward, lambda dy, window, shape: dy.with_shape(shape)
)
_AVERAGE_POOL = _local(
    "average_pool",
    lambda dys, ys, xs, needs, window: [
        _AVERAGE_POOL_BACKWARD(*dys, window=window, shape=xs[0].shape)
    ],
    _means,
)


def _whole(shape: Sizes) -> tuple[Sizes, tuple[Any, Any, Any]]:
    """Return the shape of images with the same pixels, and one window over all of them."""
    sizes = math.prod(shape[1:-2]), shape[-2]
    return (shape[0], *sizes, shape[-1]), (sizes, sizes, ((0, 0), (0, 0)))


def _global(name: str, kernel: str, rule: Any, reduce: Any) -> Fused:
    """Return the op that takes (batch, *sizes, channels) to (batch, channels)."""

    def forward(xp: Any, x: Array) -> Array:
        images, settings = _whole(x.shape)
        return getattr(kernels, kernel)(x.reshape(images), *settings).reshape(len(x), -1)

    op = Fused(
        name,
        forward,
        rule,
        definition=lambda x: reduce(x, tuple(range(1, x.ndim - 1))),
        infer=lambda x: x.with_shape((x.shape[0], x.shape[-1])),
    )
    op.kernel = lambda x: _on_images(kernel, x.shape, *_whole(x.shape))
    return op


def _global_max_pool_backward(xp: Any, x: Array, y: Array, dy: Array) -> Array:
    positions = x.reshape(len(x), -1, x.shape[-1])
    return kernels.global_max_pool_backward(positions, y, dy).reshape(x.shape)


def _share_out(dys: Any, ys: Any, xs: Any, needs: Any) -> list[Any]:
    (dy,), (x,) = dys, xs
    shares = reshape(dy / math.prod(x.shape[1:-1]), (x.shape[0], *(1,) * (x.ndim - 2), x.shape[-1]))
    return [BROADCAST_TO(shares, shape=x.shape)]


_GLOBAL_MAX_POOL_BACKWARD = _gradient("global_max_pool_backward", _global_max_pool_backward)
GLOBAL_MAX_POOL = _global(
    "global_max_pool",
    "max_pool2d",
    lambda dys, ys, xs, needs: [_GLOBAL_MAX_POOL_BACKWARD(*xs, *ys, *dys)],
    reductions.max,
)

_MAX_POOL._selects = GLOBAL_MAX_POOL._selects = True

GLOBAL_AVERAGE_POOL = _global("global_average_pool", "average_pool2d", _share_out, reductions.mean)
