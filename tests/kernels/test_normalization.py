import numpy as np
import pytest

from dnn.runtime import kernels
from tests.kernels import reference
from tests.kernels.helpers import EVERY_ACTIVATION, assert_close, normal, on_every_instruction_set

pytestmark = on_every_instruction_set

EPSILON = 1e-3
shapes = pytest.mark.parametrize(
    "shape",
    [(5, 1), (7, 3), (9001, 17), (9, 26, 26, 16), (130, 256), (67, 2, 259), (70001, 1)],
    ids=str,
)


def as_rows(array):
    return array.reshape(-1, array.shape[-1]).astype(np.float64)


@shapes
@pytest.mark.parametrize("offset", [0, 1000, -100_000])
def test_moments(shape, offset):
    x = normal(shape)[0] + offset
    mean, variance = kernels.moments(x)
    np.testing.assert_allclose(mean, as_rows(x).mean(axis=0), rtol=1e-7, atol=1e-6)
    np.testing.assert_allclose(variance, as_rows(x).var(axis=0), rtol=1e-5)


def test_moments_with_an_outlier_first():
    (x,) = normal((50_000, 3))
    x[0] = 1e4
    np.testing.assert_allclose(kernels.moments(x)[1], as_rows(x).var(axis=0), rtol=1e-4)


@pytest.mark.parametrize("rows", [1, 5000])
def test_a_constant_has_no_variance(rows):
    mean, variance = kernels.moments(np.full((rows, 3), 1e6 + 0.1, np.float32))
    assert (mean == np.float32(1e6 + 0.1)).all()
    assert (variance == 0).all()


def test_nan_stays_in_its_channel():
    (x,) = normal((100, 3))
    x[41, 1] = np.nan
    for moment in kernels.moments(x):
        assert np.isnan(moment).tolist() == [False, True, False]


@shapes
@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("batch_statistics", [False, True])
def test_batch_norm(shape, affine, batch_statistics):
    x, dy, gamma, beta = normal(shape, shape, shape[-1], shape[-1])
    x += 1000
    mean, variance = kernels.moments(x)
    inverse = 1 / np.sqrt(variance.astype(np.float64) + EPSILON)
    unit, slopes = (as_rows(x) - mean) * inverse, as_rows(dy)
    scale, offset = (gamma, beta) if affine else (1, 0)
    gamma, beta = (gamma, beta) if affine else (None, None)

    y = kernels.batch_norm(x, mean, variance, gamma, beta, EPSILON)
    assert_close(y, (unit * scale + offset).reshape(shape))

    arguments = (x, mean, variance, gamma, beta, EPSILON, None, "linear", dy, batch_statistics)
    dx, dgamma, dbeta, _ = kernels.batch_norm_backward(*arguments, True)
    assert_close(dgamma, (slopes * unit).sum(axis=0))
    assert_close(dbeta, slopes.sum(axis=0))
    if batch_statistics:
        slopes = slopes - slopes.mean(axis=0) - unit * (slopes * unit).mean(axis=0)
    assert_close(dx, (slopes * scale * inverse).reshape(shape))
    assert kernels.batch_norm_backward(*arguments, False)[0] is None


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("activation", EVERY_ACTIVATION, ids=str)
def test_batch_norm_with_an_addition_and_an_activation(activation, adds):
    x, addend, dy, gamma, beta = normal(*[(9, 211, 19)] * 3, 19, 19)
    statistics = x.mean((0, 1)), x.var((0, 1))
    operands = x, *statistics, 3 * gamma, beta, 1e-3, addend if adds else None, activation
    results = [
        kernels.batch_norm(*operands),
        *kernels.batch_norm_backward(*operands, dy, True, True),
    ]
    expected = reference.batch_norm(*operands, dy)
    assert adds or results.pop() is None
    for actual, wanted in zip(results, expected, strict=False):
        assert_close(actual, wanted, 2e-5)


def test_an_empty_batch_has_no_moments_and_zero_gradients():
    x = np.zeros((0, 3), np.float32)
    mean, variance = kernels.moments(x)
    assert np.isnan([mean, variance]).all()
    operands = x, mean, variance, None, None, EPSILON, None, "linear"
    _, dgamma, dbeta, _ = kernels.batch_norm_backward(*operands, x, True, True)
    assert not np.any([dgamma, dbeta])
