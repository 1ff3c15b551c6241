"""The gradient of many small reads of one tensor costs as much as the reads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dnn
from dnn import ops
from dnn.graph.operation import Operation

STEPS, SHAPE = 100, (100, 100, 4)
X = np.random.default_rng(0).normal(size=SHAPE).astype("float32")
# Each reads from a Tensor with `ops`, and from an array with NumPy.
READS = {
    "column": lambda m, x, t: x[:, t],
    "row": lambda m, x, t: x[t],
    "window": lambda m, x, t: x[:, t : t + 3],
    "one element": lambda m, x, t: x[t, -1, 2],
    "twice": lambda m, x, t: x[t % 2][t],
    "transposed": lambda m, x, t: m.transpose(x, (1, 0, 2))[t],
    "reshaped": lambda m, x, t: m.reshape(x, (50, -1))[:, t],
    "take": lambda m, x, t: m.take(x, t, axis=1),
    "take rows": lambda m, x, t: m.take(x, np.array(t), axis=0),
    "take flat": lambda m, x, t: m.take(x, np.array([t, -1, t])),
    "repeated": lambda m, x, t: x[np.array([t, t, 0]), t],
    "computed": lambda m, x, t: x[:, m.argmax(np.arange(STEPS) == t)],
    "mask": lambda m, x, t: x[:, np.arange(STEPS) == t],
    "slice": lambda m, x, t: x[t : t + 1] if m is np else ops.slice(x, (t, 0, 0), (1, 100, 4)),
}


@pytest.fixture
def elements(monkeypatch):
    """The sizes of the results of all ops but views."""
    sizes, call = [], Operation.__call__

    def counted(op, *inputs, **options):
        y = call(op, *inputs, **options)
        sizes.append(y.size if isinstance(y, dnn.Tensor) and op.kind != "view" else 0)
        return y

    monkeypatch.setattr(Operation, "__call__", counted)
    return sizes


def expected_slope(read):
    places = np.arange(X.size).reshape(SHAPE)
    times = np.bincount(np.concatenate([np.ravel(read(np, places, t)) for t in range(STEPS)]))
    return 2 * X * np.pad(times, (0, X.size - len(times))).reshape(SHAPE)


def loss_of(read, x):
    return sum(ops.sum(read(ops, x, t) ** 2) for t in range(STEPS))


@pytest.mark.parametrize("name", READS)
def test_the_work_is_in_proportion(name, elements, both_paths):
    x = dnn.Variable(X)
    loss = loss_of(READS[name], x * 1)
    elements.clear()
    loss.backward()
    assert sum(elements) < 40 * X.size  # It would be 200 with a whole gradient for each read.
    assert_allclose(x.grad.numpy(), expected_slope(READS[name]), rtol=1e-4)


@pytest.mark.parametrize("name", ["column", "reshaped", "take rows", "repeated", "mask"])
def test_second_derivatives(name):
    x = dnn.Tensor(X, requires_grad=True)
    (slope,) = dnn.grad(loss_of(READS[name], x), x, create_graph=True)
    assert_allclose(dnn.grad(slope, x, X)[0].numpy(), expected_slope(READS[name]), rtol=1e-4)


def test_a_view_that_is_asked_about_gets_its_gradient():
    x = dnn.Tensor(X, requires_grad=True)
    view = ops.transpose(x, (1, 0, 2))
    of_view, of_x = dnn.grad(loss_of(READS["row"], view), [view, x])
    assert_allclose(of_x.numpy(), 2 * X)
    assert_allclose(of_view.numpy(), 2 * X.transpose(1, 0, 2))


def test_a_manager_does_the_same(elements):
    x = dnn.Tensor(X, requires_grad=True)
    loss = loss_of(READS["column"], x)
    elements.clear()
    assert_allclose(dnn.GradManager().grad(loss, x).numpy(), 2 * X)
    assert sum(elements) < 40 * X.size


def test_a_window_at_a_computed_corner(elements):
    x, loss = dnn.Variable(X), 0
    for t in range(STEPS):
        corner = ops.cast(x[0, 0, :3] * 0, "int32") + np.array([t, 0, 0], "int32")
        loss = loss + ops.sum(ops.slice(x, corner, (1, 100, 4)) ** 2)
    elements.clear()
    assert_allclose(dnn.grad(loss, x)[0].numpy(), 2 * X)
    assert sum(elements) < 40 * X.size


def test_a_loop_that_reads_values_on_the_way(elements):
    x, loss = dnn.Variable(X), 0
    for t in range(STEPS):
        loss = loss + ops.sum(x[:, t] ** 2)
        assert loss.item() > 0
    elements.clear()
    assert_allclose(dnn.grad(loss, x)[0].numpy(), 2 * X)
    assert sum(elements) < 40 * X.size
