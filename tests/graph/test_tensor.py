import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dnn
from dnn import ops


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, "float32"),
        ([1, 2], "int32"),
        ([2**40], "int64"),
        ([True], "bool"),
        (np.ones(2), "float64"),
        (np.float64(1), "float64"),
        (np.ones(2, np.uint8), "uint8"),
    ],
)
def test_types(data, dtype):
    tensor = dnn.Tensor(data)
    assert tensor.dtype == dtype
    assert_array_equal(tensor.numpy(), data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("text", "Expected numbers"),
        ([1j], "Expected numbers"),
        (None, "Expected numbers"),
        ([[1], [1, 2]], "ragged"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "masked array"),
    ],
)
def test_what_is_not_numbers_is_refused(data, message):
    with pytest.raises(dnn.DNNError, match=message):
        dnn.Tensor(data)


def test_conversions():
    x = dnn.Tensor(2.5, requires_grad=True)
    assert (float(x), int(x), bool(x), f"{x:.2f}", x.item()) == (2.5, 2, True, "2.50", 2.5)
    assert np.asarray(x).dtype == np.float32
    assert ["a", "b"][dnn.Tensor(1)] == "b"
    assert [row.shape for row in dnn.Tensor(np.ones((2, 3)))] == [(3,), (3,)]
    with pytest.raises(dnn.DNNShapeError, match="one element"):
        bool(dnn.Tensor([1, 2]))


@pytest.mark.parametrize("left", [np.full(2, 3.0), np.float64(3), np.full(2, 3), [3.0, 3.0]])
def test_an_array_on_the_left_keeps_the_gradient_and_the_type(left):
    x = dnn.Tensor([1.0, 2.0], requires_grad=True)
    y = left * x
    y.backward()
    assert y.dtype == x.grad.dtype == np.float32
    assert_array_equal(x.grad, [3, 3])


def test_backward_accumulates_in_leaves_only():
    x = dnn.Tensor(3.0, requires_grad=True)
    for _ in range(2):
        h = x * x
        (h * 2).backward()
    assert (float(x.grad), h.grad, x.grad.link) == (24, None, None)


def test_detach_cuts_a_copy_and_unchain_cuts_the_tensor_itself():
    x = dnn.Tensor(3.0, requires_grad=True)
    h = x * x
    y = h.detach() * h
    assert float(dnn.grad(y, x)[0]) == 54
    h.unchain()
    assert dnn.grad(y, x) == [None]
    assert float(dnn.grad(y, h)[0]) == 9


def test_no_grad_nests_decorates_and_survives_an_exception():
    x = dnn.Tensor(1.0, requires_grad=True)

    @dnn.no_grad()
    def fails():
        assert (x * 2).link is None
        with dnn.enable_grad():
            assert (x * 2).link is not None
        assert not (x * 2).requires_grad
        raise KeyError

    for _ in range(2):
        with pytest.raises(KeyError):
            fails()
        assert (x * 2).link is not None


def test_no_grad_is_per_thread():
    x, links = dnn.Tensor(1.0, requires_grad=True), []
    with dnn.no_grad():
        thread = threading.Thread(target=lambda: links.append((x * 2).link))
        thread.start()
        thread.join()
    assert isinstance(links[0], dnn.Link)


def test_a_weight_copies_what_it_is_given_and_what_it_gives():
    values = np.ones(2, np.float32)
    weight = dnn.Variable(values)
    values[0] = 5
    weight.numpy()[1] = 7
    assert_array_equal(weight, [1, 1])
    weight.assign(values)
    values[0] = 9
    assert_array_equal(weight.assign_add(1).assign_sub([2, 0]), [4, 2])


def test_a_type_is_not_taken_for_requires_grad():
    with pytest.raises(ValueError, match="`requires_grad` must be True or False"):
        dnn.Tensor([1.0], "float64")


def test_a_weight_takes_the_name_of_an_initializer():
    assert_array_equal(dnn.Variable("ones", shape=(2,)), [1, 1])
    with pytest.raises(ValueError, match="Did you mean 'zeros'"):
        dnn.Variable("zeroes", shape=(2,))


def test_every_write_changes_the_version_and_a_failed_one_changes_nothing():
    weight = dnn.Param([1.0, 2.0], name="w")
    versions = [weight.version, weight.assign([3, 4]).version, weight.assign_add(1).version]
    assert versions == sorted(set(versions))
    with pytest.raises(dnn.DNNShapeError, match=r"'w' has shape \(2,\).*\(3,\)"):
        weight.assign([1, 2, 3])
    assert weight.version == versions[-1]


@pytest.mark.usefixtures("both_paths")
def test_an_update_does_not_reach_values_taken_before_it():
    weight = dnn.Param(np.ones((2, 2), np.float32))
    taken = [weight.data, weight.detach(), ops.reshape(weight, -1), np.asarray(weight)]
    for holder in range(len(taken)):
        dnn.optimizers.SGD(1.0).apply([np.ones((2, 2))], [weight])
        assert_array_equal(dnn.xumo.to_cpu(taken[holder]), 1)
    view = ops.transpose(weight).numpy()
    dnn.optimizers.SGD(1.0).apply([np.ones((2, 2))], [weight])
    assert_array_equal(view, -3)
    assert_array_equal(weight, -4)


@pytest.mark.cpu_only
def test_the_fused_update_is_in_place_when_nothing_else_holds_the_array():
    weight, optimizer = dnn.Param(np.ones(4, np.float32)), dnn.optimizers.Adam()
    optimizer.apply([np.ones(4)], [weight])
    before = weight._array.ctypes.data  # Whoever reads `data` may hold on to it.
    optimizer.apply([np.ones(4)], [weight])
    assert weight._array.ctypes.data == before
