"""Recurrent layers as one op, and what keeps them off the kernels."""

import numpy as np
import pytest

import dnn
from dnn import layers
from dnn.runtime import kernels
from dnn.runtime.kernels.recurrence import history_size
from tests.layers.parity import close
from tests.layers.test_recurrent import NOISY, all_close, normal

X, Y = normal(4, 3, 2), np.arange(4) % 2
STACKS = {
    "two": lambda: [layers.LSTM(3, return_sequences=True), layers.GRU(2, go_backwards=True)],
    "dropout": lambda: [layers.GRU(3, reset_after=False, use_bias=False, **NOISY)],
    "concat": lambda: [
        layers.Bidirectional(layers.LSTM(2, return_sequences=True, **NOISY)),
        layers.Bidirectional(layers.SimpleRNN(2), "mul"),
    ],
    "one frozen": lambda: [
        layers.Bidirectional(
            layers.GRU(2, return_sequences=True),
            "ave",
            backward_layer=layers.LSTM(
                2, return_sequences=True, go_backwards=True, trainable=False
            ),
        ),
        layers.Bidirectional(layers.GRU(2), "sum"),
    ],
}


@pytest.fixture
def kernel_calls(monkeypatch):
    if not kernels.fits(dnn.Tensor(X).data):
        pytest.skip("needs the kernels")
    calls = []

    def spy(name, kernel):
        return lambda *args: calls.append(name) or kernel(*args)

    for name in ("recurrent", "packed_recurrent"):
        monkeypatch.setattr(kernels, name, spy(name, getattr(kernels, name)))
    return calls


def compiled(make):
    dnn.utils.set_random_seed(0)
    model = dnn.Sequential([dnn.Input((None, 2)), *make(), layers.Dense(2, "softmax")])
    model.compile(dnn.optimizers.SGD(0.5), "sparse_categorical_crossentropy")
    return model


def trained(make):
    model, seen = compiled(make), []
    for _ in range(2):
        model.fit(X, Y, batch_size=2, shuffle=False, verbose=0)
        seen += [model.predict(X[:1], verbose=0), model.predict_on_batch(X[:, :2])]
    return seen + model.get_weights()


@pytest.mark.parametrize("make", STACKS.values(), ids=STACKS)
def test_the_kernels_train_and_predict_like_the_definition(make, kernel_calls):
    fused = trained(make)
    assert ("packed_recurrent" in kernel_calls) != dnn.xumo.on_gpu(dnn.Tensor(X).data)
    with kernels.use("portable"):
        for a, b in zip(fused, trained(make), strict=True):
            close(a, b)


def test_a_gradient_penalty_replays_the_definition(kernel_calls):
    def penalty_gradients():
        model, x = compiled(STACKS["concat"]), dnn.Tensor(X, requires_grad=True)
        y = model(x, training=True)
        (dx,) = dnn.grad([dnn.ops.sum(y[:, 0])], [x], create_graph=True)
        return dnn.grad([1000 * dnn.ops.sum(dx * dx)], model.weights)

    fused = penalty_gradients()
    with kernels.use("portable"):
        expected = [each.numpy() for each in penalty_gradients()]
    all_close(fused, expected)
    assert kernel_calls


def test_a_penalty_on_the_outputs_is_not_lost(kernel_calls):
    model = compiled(lambda: [layers.Bidirectional(layers.GRU(2, activity_regularizer="l1"))])
    fused = model.predict(X, verbose=0), model.evaluate(X, Y, verbose=0)
    with kernels.use("portable"):
        close(fused[0], model.predict(X, verbose=0))
        close(fused[1], model.evaluate(X, Y, verbose=0))


class Halving(layers.LSTM):
    def inner_loop(self, sequences, *args):
        return super().inner_loop(sequences / 2, *args)


