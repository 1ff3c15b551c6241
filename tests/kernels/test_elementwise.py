"""Activations, dropout and losses."""

import numpy as np
import pytest

from dnn.runtime import kernels
from tests.kernels import reference
from tests.kernels.helpers import EVERY_ACTIVATION, assert_close, normal, on_every_instruction_set

pytestmark = on_every_instruction_set

shapes = pytest.mark.parametrize("shape", [(), (0, 2), (3,), (2, 3, 17), (100_003,)], ids=str)


def both_signs(smallest, largest):
    sizes = np.geomspace(smallest, largest, 5001, dtype=np.float32)
    return np.concatenate([-sizes, sizes])


@shapes
@pytest.mark.parametrize("activation", EVERY_ACTIVATION, ids=str)
def test_activations(shape, activation):
    x, addend, dy = normal(shape, shape, shape)
    z = np.asarray(3 * x + addend)
    y = kernels.activate(np.asarray(3 * x), activation, addend)
    assert_close(y, reference.activate(z, activation))
    dx = kernels.activate_backward(z if activation in kernels.KEEP_INPUT else y, dy, activation)
    assert_close(dx, dy * reference.slope(z, activation), 2e-5)


@pytest.mark.parametrize("activation", ["elu", "gelu", "silu"])
def test_smooth_activations_keep_their_relative_accuracy(activation):
    x = both_signs(1e-30, 1e30)
    # Far down a tail, the rounding of the exponent's argument is magnified by its size.
    allowed = 5e-7 * np.maximum(1, np.minimum(x.astype(float) ** 2, 200) / 4)
    expected = reference.activate(x, activation)
    assert (
        abs(kernels.activate(x, activation) - expected) <= allowed * abs(expected) + 1e-35
    ).all()


@pytest.mark.parametrize("activation", EVERY_ACTIVATION, ids=str)
def test_every_activation_passes_nan_on(activation):
    assert np.isnan(kernels.activate(np.full(3, np.nan, np.float32), activation)).all()


def test_tanh_is_accurate_at_every_scale():
    x = both_signs(1e-30, 1e30)
    np.testing.assert_allclose(kernels.activate(x, "tanh"), np.tanh(x.astype(float)), rtol=4e-7)


def test_special_values():
    x = np.array([np.nan, -np.inf, 0, np.inf], np.float32)
    np.testing.assert_array_equal(kernels.activate(x, "relu"), [np.nan, 0, 0, np.inf])
    np.testing.assert_array_equal(kernels.activate(x, "tanh"), [np.nan, -1, 0, 1])
    assert kernels.activate_backward(x[2:], np.ones(2, np.float32), "relu").tolist() == [0, 1]


@shapes
@pytest.mark.parametrize(
    ("rate", "key", "first"),
    [(0.0, 1, 0), (0.5, 0, 0), (0.25, 2**64 - 1, 2**32 - 5), (0.9, 0xABCDEF0123456789, 2**64 - 9)],
)
def test_dropout(shape, rate, key, first):
    (x,) = normal(shape)
    kept = reference.random_bits(key, first, x.size).reshape(shape) >= int(rate * 2**32)
    y = kernels.dropout(x, rate, key, first)
    np.testing.assert_array_equal(y, np.where(kept, x * np.float32(1 / (1 - rate)), 0))


def test_a_dropped_infinity_is_zero():
    y = kernels.dropout(np.full(100, np.inf, np.float32), 0.5, 1, 0)
    assert set(y.tolist()) == {0, np.inf}


@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (32, 10), (7, 16), (90, 1001), (0, 4)], ids=str)
@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("kind", [np.int32, np.int64, np.float32])
def test_softmax_cross_entropy(shape, scale, kind):
    rng = np.random.default_rng(1)
    logits = normal(shape)[0] * scale
    if kind is np.float32:
        targets = weights = rng.random(shape, np.float32)
    else:
        targets = rng.integers(shape[1], size=shape[0]).astype(kind)
        weights = np.eye(shape[1])[targets]
    log_p = logits - np.logaddexp.reduce(logits.astype(float), axis=1, keepdims=True)
    losses, slope = kernels.softmax_cross_entropy(logits, targets)
    assert_close(losses, -(weights * log_p).sum(axis=1))
    assert_close(slope, np.exp(log_p) * weights.sum(axis=1, keepdims=True) - weights)


@pytest.mark.parametrize("targets", [np.array([1]), np.array([[0, 1, 0]], np.float32)])
def test_a_tiny_softmax_loss_keeps_its_digits(targets):
    losses, slope = kernels.softmax_cross_entropy(np.float32([[0, 40, -np.inf]]), targets)
    np.testing.assert_allclose(losses, [np.exp(-40)], rtol=1e-6)
    np.testing.assert_allclose(slope, [[np.exp(-40), -np.exp(-40), 0]], rtol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_logit_spoils_its_own_loss(value):
    logits = np.zeros((4, 3), np.float32)
    logits[range(3), range(3)] = value
    losses, _ = kernels.softmax_cross_entropy(logits, np.zeros(4, int))
    assert np.isnan(losses).tolist() == [True, True, True, False]


@pytest.mark.parametrize("label", [-1, 3, 2**32])
def test_a_label_out_of_range(label):
    with pytest.raises(IndexError, match=f"label {label} is outside"):
        kernels.softmax_cross_entropy(np.zeros((2, 3), np.float32), np.array([0, label]))


@pytest.mark.parametrize("target", [0, 0.25, 1])
def test_sigmoid_cross_entropy(target):
    logits = both_signs(1e-6, 1e4)
    log_p, log_q = -np.logaddexp(0, -logits.astype(float)), -np.logaddexp(0, logits.astype(float))
    losses, slope = kernels.sigmoid_cross_entropy(logits, np.full_like(logits, target))
    expected = -target * log_p - (1 - target) * log_q
    np.testing.assert_allclose(losses, expected, rtol=1e-6, atol=1e-35)
    expected = (1 - target) * np.exp(log_p) - target * np.exp(log_q)
    np.testing.assert_allclose(slope, expected, rtol=1e-6, atol=1e-7 if target % 1 else 1e-35)


@pytest.mark.parametrize("classes", [3, 17, 45, 100])
def test_the_largest_logit_is_found_anywhere(classes):
    losses, _ = kernels.softmax_cross_entropy(
        200 * np.eye(classes, dtype=np.float32) - 300, np.zeros(classes, np.int32)
    )
    np.testing.assert_array_equal(losses, [0] + [200] * (classes - 1))
    spoiled = np.where(np.eye(classes), np.nan, 1).astype(np.float32)
    assert np.isnan(kernels.softmax_cross_entropy(spoiled, np.zeros(classes, np.int32))[0]).all()
