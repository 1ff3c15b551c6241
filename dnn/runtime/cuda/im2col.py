"""The three convolutions as cuBLAS products of patches. Arrays are checked and not empty."""

from collections.abc import Iterator

from dnn.runtime.cuda.geometry import Sliding
from dnn.runtime.cuda.launch import Card
from dnn.xumo import Array

BUFFER_BYTES = 256 * 2**20
"""The most that patches take at once, unless those of a single image take more."""


def forward(card: Card, sliding: Sliding, x: Array, kernel: Array) -> Array:
    """The convolution, without a bias."""
    y = card.empty(sliding.output_shape(len(x), kernel.shape[3]))
    for images, patches in _patches(card, sliding, x, gather=True):
        card.cupy.dot(patches, _matrix(kernel), out=_matrix(y[images]))
    return y


def input_gradient(card: Card, sliding: Sliding, dy: Array, kernel: Array) -> Array:
    """The gradient with respect to the images."""
    dx = card.empty(sliding.input_shape(len(dy)))
    for images, patches in _patches(card, sliding, dx, gather=False):
        card.cupy.dot(_matrix(dy[images]), _matrix(kernel).T, out=patches)
        if not _is_pointwise(sliding):
            part = dx[images]
            card.launch("col2im", part.size, patches, part, part.size, sliding.words())
    return dx


def kernel_gradient(card: Card, sliding: Sliding, x: Array, dy: Array) -> Array:
    """The gradient with respect to the kernel."""
    total: Array = None
    for images, patches in _patches(card, sliding, x, gather=True):
        part = card.cupy.dot(patches.T, _matrix(dy[images]))
        total = part if total is None else total + part
    return total.reshape(sliding.rows.taps, sliding.columns.taps, sliding.channels, dy.shape[3])


def _matrix(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _is_pointwise(sliding: Sliding) -> bool:
    axes = (sliding.rows, sliding.columns)
    return all(axis.taps == axis.stride == 1 and axis.input == axis.output for axis in axes)


def _patches(card: Card, sliding: Sliding, x: Array, gather: bool) -> Iterator[tuple[slice, Array]]:
    """Each run of images, and a matrix for its patches, which `gather` fills."""
    if _is_pointwise(sliding):
        yield slice(None), _matrix(x)
        return
    pixels = sliding.rows.output * sliding.columns.output
    depth = sliding.rows.taps * sliding.columns.taps * sliding.channels
    step = min(max(BUFFER_BYTES // (4 * pixels * depth), 1), len(x))
    buffer = card.empty((step * pixels, depth))
    for start in range(0, len(x), step):
        images = slice(start, start + step)
        patches = buffer[: min(step, len(x) - start) * pixels]
        if gather:
            card.launch("im2col", patches.size, x[images], patches, patches.size, sliding.words())
        yield images, patches
