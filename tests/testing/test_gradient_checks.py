import re
import subprocess
import sys

import numpy as np
import pytest

import dnn
from dnn import layers, ops
from dnn.testing import (
    CheckError,
    NondifferentiableError,
    check_backward,
    check_double_backward,
    numerical_grad,
)

X = np.random.default_rng(0).uniform(0.5, 1.5, (3, 4))
DY = np.random.default_rng(1).uniform(0.5, 1.5, (3, 4))


class Cube(dnn.LayerNode):
    def forward_node(self, x, error=0.0):
        self.slope = 3 * x**2 + dnn.xumo.move_beside(np.asarray(error, x.dtype), x)
        return x**3

    def backward_node(self, dy):
        return dy * self.slope


def flat_square(x):
    """The value and the slope of x ** 2, and none of its curvature."""
    held = ops.stop_gradient(x)
    return held * held + 2 * held * (x - held)


def test_numerical_grad_matches_the_formula_and_restores_its_inputs():
    a, b = X.copy(), np.array(2.0)
    da, db = numerical_grad(lambda: (a * a * b, a.T, a), (a, b), (DY, 1.0, None))
    np.testing.assert_allclose(da, 2 * X * 2 * DY + 1, rtol=1e-9)
    np.testing.assert_allclose(db, (X * X * DY).sum(), rtol=1e-9)
    np.testing.assert_array_equal(a, X)


def test_numerical_grad_restores_its_inputs_after_an_error():
    a = X.copy()
    with pytest.raises(ZeroDivisionError):
        numerical_grad(lambda: 1 / 0, a, DY, center_outputs=a)
    np.testing.assert_array_equal(a, X)


