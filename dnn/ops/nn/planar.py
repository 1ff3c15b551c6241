"""The primitives of convolution in one and two dimensions, as calls of the kernels."""

from collections.abc import Callable
from typing import Any

from dnn.ops.nn.windows import Sweep
from dnn.runtime import kernels
from dnn.xumo import Array

_INPUT_ONLY, _KERNEL_ONLY = (True, False, False), (False, True, False)


def on_planes(function: Callable[..., Array], formula: Callable[..., Array], axis: int) -> Any:
    """Return a `forward` that is `function` where the kernels fit, and `formula` elsewhere.

    To the kernels a sequence is an image of one row. `axis` is where the result has that row.
    """

    def forward(xp: Any, first: Array, second: Array, sweep: Sweep) -> Array:
        if first.ndim > 4 or not (first.size and kernels.fits(first)):
            return formula(xp, first, second, sweep)
        if first.ndim == 4:
            return function(xp, first, second, sweep)
        second = second[None] if axis else second[:, None]
        return function(xp, first[:, None], second, sweep).squeeze(axis)

    return forward


def _by_groups(xp: Any, function: Callable[..., Any], first: Array, second: Array, n: int) -> Array:
    if n == 1:
        return function(first, second)
    pairs = zip(_parts(first, n), _parts(second, n), strict=True)
    return xp.concatenate([function(*pair) for pair in pairs], -1)


def _parts(x: Array, count: int) -> list[Array]:
    size = x.shape[-1] // count
    return [x[..., start : start + size] for start in range(0, x.shape[-1], size)]


def correlate(xp: Any, x: Array, kernel: Array, sweep: Sweep) -> Array:
    def group(x: Array, kernel: Array) -> Array:
        return kernels.conv2d(x, kernel, None, *sweep.plane_settings, "linear")

    return _by_groups(xp, group, x, kernel, sweep.groups)


def spread(xp: Any, y: Array, kernel: Array, sweep: Sweep) -> Array:
    def group(y: Array, kernel: Array) -> Array:
        settings = sweep.plane_sizes, *sweep.plane_settings
        return kernels.conv2d_transpose(y, kernel, None, *settings, "linear")

    return _by_groups(xp, group, y, kernel, sweep.groups)


def weigh(xp: Any, x: Array, y: Array, sweep: Sweep) -> Array:
    def group(x: Array, y: Array) -> Array:
        unread = xp.empty((*sweep.plane_window, x.shape[-1], y.shape[-1]), x.dtype)
        settings = *sweep.plane_settings, "linear", *_KERNEL_ONLY
        return kernels.conv2d_backward(x, unread, None, y, *settings)[1]

    return _by_groups(xp, group, x, y, sweep.groups)


def correlate_channels(xp: Any, x: Array, kernel: Array, sweep: Sweep) -> Array:
    weights = kernel.reshape(*sweep.plane_window, sweep.groups, -1)
    return kernels.depthwise_conv2d(x, weights, None, *sweep.plane_settings, "linear")


def spread_channels(xp: Any, y: Array, kernel: Array, sweep: Sweep) -> Array:
    unread = xp.empty((len(y), *sweep.plane_sizes, sweep.groups), y.dtype)
    weights = kernel.reshape(*sweep.plane_window, sweep.groups, -1)
    settings = *sweep.plane_settings, "linear", *_INPUT_ONLY
    return kernels.depthwise_conv2d_backward(unread, weights, None, y, *settings)[0]


def weigh_channels(xp: Any, x: Array, y: Array, sweep: Sweep) -> Array:
    unread = xp.empty((*sweep.plane_window, sweep.groups, y.shape[-1] // sweep.groups), x.dtype)
    settings = *sweep.plane_settings, "linear", *_KERNEL_ONLY
    found: Array = kernels.depthwise_conv2d_backward(x, unread, None, y, *settings)[1]
    return found.reshape(*sweep.plane_window, 1, -1)
