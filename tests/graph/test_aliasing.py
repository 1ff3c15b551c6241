"""No write into an array that a user holds reaches a Tensor, a pending result or a gradient."""

import contextlib
import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers, ops, xumo
from dnn.testing import numerical_grad

pytestmark = pytest.mark.usefixtures("both_paths")

READERS = {
    "numpy": lambda t: t.numpy(),
    "asarray": np.asarray,
    "convert": ops.convert_to_numpy,
    "to_cpu": xumo.to_cpu,
    "detached": lambda t: t.detach().numpy(),
    "of a view": lambda t: ops.reshape(t, (-1, 1)).numpy(),
    "a view": lambda t: t.numpy()[::-1],
}


def filled(*values, dtype="float32"):
    return xumo.current_module().asarray(np.array(values, dtype))


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("make", [dnn.Variable, lambda x: dnn.Tensor(x, requires_grad=True)])
def test_values_that_are_read_may_be_edited(read, make):
    x, factor = make([0.0, 1.0]), dnn.Tensor([2.0, 3.0])
    y = ops.exp(x * factor)
    for tensor in (y, x, factor):
        pending = tensor + 0 * x
        values = read(tensor)
        values[...] = 255
        assert (pending.numpy() < 255).all()
    assert_allclose(dnn.grad(y, x)[0].numpy(), [2, 3 * np.exp(3)], rtol=1e-5)


def test_no_write_into_data_reaches_a_gradient():
    x, w = dnn.Tensor([0.0, 1.0], requires_grad=True), dnn.Variable([2.0, 3.0])
    y = ops.exp(x * w)
    for tensor in (x, w, y):
        held = tensor.data
        held *= 255
        for view in (tensor.data, tensor.data[1:], tensor.data.reshape(2, 1)):
            with contextlib.suppress(dnn.DNNError):
                view[...] = 255
    assert_allclose(dnn.grad(y, x)[0].numpy(), [2, 3 * np.exp(3)], rtol=1e-5)


@pytest.mark.cpu_only
def test_data_refuses_writes_and_is_otherwise_an_array():
    data = dnn.Variable([1.0, 2.0]).data
    with pytest.raises(dnn.DNNError, match=r"read-only.*assign"):
        data[0] = 0
    with pytest.raises(ValueError, match="read-only"):
        np.add(data, 1, out=data)
    assert type(data + 1) is type(pickle.loads(pickle.dumps(data))) is np.ndarray
    assert type(data.sum()) is np.float32
    assert repr(data).startswith("array(")
    for own in (data.copy(), copy.deepcopy(data), data.astype("float64"), data[[0, 1]]):
        same = own
        own += 1
        own[0] = 7
        assert_array_equal(same, [7, 3])


def test_assigning_data_is_refused_by_the_graph_that_read_the_old_values():
    x = dnn.Tensor([3.0], requires_grad=True)
    factor = dnn.Tensor([2.0])
    y, z = x * x, x * factor
    with pytest.raises(dnn.GraphError, match=r"result of ops\.multiply"):
        y.data *= 2
    factor.data = buffer = filled(5)
    buffer[...] = 0
    assert dnn.grad(y, x)[0].item() == 6
    with pytest.raises(dnn.GraphError, match="has been assigned"):
        dnn.grad(z, x)
    assert (z.item(), dnn.grad(x * factor, x)[0].item()) == (6, 5)


def test_descent_by_hand_through_data():
    x = dnn.Tensor([8.0], requires_grad=True)
    for _ in range(4):
        x.data -= 0.25 * dnn.grad(x * x, x)[0].data
    assert x.item() == 0.5


class Same(layers.Layer):
    def call(self, x):
        return x


