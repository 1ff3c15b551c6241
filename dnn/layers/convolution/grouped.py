"""`conv2d` and its gradients for a kernel that spans only a group of the channels."""

from typing import Any

from dnn import xumo
from dnn.runtime import kernels
from dnn.xumo import Array


def conv2d(x: Array, kernel: Array, bias: Array, *settings: Any) -> Array:
    """Run the depthwise kernel if each group is one channel, and else convolve group by group."""
    if kernel.shape[2] == 1:
        return kernels.depthwise_conv2d(x, _by_channel(kernel, x), bias, *settings)
    return _joined([kernels.conv2d(*group, *settings) for group in _groups(x, kernel, bias)])


def conv2d_backward(x: Array, kernel: Array, y: Array, dy: Array, *settings: Any) -> Any:
    """Return `(dx, dkernel, dbias)`, each None unless needed."""
    if kernel.shape[2] == 1:
        weights = _by_channel(kernel, x)
        dx, dkernel, dbias = kernels.depthwise_conv2d_backward(x, weights, y, dy, *settings)
        return dx, None if dkernel is None else dkernel.reshape(kernel.shape), dbias
    parts = [kernels.conv2d_backward(*group, *settings) for group in _groups(x, kernel, y, dy)]
    return tuple(map(_joined, zip(*parts, strict=True)))


def _by_channel(kernel: Array, x: Array) -> Array:
    return kernel.reshape(*kernel.shape[:2], x.shape[3], -1)


def _groups(x: Array, kernel: Array, *others: Array) -> list[list[Array]]:
    count = x.shape[3] // kernel.shape[2]

    def part(array: Array, group: int) -> Array:
        size = array.shape[-1] // count
        return array[..., group * size : (group + 1) * size]

    arrays = x, kernel, *others
    return [[a if a is None else part(a, group) for a in arrays] for group in range(count)]


def _joined(parts: Any) -> Array:
    return None if parts[0] is None else xumo.get_array_module(parts[0]).concatenate(parts, -1)