class StartsAtOne(layers.GRUCell):
    def get_initial_state(self, batch_size=None):
        return [dnn.ops.ones((batch_size, self.units))]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Halving(2),
        lambda: layers.Bidirectional(Halving(2)),
        lambda: layers.RNN(StartsAtOne(2)),
        lambda: layers.GRU(2, recurrent_activation="hard_sigmoid"),
        lambda: layers.SimpleRNN(2, activation="gelu"),
    ],
)
def test_what_the_packed_kernel_would_miss_is_called_in_full(make, kernel_calls):
    model = compiled(lambda: [make()])
    fused = model.predict(X, verbose=0)
    assert "packed_recurrent" not in kernel_calls
    with kernels.use("portable"):
        close(fused, model.predict(X, verbose=0))


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [
        ("layer", "go_backwards", True),
        ("cell", "activation", dnn.activations.relu),
        ("cell", "get_initial_state", lambda batch_size: [dnn.ops.ones((batch_size, 2))]),
        ("layer", "get_initial_state", lambda batch_size: [dnn.ops.ones((batch_size, 2))]),
        ("cell", "call", lambda inputs, states: (inputs, states)),
    ],
)
def test_an_edit_takes_effect_after_a_plan_has_run(part, name, value):
    model = compiled(lambda: [layers.GRU(2)])
    before, layer = model.predict(X, verbose=0), model.layers[0]
    setattr(layer if part == "layer" else layer.cell, name, value)
    after = model.predict(X, verbose=0)
    assert not np.allclose(before, after)
    with kernels.use("portable"):
        close(after, model.predict(X, verbose=0))


@pytest.mark.parametrize(
    ("cls", "name"), [(layers.RNN, "get_initial_state"), (layers.GRUCell, "get_initial_state")]
)
def test_a_method_that_is_replaced_on_a_class_is_not_bypassed(cls, name, monkeypatch):
    layer = layers.GRU(2)
    expected = layer(X, initial_state=[np.ones((4, 2), "float32")]).numpy()
    layer(X)
    monkeypatch.setattr(cls, name, lambda self, batch_size: [dnn.ops.ones((batch_size, 2))])
    close(layer(X).numpy(), expected)


@pytest.mark.cpu_only
def test_a_history_is_kept_only_for_a_gradient(kernel_calls, monkeypatch):
    kept, kernel = [], kernels.recurrent
    monkeypatch.setattr(kernels, "recurrent", lambda *args: kept.append(args[-1]) or kernel(*args))
    layer = layers.LSTM(2, return_state=True)
    layer(X)[0].numpy()
    with dnn.no_grad():
        layer(X)[0].numpy()
    layer.trainable = False
    layer(X)[0].numpy()
    assert kept == [True, False, False]


@pytest.mark.cpu_only
@pytest.mark.parametrize("sets", [0, 1, None])
@pytest.mark.parametrize(
    ("cell", "gates"), [("simple", 1), ("lstm", 4), ("gru", 3), ("gru_before", 3)]
)
def test_the_size_of_a_history_is_known_beforehand(cell, gates, sets, kernel_calls):
    sets = gates if sets is None else sets
    noises = [normal(sets, 4, width) if sets else None for width in (2, 5)]
    weights = normal(2, 5 * gates), normal(5, 5 * gates)
    settings = cell, "tanh", False, "last"
    history = kernels.recurrent(settings, *weights, None, *noises, X, None, None, None, True)[-1]
    assert history.size == history_size(cell, X.shape, 5, sets, sets)


@pytest.mark.parametrize("activation", ["linear", "relu", "relu6", "leaky_relu", "elu", "tanh"])
def test_the_op_means_the_same_activation_as_the_cell(activation, both_paths):
    layer = layers.SimpleRNN(3, activation)
    y = layer(8 * X).numpy()
    (kernel, recurrent, bias), h = layer.get_weights(), np.zeros((4, 3), "float32")
    for step in range(3):
        h = dnn.activations.get(activation)(
            dnn.Tensor(8 * X[:, step] @ kernel + h @ recurrent + bias)
        ).numpy()
    close(y, h)


def test_debugging_finds_no_fault_under_a_mask():
    layer, x = layers.LSTM(3, return_sequences=True), dnn.Tensor(X, requires_grad=True)
    with dnn.debug_nans():
        y = layer(x, mask=np.tri(4, 3, -1, bool))
        dnn.grad(dnn.ops.sum(y), x)


class Wrapping(layers.Layer):
    def __init__(self):
        super().__init__()
        self.inner, self.state_size = layers.GRUCell(2, **NOISY), 2

    def call(self, inputs, states):
        return self.inner(inputs, states)


def test_a_built_in_cell_inside_ones_own_keeps_its_dropout_for_the_sequence():
    own, whole = layers.RNN(Wrapping()), layers.GRU(2, **NOISY)
    x = dnn.Tensor(X)
    own(x), whole(x)
    own.set_weights(whole.get_weights())
    for _ in range(3):
        close(own(x, training=True).numpy(), whole(x, training=True).numpy())
