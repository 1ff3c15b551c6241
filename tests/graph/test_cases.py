"""Graphs that simple backward passes get wrong. Each expected value is worked out by hand."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers, ops


def leaf(values):
    return dnn.Tensor(np.array(values, np.float32), requires_grad=True)


class Square(layers.Layer):
    def forward_node(self, x):
        self.x = x
        return x * x

    def backward_node(self, dy):
        return 2 * self.x * dy


def test_a_chain_deeper_than_the_stack():
    h = x = leaf(0)
    for _ in range(100_000):
        h = h + 1
    h.backward()
    assert (float(h), float(x.grad)) == (100_000, 1)


def test_a_deep_graph_can_be_dropped_without_a_backward_pass():
    h = leaf(0)
    first = weakref.ref((h := h + 1).link)
    for _ in range(100_000):
        h = h + 1
    del h
    assert first() is None


def test_each_link_is_passed_once_however_many_paths_there_are():
    calls = []

    class Plus(dnn.LayerNode):
        def forward_node(self, a, b):
            return a + b

        def backward_node(self, dy):
            calls.append(dy)
            return dy, dy

    h = x = leaf(1)
    for _ in range(30):
        h = Plus()(h, h)
    h.backward()
    assert (float(x.grad), len(calls)) == (2**30, 30)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda a, b: 3 * b + 5 * a, [5, 3]),
        (lambda a, b: 5 * a, [5, 0]),
        (lambda a, b: 5 * b, [0, 5]),
        (lambda a, b: 2 * a + 3 * a + 7 * b, [5, 7]),
    ],
)
def test_gradients_reach_the_right_output_of_a_split(loss, expected):
    x = leaf([[1, 2]])
    a, b = layers.Split(1)(x)
    assert a.link is b.link
    assert (a.link.num_outputs, a.link.prevs[0] is x, a.index, b.index) == (2, True, 0, 1)
    loss(a, b).backward()
    assert_array_equal(x.grad, [expected])


def test_a_second_pass_through_a_link_is_independent_of_the_first():
    x = leaf([[1, 2]])
    a, b = layers.Split(1)(x)
    (2 * a + 3 * a + 7 * b).backward(retain_graph=True)
    x.grad = None
    (11 * b).backward()
    assert_array_equal(x.grad, [[0, 11]])


def test_a_link_records_its_inputs_in_order():
    x, y = leaf([[1]]), leaf([[2]])
    h = x * 2
    link = layers.Add()([h, y]).link
    assert link.layer_node.label == "ops.add"
    assert link.prevs[0] is h.link
    assert link.prevs[1] is y


def test_one_layer_applied_twice():
    square, x = Square(), leaf(3)
    square(square(x)).backward()
    assert float(x.grad) == 108


def test_two_forward_passes_before_a_backward_pass():
    square, a, b = Square(), leaf(3), leaf(5)
    first, _ = square(a), square(b)
    first.backward()
    assert (float(a.grad), b.grad) == (6, None)


@pytest.mark.usefixtures("every_path")
def test_a_weight_sums_the_gradients_of_every_use():
    norm = layers.BatchNormalization()
    h = norm(np.random.rand(7, 3), training=True)
    ops.sum(h + h).backward()
    assert_array_equal(norm.beta.grad, [14, 14, 14])


@pytest.mark.usefixtures("every_path")
def test_dropout_changes_neither_its_input_nor_a_shared_gradient():
    x, seed = leaf(np.ones((8, 50))), np.ones((8, 50), np.float32)
    y = layers.Dropout(0.5)(x, training=True) + x
    y.backward(seed)
    assert set(y.numpy().flat) == {1, 3}
    assert_array_equal(x.grad, y)
    assert_array_equal(x, 1)
    assert_array_equal(seed, 1)


def test_broadcasting_is_undone_along_the_right_axis():
    x, v = leaf(np.zeros((3, 3))), leaf(np.zeros(3))
    (x + v).backward(np.tile([1, 2, 3], (3, 1)))
    assert_array_equal(v.grad, [3, 6, 9])


def test_a_penalty_is_scaled_by_what_follows_it():
    w = dnn.Param(2.0)
    (10 * dnn.regularizers.L2(0.5)(w)).backward()
    assert float(w.grad) == 20


@pytest.mark.usefixtures("both_paths")
def test_a_layer_listed_twice_is_updated_once():
    dense = layers.Dense(1, use_bias=False, kernel_initializer=dnn.initializers.Constant(2))
    model = dnn.Sequential([dnn.Input((1,)), dense, dense])
    model.compile(dnn.optimizers.SGD(0.01), "mse")
    model.fit(np.ones((3, 1)), np.zeros((3, 1)), batch_size=1, verbose=0)
    w = 2.0
    for _ in range(3):
        w -= 0.01 * 4 * w**3  # The loss is w ** 4.
    assert_allclose(dense.kernel, [[w]], rtol=1e-6)
    assert len(model.weights) == 1


@pytest.mark.usefixtures("both_paths")
def test_a_frozen_layer_collects_no_penalty_gradient():
    penalised = layers.Dense(
        1, use_bias=False, kernel_initializer="ones", kernel_regularizer=dnn.regularizers.L2(0.5)
    )
    model = dnn.Sequential([dnn.Input((1,)), penalised, layers.Dense(1)])
    model.compile(dnn.optimizers.SGD(0.1), "mse")
    zeros = np.zeros((1, 1))
    penalised.trainable = False
    for _ in range(5):
        model.train_on_batch(zeros, zeros)
    assert_array_equal(penalised.kernel, [[1]])
    penalised.trainable = True
    model.train_on_batch(zeros, zeros)
    assert_allclose(penalised.kernel, [[0.9]])


def test_a_replay_runs_both_consumers_of_a_tensor():
    x = dnn.Input((1,))
    h = x + 1
    model = dnn.Model(x, [Square()(h), 10 * h])
    assert_array_equal(model.predict1([2.0]), [[9], [30]])


def test_the_gradient_of_a_gradient():
    x = leaf(2)
    (slope,) = dnn.grad(x**3, x, create_graph=True)
    (curvature,) = dnn.grad(slope, x)
    assert (float(slope), float(curvature)) == (12, 12)


@pytest.mark.usefixtures("every_path")
def test_the_gradient_of_an_input():
    dense, x = layers.Dense(2), leaf(np.ones((1, 3)))
    (dx,) = dnn.grad(dense(x), x)
    assert_allclose(dx, dense.kernel.numpy().sum(axis=1)[None], rtol=1e-6)


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("change", ["optimizer", "assign", "data"])
def test_backward_refuses_a_weight_that_has_changed(change):
    dense = layers.Dense(2, name="head")
    loss = ops.sum(dense(leaf(np.ones((1, 3)))))
    if change == "optimizer":
        dnn.optimizers.SGD().apply(dnn.grad(loss, dense.weights), dense.weights)
    elif change == "assign":
        dense.kernel.assign(dense.kernel * 2)
    else:
        dense.kernel.data *= 2
    with pytest.raises(dnn.GraphError, match="'head/kernel' has changed"):
        loss.backward()
    assert dense.bias.grad is None


@pytest.mark.parametrize("method", ["predict", "evaluate", "predict_on_batch", "test_on_batch"])
def test_inference_records_no_graph(method):
    links = []

    class Spy(layers.Layer):
        def call(self, x):
            links.append(x.link)
            return x

    model = dnn.Sequential([dnn.Input((1,)), layers.Dense(1), Spy()])
    model.compile("sgd", "mse")
    links.clear()
    data = [np.ones((2, 1))] * (1 if "predict" in method else 2)
    getattr(model, method)(*data)
    model(data[0], training=False)
    assert links[0] is None
    assert isinstance(links[1], dnn.Link)


def test_backward_frees_activations_without_the_cycle_collector():
    gc.disable()
    try:
        x = leaf(np.ones(4))
        h = ops.exp(x)
        activation = weakref.ref(h._data)
        y = ops.sum(Square()(h))
        del h
        assert activation() is not None
        y.backward()
        assert activation() is None
    finally:
        gc.enable()
