"""An attribute that holds a weight does not silently lose it."""

import operator
import types

import numpy as np
import pytest

import dnn
from dnn import layers, ops

X = np.ones((2, 3), "float32")


def built_dense():
    layer = layers.Dense(1, kernel_initializer="ones")
    layer.build(X.shape)
    return layer


@pytest.mark.parametrize("update", [operator.iadd, operator.ipow, operator.add, lambda w, x: x])
@pytest.mark.parametrize("name", ["count", "_count"])
def test_state_cannot_be_replaced_in_call(name, update):
    class Counter(layers.Layer):
        def build(self, input_shape):
            setattr(self, name, self.add_weight(shape=(), initializer="ones", trainable=False))

        def call(self, x):
            setattr(self, name, update(getattr(self, name), 2))
            return x

    layer = Counter()
    with pytest.raises(dnn.DNNError, match=rf"`{name}` of Counter.*assign_add"):
        layer(X)
    assert getattr(layer, name) is layer.weights[0]
    assert layer.get_weights() == [1]


def test_a_metric_keeps_the_state_that_it_resets():
    class Total(dnn.metrics.Metric):
        def __init__(self):
            super().__init__()
            self.total = self.add_variable()

        def update_state(self, values):
            self.total += ops.sum(values)

    with pytest.raises(dnn.DNNError, match=r"`total` of Metric.*assign_add"):
        Total().update_state(X)


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, dnn.xumo.asarray])
def test_values_cannot_take_a_weights_place(convert):
    layer = built_dense()
    with pytest.raises(dnn.DNNError, match=r"kernel\.assign\(value\)"):
        layer.kernel = convert(np.zeros((3, 1), "float32"))
    np.testing.assert_array_equal(layer(X).numpy(), [[3], [3]])


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow"])
def test_an_augmented_assignment_to_a_trainable_weight_raises(name):
    layer = built_dense()
    with pytest.raises(dnn.DNNError, match="assign_add"):
        layer.kernel = getattr(operator, name)(layer.kernel, 2)
    assert layer.kernel is layer.weights[0]


def test_a_second_name_for_a_weight_may_move_on():
    class Summing(layers.Layer):
        def build(self, input_shape):
            self.first = self.add_weight(shape=(3,), initializer="ones")

        def call(self, x):
            self.state = self.first
            for row in x:
                self.state += row
            return self.state

    assert Summing()(X).numpy().tolist() == [3, 3, 3]
    metric = dnn.metrics.Mean()
    metric.seen = built_dense().kernel
    metric.seen = 2.0
    assert metric.seen == 2


def test_loading_repeats_a_deliberate_replacement(tmp_path):
    model = dnn.Sequential([dnn.Input((3,)), built_dense()])
    model.layers[0].bias = None
    model.layers[0].bias = np.ones(1, "float32")
    model.save(tmp_path / "model.h5")
    loaded = dnn.models.load_model(tmp_path / "model.h5")
    np.testing.assert_array_equal(loaded.layers[0].bias, [1])


def test_a_local_name_gets_a_new_tensor_with_a_gradient():
    weight = scaled = dnn.Variable([1.0, 2.0])
    scaled *= 3
    scaled += 1
    ops.sum(scaled).backward()
    assert scaled.numpy().tolist() == [4, 7]
    assert weight.numpy().tolist() == [1, 2]
    assert weight.grad.numpy().tolist() == [3, 3]


def test_a_tensor_may_stand_in_for_a_weight_during_a_call():
    class Doubled(layers.Layer):
        def build(self, input_shape):
            self.gain = self.add_weight(shape=(), initializer="ones")

        def call(self, x):
            gain, self.gain = self.gain, self.gain * 2
            y, self.gain = x * self.gain, gain
            return y

    np.testing.assert_array_equal(Doubled()(X).numpy(), 2 * X)


class Counting(layers.Layer):
    def __init__(self, edit):
        super().__init__()
        self.edit = edit
        self.counts = [self.add_weight((), "zeros", trainable=False)]
        self.table = {"gain": self.add_weight((), "ones")}
        self.state = types.SimpleNamespace(seen=self.add_weight((), "zeros", trainable=False))

    def call(self, x):
        self.edit(self)
        return x


@pytest.mark.parametrize(
    "edit",
    [
        lambda self: operator.setitem(self.counts, 0, operator.iadd(self.counts[0], 1)),
        lambda self: operator.setitem(self.counts, 0, self.counts[0] + 1),
        lambda self: self.table.update(gain=operator.imul(self.table["gain"], 2)),
        lambda self: self.table.update(gain=np.float32(2)),
        lambda self: setattr(self.state, "seen", self.state.seen + 1),
        lambda self: setattr(self, "counts", [count + 1 for count in self.counts]),
    ],
)
def test_a_weight_in_a_container_is_not_replaced_either(edit):
    layer = Counting(edit)
    with pytest.raises(dnn.DNNError, match=r"Item .* is the weight.*assign_add"):
        layer(X)
    with pytest.raises(dnn.DNNError, match="assign_add"):  # noqa: PT012
        edit(layer)
        layer.get_weights()
    held = layer.table["gain"], layer.counts[0], layer.state.seen
    assert all(map(operator.is_, held, layer.weights))
    assert layer.get_weights() == [1, 0, 0]


def test_a_copy_of_a_list_of_weights_may_move_on():
    def edit(self):
        self.fast = list(self.counts)
        self.fast[0] += 1
        self.counts.insert(0, 5)

    layer = Counting(edit)
    layer(X), layer(X)
    assert layer.get_weights() == [1, 0, 0]


def test_a_call_cannot_leave_a_tensor_in_a_weights_place():
    class Decaying(layers.Layer):
        def build(self, input_shape):
            self.gain = self.add_weight(shape=(), initializer="ones")

        def call(self, x):
            self.gain = self.gain * 0.5
            return x * self.gain

    layer = Decaying()
    with pytest.raises(dnn.DNNError, match=r"gain\.assign"):
        layer(X)
    assert layer.gain is layer.weights[0]
