"""The file gives dnn's values at the edges, fails where dnn raises, and freezes no draw."""

import itertools
import random
import time

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from scipy import special

import dnn
from dnn import layers, ops
from tests.export.runtime import Exported, functional, normal

pytestmark = pytest.mark.cpu_only

SIZES = [0, 1e-30, 1e-8, 0.5, 1, 2.5, 4, 9, 20, 80, 1e4, 1e30, np.inf]
FLOATS = np.float32([*SIZES, *np.negative(np.float32(SIZES)), np.nan])
INTEGERS = np.int32([-(2**31), -(2**31) + 1, -7, -2, -1, 0, 1, 3, 7, 2**24 + 1, 2**31 - 1])
UNARY = """
    relu relu6 sigmoid tanh softplus softmax log_softmax leaky_relu elu celu selu gelu silu glu
    log_sigmoid softsign squareplus hard_sigmoid abs sign square exp exp2 expm1 cbrt reciprocal sin
    cos arcsin arccos arctan sinh cosh arcsinh arccosh arctanh log log2 log1p sqrt rsqrt erf erfc
    ndtr floor ceil trunc round nan_to_num sort argsort
"""
BINARY = "add subtract multiply maximum minimum mod floor_divide less equal"
EXTREMES = "max min argmax argmin"


def same_at_the_edges(function, *arrays, atol=1e-36):
    shapes = [x.shape[1:] for x in arrays]
    model = functional(function, *shapes, dtype=arrays[0].dtype)
    inputs = list(arrays) if len(arrays) > 1 else arrays[0]
    with np.errstate(all="ignore"):
        expected = model.predict(inputs, verbose=0)
    np.testing.assert_allclose(Exported(model).run(inputs)[0], expected, 1e-4, atol, strict=True)


def rows(values, *shape):
    return np.random.default_rng(0).choice(values, (200, *shape))


@pytest.mark.parametrize("name", UNARY.split())
def test_one_operand(name):
    same_at_the_edges(getattr(ops, name), rows(FLOATS, 4))


@pytest.mark.parametrize(
    ("name", "values"),
    [(name, FLOATS) for name in f"{BINARY} divide power hypot arctan2 logaddexp".split()]
    + [(name, INTEGERS) for name in BINARY.split()],
)
def test_two_operands(name, values):
    same_at_the_edges(getattr(ops, name), *np.meshgrid(values, values))


@pytest.mark.parametrize(("name", "axis"), list(itertools.product(EXTREMES.split(), (1, 2))))
def test_extremes_keep_nan_and_break_ties_alike(name, axis):
    for values in (FLOATS, np.float32([-np.inf, 1]), INTEGERS):
        same_at_the_edges(lambda x: getattr(ops, name)(x, axis), rows(values, 3, 17))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.max_pool(x, 2, 1, "same"),
        lambda x: ops.max_pool(ops.relu(x), 3, 2),
        lambda x: ops.adaptive_max_pool(x, 2),
        layers.GlobalMaxPooling2D(),
        layers.Lambda(lambda x: ops.segment_max(ops.transpose(x), [0, -1, 1, 1] * 4, 3).T),
    ],
)
def test_nan_and_infinities_pass_through_pooling(function):
    same_at_the_edges(function, rows(FLOATS, 3, 3, 16))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", ["SimpleRNN", "GRU", "LSTM"])
def test_nan_spoils_the_rest_of_its_sequence(name, masked):
    x, layer = normal(4, 5, 3), getattr(layers, name)(4, "relu", return_sequences=True)
    x[1, 2, 0] = x[2, 4, 1] = np.nan
    x[1:3, 2, 2] = -1, 1
    same_at_the_edges(lambda x: layer(x, mask=x[..., 2] > 0 if masked else None), x, atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "reach", "error"), [("float32", 9, 2e-5), ("float64", 26, 1e-11)]
)
def test_tails_against_scipy(dtype, reach, error):
    x = np.linspace(-reach, reach, 999, dtype=dtype)[None]
    model = functional(lambda x: [ops.erfc(x), ops.log(ops.sigmoid(3 * x))], (999,), dtype=dtype)
    complement, logarithm = Exported(model).run(x)
    np.testing.assert_allclose(complement, special.erfc(x.astype(float)), error)
    np.testing.assert_allclose(logarithm, special.log_expit(3 * x.astype(float)), error, error)