class Column:
    """Like the containers of other libraries, it gives out its very array."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


SOURCES = {
    "Tensor": dnn.Tensor,
    "leaf": lambda a: dnn.Tensor(a, requires_grad=True),
    "Variable": dnn.Variable,
    "view": lambda a: dnn.Tensor(a[:]),
    "convert": ops.convert_to_tensor,
    "array": ops.array,
    "copy": ops.copy,
    "cast": lambda a: ops.cast(a, "float32"),
    "stop_gradient": ops.stop_gradient,
    "reshape": lambda a: ops.reshape(a, (2,)),
    "slice": lambda a: ops.get_item(a, slice(None)),
    "clip": lambda a: ops.clip(a, None, None),
    "Dropout": lambda a: layers.Dropout(0.5)(a),
    "own layer": lambda a: Same()(a),
    "model": lambda a: dnn.Sequential([dnn.Input(()), Same()])(a),
    "operand": lambda a: dnn.Variable([1.0, 1.0]) * a,
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("early", [True, False])
def test_a_source_may_be_refilled(make, early):
    buffer, w = filled(3, 4), dnn.Variable([1.0, 1.0])
    x = make(buffer)
    if early:
        buffer[...] = 10
    y = w * x
    buffer[...] = 20
    assert_array_equal(dnn.grad(y, w)[0].numpy(), [3, 4])
    assert_array_equal(y.numpy(), [3, 4])


@pytest.mark.parametrize("make", [dnn.Tensor, ops.convert_to_tensor, lambda a: a])
def test_a_container_of_another_library_may_be_refilled(make):
    column, w = Column(np.array([3, 4], "float32")), dnn.Variable([1.0, 1.0])
    y = w * make(column)
    column.array[...] = 10
    assert_array_equal(dnn.grad(y, w)[0].numpy(), [3, 4])


def test_indices_masks_and_given_gradients_may_be_refilled():
    w = dnn.Variable([[1.0], [2.0], [3.0]])
    index, mask = filled(0, 0, dtype="int32"), filled(True, False, True, dtype="bool")
    given = filled([1], [2], [3])
    ys = [w[index], ops.take(w, index, 0), w[mask], ops.where(mask[:, None], w, 0)]
    (passed_on,) = dnn.grad(w + 1, w, given)
    masked = Same()(w, mask=mask)
    index[...], mask[...], given[...] = 1, False, 0
    found = [dnn.grad(y, w)[0].numpy().ravel().tolist() for y in ys]
    assert found == [[2, 0, 0], [2, 0, 0], [1, 0, 1], [1, 0, 1]]
    assert_array_equal(passed_on.numpy().ravel(), [1, 2, 3])
    assert masked.mask is None or masked.mask.numpy().any()


def test_an_array_that_is_wired_into_a_model_may_be_refilled():
    buffer, x = filled(0, 0), dnn.Input((2,))
    outputs = []
    for value in (1, 2):
        buffer[...] = value
        outputs.append(x * buffer)
    buffer[...] = 0
    assert [y.numpy().max() for y in dnn.Model(x, outputs)(np.ones((1, 2)))] == [1, 2]


class InPlaceReLU(layers.Layer):
    def forward_node(self, x):
        self.negative = x < 0
        x *= ~self.negative
        return x

    def backward_node(self, dy):
        dy *= ~self.negative
        return dy


class SpendsItsOutput(layers.Layer):
    def forward_node(self, x):
        self.y = x * (x > 0)
        return self.y

    def backward_node(self, dy):
        self.y[...] = self.y > 0
        return dy * self.y


@pytest.mark.parametrize("kind", [InPlaceReLU, SpendsItsOutput])
def test_a_node_pair_may_write_into_what_it_is_given(kind):
    layer = kind()
    for _ in range(8):
        x = dnn.Tensor([[-1.0, 2.0]], requires_grad=True)
        y = layer(x)
        assert_array_equal(dnn.grad(y + x * x, x)[0].numpy(), [[-2, 5]])
        assert_array_equal([x.numpy(), y.numpy()], [[[-1, 2]], [[0, 2]]])


def test_a_node_pair_may_not_write_into_a_weight():
    class Decays(layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight((), "ones", name="gain")

        def forward_node(self, x, gain):
            gain *= 0.5
            return x * gain

    layer = Decays()
    for _ in range(6):
        with pytest.raises(dnn.GraphError, match=r"gain.*assign"):
            layer(np.ones((1, 2)))
    assert layer.gain.item() == 1


def test_a_batch_buffer_may_be_refilled_between_calls():
    dense, buffer, total = layers.Dense(1), filled([0, 0]), 0
    for value in range(1, 5):
        buffer[...] = value
        total = total + dense(buffer)
    buffer[...] = 0
    assert_array_equal(dnn.grad(total, dense.kernel)[0].numpy(), [[10], [10]])


@pytest.mark.parametrize("make", [dnn.Tensor, lambda x: dnn.Variable(x, dtype="float64")])
def test_numerical_grad_moves_tensors(make):
    x = make(np.array([1.0, 2.0]))
    (slope,) = numerical_grad(lambda: x * x, x, 1.0)
    assert_allclose(xumo.to_cpu(slope), [2, 4])
    assert_array_equal(x.numpy(), [1, 2])


def test_a_weight_takes_the_state_that_the_first_release_pickled():
    weight = dnn.Variable.__new__(dnn.Variable)
    state = {"name": "w", "data": np.ones(2, "float32"), "version": 7, "requires_grad": True}
    weight.__setstate__(state | {"_created_trainable": True})
    assert dnn.grad(weight * weight, weight)[0].numpy().tolist() == [2, 2]


def test_a_copy_keeps_the_slots_of_a_subclass():
    class Tagged(dnn.Tensor):
        __slots__ = ("tag",)

    x = Tagged([1.0])
    x.tag = "kept"
    assert copy.deepcopy(x).tag == "kept"
