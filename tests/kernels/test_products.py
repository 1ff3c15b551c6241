"""Dense layers and convolutions."""

import itertools

import numpy as np
import pytest

import dnn
from dnn.runtime import kernels
from tests.kernels import reference
from tests.kernels.helpers import (
    ACTIVATIONS,
    NO_PADS,
    SAME_PADS,
    assert_close,
    normal,
    on_every_instruction_set,
    sample_calls,
)
from tests.kernels.programs import cpu, multiply

pytestmark = on_every_instruction_set


def check_dense(batch, inputs, units, activation, use_bias=True):
    x, kernel, bias, dy = normal((batch, inputs), (inputs, units), units, (batch, units))
    kernel /= max(inputs, 1) ** 0.5
    y = multiply(x, kernel, bias if use_bias else None, None, activation)
    assert_close(y, reference.activate(x.astype(float) @ kernel + bias * use_bias, activation))
    dz = reference.activate_backward(y, dy, activation)
    found = kernels.activate_backward(y, dy, activation)
    assert_close(multiply(found, kernel.T), dz @ kernel.T, 2e-5)
    assert_close(multiply(x.T, found), x.T @ dz, 2e-5)


def check_conv(image, window, filters, strides, pads, dilation, activation):
    x, kernel, bias = normal(image, (*window, image[-1], filters), filters)
    kernel /= max(window[0] * window[1] * image[-1], 1) ** 0.5
    geometry = (strides, pads, dilation)
    y = kernels.conv2d(x, kernel, bias, *geometry, activation)
    assert_close(y, reference.activate(reference.conv2d(x, kernel, *geometry) + bias, activation))
    (dy,) = normal(y.shape, seed=1)
    dz = reference.activate_backward(y, dy, activation)
    gradients = kernels.conv2d_backward(x, kernel, y, dy, *geometry, activation, True, True, True)
    expected = reference.conv2d_backward(x, kernel, dz, *geometry)
    for pair in zip(gradients, expected, strict=True):
        assert_close(*pair, 2e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (32, 32, 64),
        (1, 700, 256),
        (128, 784, 256),
        (259, 513, 131),
        (2000, 3, 1),
        (7, 40, 1100),
    ],
    ids=str,
)
def test_dense(shape, activation):
    check_dense(*shape, activation)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(0, 4, 3), (4, 0, 3), (4, 3, 0), (1200, 0, 5)], ids=str)
def test_an_empty_product(shape, activation):
    """The matmul instruction takes no empty view, so a plan has to do without it."""
    batch, inputs, units = shape
    x, kernel, bias = arrays = normal((batch, inputs), (inputs, units), units)
    tensors = [dnn.Tensor(array, requires_grad=True) for array in arrays]
    y = dnn.activations.get(activation)(tensors[0] @ tensors[1] + tensors[2])
    gradients = dnn.grad(dnn.ops.sum(y), tensors)
    assert_close(y.numpy(), reference.activate(x.astype(float) @ kernel + bias, activation))
    dz = reference.activate_backward(y.numpy(), np.ones(y.shape), activation)
    for actual, expected in zip(gradients, (dz @ kernel.T, x.T @ dz, dz.sum(0)), strict=True):
        assert_close(actual.numpy(), expected, 2e-5)


def test_dense_at_every_edge_of_a_tile():
    for batch, units in itertools.product(range(1, 10), (1, 3, 4, 8, 10, 16, 17, 33, 48, 64, 67)):
        check_dense(batch, batch + 3, units, "relu", use_bias=units % 2)


@pytest.mark.parametrize(
    ("image", "window", "filters", "strides", "pads"),
    [
        ((9, 28, 28, 1), (3, 3), 16, (1, 1), NO_PADS),
        ((5, 32, 32, 3), (3, 3), 16, (1, 1), SAME_PADS),
        ((6, 16, 16, 16), (3, 3), 32, (2, 2), ((0, 1), (0, 1))),
        ((6, 16, 16, 32), (1, 1), 64, (2, 2), NO_PADS),
        ((1, 90, 300, 3), (7, 7), 8, (2, 2), ((3, 3), (3, 3))),
        ((3, 4, 4, 130), (3, 3), 150, (1, 1), SAME_PADS),
        ((300, 1, 1, 5), (3, 3), 7, (1, 1), SAME_PADS),
        ((0, 5, 5, 3), (3, 3), 4, (1, 1), SAME_PADS),
        ((2, 5, 5, 0), (3, 3), 4, (1, 1), SAME_PADS),
        ((2, 5, 5, 3), (3, 3), 0, (1, 1), SAME_PADS),
        ((2, 0, 5, 3), (2, 2), 4, (1, 1), SAME_PADS),
    ],
    ids=str,
)
def test_conv2d(image, window, filters, strides, pads):
    check_conv(image, window, filters, strides, pads, (1, 1), "relu")


