"""Results of `model(x)` that are kept hold no activations, and still have their gradients."""

import contextlib
import gc
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dnn
from dnn import layers, ops
from dnn.graph import retention

CALLS = 16
X = np.random.default_rng(0).normal(size=(CALLS, 4, 64, 2)).astype("float32")
ACTIVATION = 4 * 64 * 256 * 4


@pytest.fixture(autouse=True)
def _small_allowance(monkeypatch):
    monkeypatch.setattr(retention, "LEAST_ALLOWANCE", 1 << 16)


@pytest.fixture(params=["plans", "portable", "op by op"])
def _path(request):
    blocks = {"portable": lambda: dnn.kernels.use("portable"), "op by op": dnn.debug_nans}
    with blocks.get(request.param, contextlib.nullcontext)():
        yield


class Gate(layers.Layer):
    def call(self, x):
        return ops.where(x > 0, ops.sin(x), x * x)


MIDDLES = {
    "dense": lambda: layers.Dense(256, "relu"),
    "dropout": lambda: layers.Dropout(0.5, seed=1),
    "statistics": layers.BatchNormalization,
    "own layer": Gate,
}


def network(middle="own layer"):
    dnn.utils.set_random_seed(0)
    body = [layers.Dense(256, "tanh"), MIDDLES[middle](), layers.Activation("tanh")]
    head = [layers.GlobalAveragePooling1D(), layers.Dense(3, "softmax")]
    return dnn.Sequential([dnn.Input((64, 2)), *body, *head])


def slope(y, model):
    return dnn.grad(y[:, 0], model.weights[0])[0].numpy()


@contextlib.contextmanager
def counting_bytes():
    gc.disable()
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.usefixtures("_path")
@pytest.mark.parametrize("middle", MIDDLES)
@pytest.mark.parametrize("read_each", [True, False])
def test_memory_and_gradients(middle, read_each):
    twin, model = network(middle), network(middle)
    expected = [slope(twin(x, training=True), twin) for x in X[:4]]
    with counting_bytes() as count:
        kept = []
        for x in X:
            kept.append(model(x, training=True))
            if read_each:
                kept[-1].numpy()
        kept[0].numpy()
        # Each call has three activations or more. CuPy's own dropout has drawn constants too.
        constants = middle == "dropout" and model.device.is_gpu
        assert count()[0] < CALLS * ACTIVATION * (0.9 + constants)
    for y, wanted in zip(kept, expected, strict=False):
        assert_allclose(slope(y, model), wanted, rtol=1e-3, atol=1e-6)


@pytest.mark.usefixtures("_path")
@pytest.mark.parametrize("read_each", [True, False])
def test_gradients_of_one_after_another_do_not_pile_up(read_each):
    model, kept = network("dense"), []
    for x in X:
        kept.append(model(x))
        if read_each:
            kept[-1].numpy()
    kept[0].numpy()
    with counting_bytes() as count:
        for y in kept:
            slope(y, model)
        assert count()[0] < CALLS * ACTIVATION * 1.5


@pytest.mark.usefixtures("_path")
def test_a_loop_over_several_calls_computes_again_only_in_its_first_step(monkeypatch):
    model, optimizer, restored = network(), dnn.optimizers.SGD(), []
    original = retention.Ledger.restored
    monkeypatch.setattr(
        retention.Ledger, "restored", lambda *given: restored.append(0) or original(*given)
    )
    counts = []
    for _ in range(3):
        loss = sum(ops.sum(model(x)[:, 0]) for x in X[:5])
        loss.item()
        optimizer.apply(dnn.grad(loss, model.weights), model.weights)
        counts.append(len(restored))
    assert 0 < counts[0] == counts[-1] <= 10


@pytest.mark.usefixtures("_path")
def test_second_derivatives_inputs_and_a_changed_weight():
    def penalty(model, others):
        x = dnn.Tensor(X[0], requires_grad=True)
        kept = [model(x), *map(model, others)]
        kept[0].numpy()
        (first,) = dnn.grad(kept[0][:, 0], x, create_graph=True)
        return dnn.grad(ops.sum(first**2), model.weights[0])[0].numpy(), kept

    expected, _ = penalty(network(), [])
    found, kept = penalty(model := network(), X[1:6])
    assert_allclose(found, expected, rtol=1e-3, atol=1e-9)
    values = kept[1].numpy()
    kept[2].backward()
    model.weights[0].assign_add(1)
    assert_allclose(kept[1].numpy(), values)
    with pytest.raises(dnn.GraphError, match="has changed"):
        slope(kept[1], model)


@pytest.mark.usefixtures("_path")
def test_a_users_gradient_is_used_and_its_function_is_not_run_again():
    runs = []

    @ops.custom_gradient
    def doubling(x):
        runs.append(0)
        return ops.round(x), lambda dy: 2 * dy * ops.cos(x)

    body = [layers.Dense(256, "tanh"), layers.Activation(doubling), layers.Dense(256, "tanh")]
    model = dnn.Sequential([dnn.Input((64, 2)), *body, layers.GlobalAveragePooling1D()])
    expected = slope(model(X[0]), model)
    runs.clear()
    kept = [model(x) for x in X[:6]]
    assert_allclose(slope(kept[0], model), expected, rtol=1e-3, atol=1e-6)
    assert len(runs) == 6


def test_a_value_that_a_layer_keeps_stays_itself():
    class Tap(layers.Layer):
        def call(self, x):
            taps.append(x)
            return ops.exp(x)

    taps = []
    model = dnn.Sequential([layers.Dense(256), Tap(), layers.GlobalAveragePooling1D()])
    with dnn.debug_nans():
        kept = [model(x) for x in X[:4]]
    tap = taps[-4]
    assert_allclose(dnn.grad(kept[0], tap)[0].numpy(), np.exp(tap.numpy()) / 64, rtol=1e-4)
    tap.unchain()
    assert dnn.grad(kept[0], model.weights[0]) == [None]


@pytest.mark.parametrize(
    "select",
    [
        layers.GlobalMaxPooling1D(),
        layers.MaxPooling1D(),
        lambda x: ops.min(x, axis=1),
        lambda x: ops.clip(x, -0.5, 0.5),
        lambda x: ops.segment_max(x, np.array([0, 0, 1, 1]), 2),
    ],
)
def test_a_maximum_finds_its_place_among_values_that_are_computed_again(select):
    dense = layers.Dense(256, "tanh", kernel_initializer=dnn.initializers.GlorotUniform(seed=0))

    def gradient():
        results = []
        for x in X[:4]:
            results.append(select(dense(x)))
            results[-1].numpy()
        return dnn.grad(results, dense.bias)[0].numpy()

    with dnn.debug_nans():
        expected = gradient()
    assert_allclose(gradient(), expected, rtol=0.01)
