import numpy as np
import pytest

from dnn.runtime import kernels
from tests.kernels import reference
from tests.kernels.helpers import NO_PADS, SAME_PADS, assert_close, normal, on_every_instruction_set

pytestmark = on_every_instruction_set

images = pytest.mark.parametrize(
    "shape", [(1, 9, 7, 1), (2, 9, 7, 3), (3, 9, 7, 17), (40, 9, 7, 32), (0, 9, 7, 2)], ids=str
)
geometries = pytest.mark.parametrize(
    "geometry",
    [
        ((2, 2), (2, 2), NO_PADS),
        ((2, 2), (2, 2), ((0, 1), (0, 1))),
        ((3, 3), (1, 1), SAME_PADS),
        ((3, 2), (2, 1), ((2, 0), (0, 1))),
        ((1, 2), (3, 4), NO_PADS),
        ((9, 7), (1, 1), NO_PADS),
    ],
    ids=str,
)


@images
@geometries
def test_max_pool(shape, geometry):
    x = np.round(normal(shape)[0]) - 5  # many ties, and all below a padding of zeros
    y = kernels.max_pool2d(x, *geometry)
    assert_close(y, reference.max_pool2d(x, *geometry), 0)
    (dy,) = normal(y.shape, seed=1)
    dx = kernels.max_pool2d_backward(x, y, dy, *geometry)
    assert_close(dx, reference.max_pool2d_backward(x, dy, *geometry))


@images
@geometries
def test_average_pool(shape, geometry):
    (x,) = normal(shape)
    y = kernels.average_pool2d(x, *geometry)
    assert_close(y, reference.average_pool2d(x, *geometry))
    dx = kernels.average_pool2d_backward(shape, y, *geometry)
    assert_close(dx, reference.average_pool2d_backward(shape, y, *geometry))


@pytest.mark.parametrize("position", range(4))
def test_nan_wins_a_maximum(position):
    x = np.arange(4, dtype=np.float32).reshape(1, 2, 2, 1)
    x.flat[position] = np.nan
    geometry = ((2, 2), (2, 2), NO_PADS)
    y = kernels.max_pool2d(x, *geometry)
    assert np.isnan(y).all()
    assert_close(kernels.max_pool2d_backward(x, y, np.ones_like(y), *geometry), np.isnan(x) * 1.0)


def test_padding_loses_even_to_minus_infinity():
    x = np.full((1, 1, 1, 1), -np.inf, np.float32)
    geometry = ((3, 3), (1, 1), SAME_PADS)
    y = kernels.max_pool2d(x, *geometry)
    assert y.item() == -np.inf
    assert kernels.max_pool2d_backward(x, y, np.ones_like(y), *geometry).item() == 1


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 10, 17), (70, 49, 32)], ids=str)
def test_global_max_splits_the_gradient_among_ties(shape):
    x, dy = normal(shape, shape[::2])
    x = np.round(x)
    y = x.max(axis=1)
    ties = x == y[:, None]
    assert_close(kernels.global_max_pool_backward(x, y, dy), ties * (dy / ties.sum(1))[:, None])
