"""Depthwise and transposed convolutions, and Winograd's method."""

import numpy as np
import pytest

from dnn.runtime import kernels
from tests.kernels import reference
from tests.kernels.convolutions import check_depthwise, check_transposed
from tests.kernels.helpers import (
    ACTIVATIONS,
    EVERY_ACTIVATION,
    SAME_PADS,
    assert_close,
    normal,
    on_every_instruction_set,
)
from tests.kernels.programs import cpu
from tests.kernels.test_products import check_conv

pytestmark = on_every_instruction_set
both = pytest.mark.parametrize("check", [check_depthwise, check_transposed])
SAME = (1, 1), SAME_PADS, (1, 1)


def run(name, *arguments):
    return getattr(kernels, name)(*arguments)


@both
@pytest.mark.parametrize("seed", range(24))
def test_random_geometry(check, seed):
    rng = np.random.default_rng(seed)
    window, strides, dilation = rng.integers(1, (6, 4, 4), (2, 3)).T.tolist()
    pads = rng.integers(0, 5, (2, 2))
    least = np.subtract(window, 1) * dilation + 1 - pads.sum(axis=1)
    sides = np.maximum(least, 1) + rng.integers(0, 12, 2)
    image = rng.integers(1, 5), *sides, rng.choice((1, 3, 8, 16, 17, 35))
    sliding = strides, pads.tolist(), dilation
    check(run, image, window, rng.choice((1, 1, 2, 3)), sliding, ACTIVATIONS[seed % 3])


@both
@pytest.mark.parametrize(
    ("image", "units"),
    [((0, 4, 4, 3), 2), ((2, 4, 4, 0), 2), ((2, 4, 4, 3), 0), ((1, 70, 60, 19), 1)],
)
def test_empty_and_large_arrays(check, image, units):
    check(run, image, (3, 3), units, SAME, "relu")


@pytest.mark.parametrize("seed", range(12))
def test_shapes_that_suit_winograd(seed):
    rng = np.random.default_rng(seed)
    channels, filters = rng.choice((24, 32, 33, 47, 70), 2)
    image = rng.integers(3, 6), *rng.integers(11, 17, 2), channels
    sliding = (1, 1), rng.integers(0, 2 + 2 * (seed % 4 == 0), (2, 2)).tolist(), (1, 1)
    check_conv(image, (3, 3), filters, *sliding, ACTIVATIONS[seed % 3])
    check_transposed(run, image, (3, 3), filters, sliding, "relu")


@pytest.mark.parametrize("activation", EVERY_ACTIVATION, ids=str)
def test_each_method_adds_and_activates(activation):
    x, kernel, bias, addend = normal((3, 13, 13, 35), (3, 3, 35, 35), 35, (3, 13, 13, 35))
    kernel /= 4
    z = reference.conv2d(x, kernel, *SAME) + bias + addend
    y = cpu.packed_conv2d(kernels.pack(kernel), bias, activation, *SAME, addend, x)
    assert_close(y, reference.activate(z, activation), 3e-5)
    packed = kernels.pack(kernel)
    y = cpu.packed_conv2d_transpose(packed, bias, activation, (13, 13), *SAME, addend, x)
    assert_close(y, reference.activate(z, activation), 3e-5)
    z = reference.conv2d(x, kernel[..., :1] * np.eye(35), *SAME) + bias
    y = kernels.depthwise_conv2d(x, kernel[..., :1], bias, *SAME, activation)
    assert_close(y, reference.activate(z, activation))


def with_gradients(x, kernel, dy, pads):
    settings = (1, 1), pads, (1, 1), "linear"
    dx, dkernel, _ = kernels.conv2d_backward(x, kernel, None, dy, *settings, True, True, False)
    return kernels.conv2d(x, kernel, None, *settings), dx, dkernel[:3]


@pytest.mark.parametrize("mean", [0, 3])
@pytest.mark.parametrize("channels", [16, 64])
def test_winograd_is_as_accurate_as_the_direct_sum(channels, mean):
    """A fourth row of zeros makes the same convolution take the direct route."""
    x, kernel, dy = normal((8, 16, 16, channels), (3, 3, channels, channels), (8, 16, 16, channels))
    x += mean
    exact = reference.conv2d(x, kernel, *SAME), *reference.conv2d_backward(x, kernel, dy, *SAME)[:2]
    fast = with_gradients(x, kernel, dy, SAME_PADS)
    direct = with_gradients(x, np.concatenate([kernel, 0 * kernel[:1]]), dy, ((1, 2), (1, 1)))
    for ours, theirs, wanted in zip(fast, direct, exact, strict=True):
        assert not np.array_equal(ours, theirs)
        assert np.linalg.norm(ours - wanted) < 1.1 * np.linalg.norm(theirs - wanted)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", [(4, 6), (5, 7), (0, 15)])
def test_winograd_passes_on_what_is_not_finite_to_its_windows_only(place, value):
    x, kernel, dy = normal((4, 16, 16, 32), (3, 3, 32, 32), (4, 16, 16, 32))
    x[(1, *place, 5)] = value
    y, dx, dkernel = with_gradients(x, kernel, dy, SAME_PADS)
    expected = reference.conv2d(x, kernel, *SAME)
    np.testing.assert_array_equal(np.isfinite(y), np.isfinite(expected))
    assert np.isfinite(dx).all()
    assert np.flatnonzero(~np.isfinite(dkernel).all(axis=(0, 1, 3))).tolist() == [5]


@pytest.mark.parametrize("filters", [1, 2, 3, 6])
@pytest.mark.parametrize("sliding", [SAME, ((2, 4), ((0, 1), (3, 0)), (2, 1))], ids=str)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_few_filters_or_channels(filters, sliding, activation):
    check_conv((2, 9, 14, 32), (3, 3), filters, *sliding, activation)
    check_conv((3, 9, 14, filters), (3, 3), 32, *sliding, activation)


def test_few_filters_with_an_addend():
    x, kernel, bias, addend = normal((2, 7, 5, 16), (3, 3, 16, 1), 1, (2, 7, 5, 1))
    y = cpu.packed_conv2d(kernels.pack(kernel), bias, "elu", *SAME, addend, x)
    assert_close(y, reference.activate(reference.conv2d(x, kernel, *SAME) + bias + addend, "elu"))


@pytest.mark.parametrize("channels", [4, 16, 21])
@pytest.mark.parametrize("window", [(3, 3), (1, 3), (2, 3), (3, 1)], ids=str)
@pytest.mark.parametrize("width", [1, 8, 23])
def test_depthwise_windows_that_overlap(channels, window, width):
    check_depthwise(run, (2, 15, width, channels), window, 1, SAME, "relu")