@pytest.mark.parametrize("point", [0, 3e-4, -2e-3 / 3, 1.5e-3])
@pytest.mark.parametrize("function", [np.abs, np.sign, lambda x: np.where(x > 0, x, np.nan)])
def test_numerical_grad_detects_kinks_jumps_and_edges(function, point):
    x = np.array([1.0, point])
    with pytest.raises(NondifferentiableError, match=r"input 0 at \[1\]"):
        numerical_grad(lambda: function(x), x, 1.0, detect_nondifferentiable=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_detection_passes_smooth_functions_at_their_extremes(dtype):
    x = np.array([0, 1, np.pi], dtype)
    (dx,) = numerical_grad(lambda: np.cos(x), x, 1.0, detect_nondifferentiable=True)
    np.testing.assert_allclose(dx, -np.sin(x), atol=1e-3)


def test_right_gradients_pass():
    check_backward(Cube(), X, DY)
    check_backward(Cube(), X.astype("float32"), DY, dtype="float64")
    check_backward(ops.sum, X, None)
    check_backward(ops.exp, np.array(0.5), None)
    check_backward(ops.exp, np.zeros((0, 2)), None)
    check_double_backward(ops.tanh, X, DY, DY)
    check_double_backward(ops.negative, X, None, None)


def test_several_outputs_and_integers():
    def func(x, index, unused):
        return x[index] ** 3, ops.argmax(x, 1), ops.sum(x * x)

    data = X, np.array([0, 0, 2]), DY
    check_backward(func, data, (DY, None, 2.0))
    check_double_backward(func, data, None, (DY, None, DY))


def test_a_failure_tells_all_that_is_needed_to_repeat_it():
    error = np.zeros_like(X)
    error[2, 1] = 0.5
    with pytest.raises(AssertionError) as caught:
        check_backward(lambda a, b: a + Cube()(b, error=error), (X, X), np.ones_like(X), seed=7)
    message = str(caught.value)
    found = re.search(r"input 1 at \[2, 1\] is (\S+) by backpropagation, but (\S+) by", message)
    slope = 3 * X[2, 1] ** 2
    np.testing.assert_allclose([*map(float, found.groups())], [slope + 0.5, slope], rtol=1e-5)
    for part in ("atol=1e-05", "rtol=0.0001", "eps=0.001", "float64 of shape (3, 4)", "seed=7"):
        assert part in message


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("size", [0.05, np.nan])
def test_one_wrong_element_is_found_wherever_it_is(seed, size):
    error = np.zeros_like(X)
    error.flat[seed] = size
    with pytest.raises(CheckError, match=rf"at \[{seed // 4}, {seed % 4}\]"):
        check_backward(lambda x: Cube()(x, error=error), X, DY, seed=seed)


def test_a_missing_gradient_fails_unless_it_is_left_out():
    def func(a, b):
        return a * ops.stop_gradient(b)

    with pytest.raises(CheckError, match="input 1"):
        check_backward(func, (X, X), DY)
    check_backward(func, (X, X), DY, no_grads=[False, True])


def test_weights_are_checked_and_left_as_they_were():
    weight = dnn.Param(X, name="w")
    data, version = weight._data, weight.version
    check_backward(lambda x: x * weight**2, X, DY, weight, dtype="float64")
    check_double_backward(lambda x: x * weight**2, X, DY, DY, weight, DY, dtype="float64")
    with pytest.raises(CheckError, match=r"weight 0 \(w\)"):
        check_backward(lambda x: x * Cube()(weight, error=1.0), X, DY, weight, dtype="float64")
    with pytest.raises(CheckError, match=r"weight 0 \(w\)"):
        check_double_backward(lambda x: x + flat_square(weight), X, DY, DY, weight, dtype="float64")
    assert weight._data is data
    assert (weight.version, weight.grad) == (version, None)


def test_a_wrong_second_derivative_passes_the_first_check_and_fails_the_second():
    check_backward(flat_square, X, DY)
    with pytest.raises(CheckError, match=r"check_double_backward.*input 0 at"):
        check_double_backward(flat_square, X, DY, DY)


def test_a_backward_that_is_not_differentiable_in_dy_fails():
    class Double(dnn.LayerNode):
        def forward_node(self, x):
            return 2 * x

        def _pull_back(self, link, dys, needs):
            return [2 * dys[0].detach()]

    with pytest.raises(CheckError, match="the gradient of output 0"):
        check_double_backward(Double(), X, DY, DY)


def test_kinks_raise_only_when_they_are_looked_for():
    x = np.array([1.0, 0.0])
    with pytest.raises(CheckError):
        check_backward(ops.relu, x, np.ones(2))
    with pytest.raises(NondifferentiableError):
        check_backward(ops.relu, x, np.ones(2), detect_nondifferentiable=True)
    check_backward(ops.relu, x + 0.5, np.ones(2), detect_nondifferentiable=True)


def test_random_functions_repeat_their_draw():
    layer = layers.Dropout(0.5, dtype="float64")
    check_backward(lambda x: layer(x, training=True), X, DY)
    check_backward(lambda x: dnn.random.dropout(x, 0.5), X, DY)
    assert layer.seed_generator.counter == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check_backward(ops.exp, X, (DY, DY)), "`y_grad` must hold 1 arrays, but holds 2"),
        (lambda: check_backward(ops.exp, X, DY[0]), r"shape \(3, 4\), but has \(4,\)"),
        (lambda: check_backward(ops.exp, X, DY, no_grads=[True]), "nothing to check"),
        (lambda: check_backward(ops.exp, X, DY, no_grads=[]), "`no_grads` must be 1 flags"),
        (lambda: check_backward(ops.exp, X, DY, X), "`params` must be trainable weights"),
        (lambda: check_backward(ops.exp, X, DY, eps=0), "`eps` must be above 0"),
        (lambda: check_backward(ops.exp, X, DY, dtype="int32"), "`dtype` must be a float"),
        (lambda: check_backward(ops.argmax, X, None), "must return a float"),
        (lambda: numerical_grad(list, np.arange(3), ()), "float arrays"),
    ],
)
def test_misuse_raises(call, message):
    with pytest.raises(dnn.DNNError, match=message):
        call()


def test_the_package_does_not_import_pytest():
    code = "import sys, dnn.testing; assert 'pytest' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