@pytest.mark.parametrize("seed", range(60))
def test_conv2d_with_random_geometry(seed):
    rng = np.random.default_rng(seed)
    window, strides, dilation = rng.integers(1, (6, 4, 4), (2, 3)).T
    pads = rng.integers(0, 5, (2, 2))
    sides = np.maximum((window - 1) * dilation + 1 - pads.sum(axis=1), 1) + rng.integers(0, 14, 2)
    channels, filters = rng.choice((1, 2, 3, 8, 16, 17, 35), 2)
    image = (rng.integers(1, 6), *sides, channels)
    geometry = (strides.tolist(), pads.tolist(), dilation.tolist())
    check_conv(image, window, filters, *geometry, ACTIVATIONS[seed % 3])


def test_only_the_needed_gradients_are_made():
    backward, arguments = kernels.conv2d_backward, sample_calls()["conv2d_backward"][:-3]
    everything = backward(*arguments, True, True, True)
    for needs in itertools.product((False, True), repeat=3):
        for need, actual, full in zip(needs, backward(*arguments, *needs), everything, strict=True):
            assert np.array_equal(actual, full) if need else actual is None


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_reaches_its_own_row_only(activation):
    x, kernel = normal((13, 5), (5, 67))
    x[3, 2] = np.nan
    y = multiply(x, kernel, activation=activation)
    assert np.isnan(y[3]).all()
    assert np.isnan(y).sum() == 67


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(1, 1031, 67), (13, 777, 10), (128, 784, 259), (5, 9001, 1)])
def test_dense_with_weights_that_outweigh_the_batch(shape, activation):
    """These are shared out by rows of the weights, which splits the sums."""
    check_dense(*shape, activation, use_bias=activation != "relu")


@pytest.mark.parametrize("activation", ["linear", "relu", "tanh"])
@pytest.mark.parametrize("shape", [(521, 70, 259), (777, 301, 67), (600, 1, 64)], ids=str)
def test_dense_with_a_batch_that_outweighs_the_weights(shape, activation):
    """These go band by band, and the kernel's gradient is a sum over each thread's samples."""
    rows_a_thread, inputs, units = shape
    check_dense(rows_a_thread * kernels.num_threads(), inputs, units, activation)


def test_a_tall_gradient_is_added_to_an_earlier_one():
    earlier, kernel, dy = normal((1001, 131), (131, 270), (1001, 270))
    dx = multiply(dy, kernel.T, addend=earlier)
    assert_close(dx, dy.astype(float) @ kernel.T + earlier)


@pytest.mark.parametrize("activation", ["linear", "relu", "gelu"])
@pytest.mark.parametrize(
    ("rows", "inputs", "units"),
    [
        (1, 700, 261),
        (1, 5, 64),
        (6, 17, 1),
        (61, 600, 140),
        (149, 400, 700),
        (1001, 300, 140),
    ],
)
def test_packed_dense(rows, inputs, units, activation):
    x, kernel, bias, addend = normal((rows, inputs), (inputs, units), units, (rows, units))
    z = x.astype(float) @ kernel + bias
    for extra in (None, addend):
        y = multiply(x, kernels.pack(kernel), bias, extra, activation, units)
        assert_close(y, reference.activate(z if extra is None else z + extra, activation))


@pytest.mark.parametrize(("channels", "filters"), [(1, 16), (5, 3), (300, 70)])
def test_packed_conv2d(channels, filters):
    x, kernel, bias = normal((2, 7, 6, channels), (3, 2, channels, filters), filters)
    geometry = (2, 1), ((1, 1), (0, 1)), (1, 1)
    z = reference.conv2d(x, kernel, *geometry) + bias
    (addend,) = normal(z.shape)
    y = cpu.packed_conv2d(kernels.pack(kernel), bias, "relu", *geometry, addend, x)
    assert_close(y, reference.activate(z + addend, "relu"))


@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.parametrize(("stride", "filters"), [(1, 33), (2, 5), (1, 0)])
def test_an_earlier_gradient_is_added(window, stride, filters):
    x, earlier, kernel = normal((3, 12, 13, 35), (3, 12, 13, 35), (window, window, 35, filters))
    geometry = (stride, stride), SAME_PADS, (1, 1)
    (dy,) = normal(reference.conv2d(x, kernel, *geometry).shape)
    options = "linear", True, False, False
    dx = kernels.conv2d_backward(x, kernel, None, dy, *geometry, *options, earlier)[0]
    assert_close(dx, reference.conv2d_backward(x, kernel, dy, *geometry)[0] + earlier)
    if filters:
        dx = multiply(dy[:, 1, 1], kernel[0, 0].T, addend=x[:, 0, 0].copy())
        assert_close(dx, dy[:, 1, 1].astype(float) @ kernel[0, 0].T + x[:, 0, 0])
