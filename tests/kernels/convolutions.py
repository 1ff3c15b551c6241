"""Checks that the CPU and the GPU share. `run(name, *arguments)` calls a kernel."""

import numpy as np

from tests.kernels import reference
from tests.kernels.helpers import assert_close, normal


def check_depthwise(run, image, window, multiplier, sliding, activation):
    """The reference is a full convolution whose kernel is zero between channels."""
    channels = image[-1]
    x, kernel, bias = normal(image, (*window, channels, multiplier), channels * multiplier)
    same = np.eye(channels)[:, :, None]
    full = (kernel[:, :, :, None] * same).reshape(*window, channels, bias.size)
    y = run("depthwise_conv2d", x, kernel, bias, *sliding, activation)
    assert_close(y, reference.activate(reference.conv2d(x, full, *sliding) + bias, activation))
    (dy,) = normal(y.shape, seed=1)
    dz = reference.activate_backward(y, dy, activation)
    dx, dfull, dbias = reference.conv2d_backward(x, full, dz, *sliding)
    dkernel = (dfull.reshape(*window, channels, channels, multiplier) * same).sum(axis=3)
    arguments = x, kernel, y, dy, *sliding, activation, True, True, True
    for pair in zip(
        run("depthwise_conv2d_backward", *arguments), (dx, dkernel, dbias), strict=True
    ):
        assert_close(*pair, 2e-5)


def check_transposed(run, image, window, channels, sliding, activation):
    """`image` is the shape of the output."""
    kernel, bias, dy = normal((*window, image[-1], channels), image[-1], image)
    kernel /= max(window[0] * window[1] * channels, 1) ** 0.5
    (x,) = normal(reference.conv2d(dy, kernel, *sliding).shape, seed=1)
    y = run("conv2d_transpose", x, kernel, bias, image[1:3], *sliding, activation)
    z = reference.conv2d_backward(dy, kernel, x, *sliding)[0] + bias
    assert_close(y, reference.activate(z, activation))
    dz = reference.activate_backward(y, dy, activation)
    dkernel = reference.conv2d_backward(dz, kernel, x, *sliding)[1]
    dx = run("conv2d", np.float32(dz), kernel, None, *sliding, "linear")
    assert_close(dx, reference.conv2d(dz, kernel, *sliding), 2e-5)
    arguments = np.float32(dz), kernel, None, x, *sliding, "linear", False, True, False
    assert_close(run("conv2d_backward", *arguments)[1], dkernel, 2e-5)
