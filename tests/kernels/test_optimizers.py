import numpy as np
import pytest

from dnn.core.errors import DNNError
from dnn.runtime import kernels
from tests.kernels.helpers import assert_close, normal, on_every_instruction_set
from tests.kernels.programs import cpu

pytestmark = on_every_instruction_set

SHAPES = [(), (3,), (0, 2), (301, 257), (17, 5)]


def zeros(dtype=np.float32):
    return [np.zeros(shape, dtype) for shape in SHAPES]


def gradients(step):
    """Shrinking, so that AMSGrad differs from Adam, and not contiguous."""
    grads = normal(*(shape[::-1] for shape in SHAPES), seed=step + 1)
    return [np.asarray(grad / 10**step).T for grad in grads]


def assert_all_close(actual, expected):
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, 1e-6)


@pytest.mark.parametrize("amsgrad", [False, True])
def test_adam(amsgrad):
    actual = [normal(*SHAPES), zeros(), zeros(), zeros()]
    expected = [[array.astype(float) for array in arrays] for arrays in actual]
    weights, ms, vs, v_hats = actual
    for step in range(3):
        grads = gradients(step)
        slots = ms + vs + (v_hats if amsgrad else [])
        cpu.adam_update_flat(len(grads), *weights, *slots, *grads, 0.1, 0.9, 0.999, 1e-7)
        for g, w, m, v, v_hat in zip(grads, *expected, strict=True):
            m += (g - m) * (1 - 0.9)
            v += (g.astype(float) ** 2 - v) * (1 - 0.999)
            if amsgrad:
                np.maximum(v_hat, v, out=v_hat)
            w -= m * 0.1 / (np.sqrt(v_hat if amsgrad else v) + 1e-7)
    for pair in zip(actual, expected, strict=True):
        assert_all_close(*pair)


@pytest.mark.parametrize(("momentum", "nesterov"), [(0, False), (0.9, False), (0.9, True)])
def test_sgd(momentum, nesterov):
    weights, velocities = normal(*SHAPES), zeros() if momentum else []
    expected, expected_velocities = [weight.astype(float) for weight in weights], zeros(float)
    for step in range(3):
        grads = gradients(step)
        cpu.sgd_update_flat(len(grads), *weights, *velocities, *grads, 0.1, momentum, nesterov)
        for g, w, m in zip(grads, expected, expected_velocities, strict=True):
            m[...] = m * momentum - g * 0.1
            w += m * momentum - g * 0.1 if nesterov else m
    assert_all_close(weights, expected)


@pytest.mark.parametrize(
    "last",
    [
        [None],
        [np.zeros((5, 17), np.float32)],
        [np.zeros((5, 17), np.float32).T],
        [np.zeros((17, 5))],
        [np.frombuffer(bytes(17 * 5 * 4), np.float32).reshape(17, 5)],
    ],
    ids=["none", "shape", "strided", "float64", "read-only"],
)
def test_bad_state_changes_nothing(last):
    weights, ms, bad = zeros(), zeros(), zeros()[:-1] + last
    with pytest.raises(DNNError, match="adam_update_flat: vs"):
        cpu.adam_update_flat(
            len(weights), *weights, *ms, *bad, *gradients(0), 0.1, 0.9, 0.999, 1e-7
        )
    with pytest.raises(DNNError, match="sgd_update_flat: velocities"):
        cpu.sgd_update_flat(len(weights), *weights, *bad, *gradients(0), 0.1, 0.9, False)
    assert not any(array.any() for array in weights + ms + bad[:4])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_all_finite(value):
    arrays = [np.full(shape, -3e38, np.float32) for shape in SHAPES]
    assert kernels.all_finite([])
    assert kernels.all_finite(arrays)
    for array in filter(np.size, arrays):
        for position in (0, array.size // 2, -1):
            array.flat[position] = value
            assert not kernels.all_finite(arrays)
            array.flat[position] = 0


def test_all_finite_of_squares_stops_where_float32_does():
    largest = np.sqrt(np.finfo(np.float32).max)
    for value in (largest, -largest, np.nextafter(largest, np.float32(np.inf)), np.float32(np.nan)):
        with np.errstate(over="ignore"):
            assert kernels.all_finite([np.full(19, value)], True) == np.isfinite(value * value)


@pytest.mark.parametrize(
    ("count", "arrays"),
    [(1, 0), (1, 1), (0, 3), (-1, 3), (2, 3), (2, 5), (1, 2), (1, 6), (None, 4)],
)
def test_flat_arguments_are_counted(count, arrays):
    operands = [np.ones(3, np.float32) for _ in range(arrays)]
    with pytest.raises(DNNError, match="adam_update_flat"):
        cpu.adam_update_flat(count, *operands, 0.1, 0.9, 0.999, 1e-7)
    assert all((array == 1).all() for array in operands)


@pytest.mark.parametrize("size", [0, 1, 37, 16384, 100_003])
@pytest.mark.parametrize("scale", [1, 1e30, 1e-30])
def test_squared_norm(size, scale):
    x = normal(size)[0] * np.float32(scale)
    np.testing.assert_allclose(cpu.squared_norm(x), np.square(np.float64(x)).sum(), 1e-12)


@pytest.mark.parametrize("width", [1, 7, 32, 100])
@pytest.mark.parametrize(("scale", "decay"), [(None, None), (0.3, None), (0.3, -0.1)])
@pytest.mark.parametrize("epsilon", [1e-3, 0])
def test_adam_on_some_rows(width, scale, decay, epsilon):
    rng, count = np.random.default_rng(width), 900
    weight, m, v, given = normal(*[(count, width)] * 3, (40, width))
    v **= 2
    m[rng.random(count) < 0.8], v[rng.random(count) < 0.8] = 0, 0
    rows = np.full(41, count)
    rows[:30] = [0, *np.sort(rng.choice(np.arange(1, count - 1), 28, replace=False)), count - 1]
    grad = np.zeros((count, width))
    grad[rows[:30]] = given[:30] * np.float64(scale or 1)
    new_m, new_v = 0.9 * m + 0.1 * grad, 0.99 * v + 0.01 * grad**2
    with np.errstate(all="ignore"):
        expected = weight * (1 + (decay or 0)) - 0.01 * new_m / (np.sqrt(new_v) + epsilon)
    cpu.adam_update_folded(1, weight, m, v, given, 0.01, 0.9, 0.99, epsilon, scale, decay, rows)
    for actual, wanted in [(weight, expected), (m, new_m), (v, new_v)]:
        assert_close(actual, wanted)


@pytest.mark.parametrize(
    "rows",
    [[1, 1, 5], [2, 1, 5], [-1, 1, 5], [1, 6, 5], [1, 2, 6], [1, 5], [1, 2, -5], [1.0, 2, 5]],
)
def test_bad_rows_change_nothing(rows):
    weight, given = np.ones((5, 3), np.float32), np.ones((2, 3), np.float32)
    with pytest.raises(DNNError, match="sgd_update_folded"):
        cpu.sgd_update_folded(1, weight, given, 0.1, 0.0, False, None, None, np.array(rows))
    assert (weight == 1).all()
