"""Recurrent layers inside blocks, and what keeps them off the kernels."""

import numpy as np
import pytest

import dnn
from dnn import layers
from dnn.graph.context import overriding
from dnn.runtime import kernels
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
def test_a_block_trains_and_predicts_like_the_definition(make, kernel_calls):
    fused = trained(make)
    # Only a block packs.
    assert ("packed_recurrent" in kernel_calls) != dnn.xumo.on_gpu(dnn.Tensor(X).data)
    with kernels.use("portable"):
        for a, b in zip(fused, trained(make), strict=True):
            close(a, b)


@pytest.mark.parametrize("in_a_block", [False, True])
def test_a_gradient_penalty_replays_the_definition(in_a_block, kernel_calls):
    def penalty_gradients():
        model, x = compiled(STACKS["concat"]), dnn.Tensor(X, requires_grad=True)
        with overriding(fusing=in_a_block):
            y = model(x, training=True)
        (dx,) = dnn.grad([dnn.ops.sum(y[:, 0])], [x], create_graph=True)
        return dnn.grad([1000 * dnn.ops.sum(dx * dx)], model.weights)

    fused = penalty_gradients()
    assert kernel_calls
    with kernels.use("portable"):
        all_close(fused, penalty_gradients())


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
        lambda: layers.Bidirectional(layers.GRU(2, activity_regularizer="l1")),
    ],
)
def test_what_a_block_would_miss_is_called_in_full(make, kernel_calls):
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
        ("cell", "call", lambda inputs, states: (inputs, states)),
    ],
)
def test_an_edit_takes_effect_after_a_block_has_run(part, name, value):
    model = compiled(lambda: [layers.GRU(2)])
    before, layer = model.predict(X, verbose=0), model.layers[0]
    setattr(layer if part == "layer" else layer.cell, name, value)
    after = model.predict(X, verbose=0)
    assert not np.allclose(before, after)
    with kernels.use("portable"):
        close(after, model.predict(X, verbose=0))