@pytest.mark.parametrize("opset", [18, 20])
@pytest.mark.parametrize("name", ["gelu", "silu", "elu"])
def test_an_activation_between_products_is_the_runtimes_own(name, opset):
    stack = dnn.Sequential([layers.Conv1D(3, 2, activation=name), layers.Conv1D(2, 1)])
    exported = Exported(functional(stack, (5, 2)), opset_version=opset)
    assert "Exp" not in exported.operators
    exported.check(normal(3, 5, 2))


class Reading(layers.Layer):
    """A cell that checks its input."""

    state_size = 2

    def __init__(self):
        super().__init__()
        self.table = layers.Embedding(4, 2)

    def call(self, x, states):
        y = states[0] + self.table(x[:, 0])
        return y, [y]


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Embedding(4, 2),
        lambda: layers.CategoryEncoding(4),
        lambda: layers.IntegerLookup(vocabulary=[1, 2, 3], num_oov_indices=0),
        lambda: lambda x: layers.RNN(Reading())(x[..., None]),
    ],
)
def test_an_input_that_dnn_refuses_fails(make):
    exported = Exported(functional(make(), (3,), dtype="int32"))
    exported.check(np.int32([[1, 2, 3]]))
    with pytest.raises(dnn.DNNError):
        exported.model(np.int32([[1, -1, 3]]))
    with pytest.raises((Fail, InvalidArgument), match="refuses_this_input"):
        exported.run(np.int32([[1, -1, 3]]))


def test_negative_indices_in_ops_count_from_the_end():
    for function in (lambda i: ops.take(normal(7, 2), i, 0), lambda i: ops.one_hot(i % 7, 7)):
        same_at_the_edges(function, np.int32([[-1, -7, 0, 6]]))


class Own(layers.Layer):
    def __init__(self, function):
        super().__init__(name="own")
        self.function, self.calls, self.rng = function, 0, np.random.default_rng(0)

    def call(self, x):
        self.calls += 1
        return self.function(self, x)


VARYING = {
    "numpy": lambda _, x: x + np.random.normal(size=3).astype("float32"),
    "new generator": lambda _, x: x * np.random.default_rng().random(),
    "order": lambda self, x: x[:, self.rng.permutation(3)],
    "rare": lambda self, x: -x if self.rng.random() < 0.02 else x,
    "python": lambda _, x: ops.leaky_relu(x, random.random()),
    "constant": lambda self, _: ops.full((1,), self.rng.random()),
    "clock": lambda _, x: x + time.perf_counter() % 1,
    "counter": lambda self, x: x / self.calls,
}


@pytest.mark.parametrize("name", VARYING)
def test_what_varies_between_calls_is_not_frozen(name):
    model = dnn.Sequential([Own(VARYING[name])])
    model(normal(2, 3))
    with pytest.raises(ValueError, match="other results each time"):
        Exported(model)


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x * np.random.default_rng(1).random(3, "float32"),
        lambda self, x: (x, self.rng.random())[0],
        lambda _, x: layers.ReLU()(x),
    ],
    ids=["seeded anew", "unused", "new layer"],
)
def test_a_draw_without_effect_is_no_fault(function):
    Exported(functional(Own(function), (3,))).check(normal(2, 3))


def test_the_lambda_that_draws_is_named():
    rng = np.random.default_rng(0)
    noise = layers.Lambda(lambda x: x + rng.random(), name="noise")
    with pytest.raises(ValueError, match="Lambda 'noise' gives other results"):
        Exported(dnn.Sequential([dnn.Input((3,)), layers.Dense(2), noise, layers.Dense(2)]))
