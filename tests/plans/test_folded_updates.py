"""An update that takes over decay, clipping and an embedding's rows is still the dense update."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers, ops, optimizers
from dnn.core.errors import NonFiniteError
from dnn.graph import flushing
from dnn.ir.steps import cache
from dnn.runtime import kernels
from dnn.runtime.cpu import program
from tests.training.helpers import normal

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.skipif(kernels.selected() == "portable", reason="needs programs"),
]

ROWS, WIDTH = 5000, 19


@pytest.fixture(autouse=True)
def programs_do_not_raise(monkeypatch):
    """The interpreter would take over, and give the right values."""
    run = kernels.dispatch.cpu.run_program
    monkeypatch.setattr(flushing, "_try", lambda program, arrays: run(program.code, arrays))


@pytest.fixture
def lowered(monkeypatch):
    """Counts the ops of the last program that holds an update."""
    counts, emit = collections.Counter(), program._emit

    def counting(flow, kept):
        if any(node.op.updates for node in flow.nodes):
            counts.clear()
            counts.update(node.op.name for node in flow.nodes)
        return emit(flow, kept)

    cache.clear()
    monkeypatch.setattr(program, "_emit", counting)
    return counts


class Halved(layers.Layer):
    def call(self, x):
        return x * 0.5


def compiled(optimizer, *middle, **options):
    embedding = layers.Embedding(ROWS, WIDTH, **options)
    stack = [dnn.Input((6,), dtype="int32"), embedding, *middle, layers.Flatten(), layers.Dense(24)]
    model = dnn.Sequential(stack)
    model.set_weights([normal(*w.shape, seed=i) for i, w in enumerate(model.weights)])
    model.compile(optimizer, "mse")
    return model


def batch(step):
    """Some rows are read twice, some in later steps again, and most of them never."""
    tokens = np.random.default_rng(step).integers(ROWS, size=(4, 6), dtype=np.int32)
    tokens[0] = 0, ROWS - 1, 7, 7, 8, step
    return tokens, normal(4, 24, seed=step)


def state_of(model):
    return [*model.get_weights(), *(v.numpy() for v in model.optimizer.variables)]


def trained(model):
    for step in range(5):
        model.train_on_batch(*batch(step))
    return state_of(model)


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: optimizers.Adam(0.01, epsilon=1e-4, **options),
        lambda **options: optimizers.Adam(0.01, epsilon=1e-4, amsgrad=True, **options),
        lambda **options: optimizers.SGD(0.001, **options),
        lambda **options: optimizers.SGD(0.001, 0.9, nesterov=True, **options),
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_decay": 0.5, "global_clipnorm": 0.5},
        {"clipnorm": 0.5, "use_ema": True},
        {"clipvalue": 0.01, "weight_decay": 0.5},
        {"gradient_accumulation_steps": 2, "global_clipnorm": 0.5},
    ],
    ids=str,
)
def test_the_result_is_that_of_the_portable_path(make, options):
    actual = trained(compiled(make(**options)))
    with kernels.use("portable"):
        expected = trained(compiled(make(**options)))
    for x, y in zip(actual, expected, strict=True):
        assert_allclose(x, y, 1e-4, 1e-5 * np.abs(y).max())


@pytest.mark.parametrize("middle", [[], [Halved]])
def test_no_dense_gradient_is_made(middle, lowered):
    optimizer = optimizers.AdamW(global_clipnorm=1.0)
    trained(compiled(optimizer, *(kind() for kind in middle)))
    assert (lowered["merge_rows"], lowered["scatter_rows"], lowered["squared_norm"]) == (1, 0, 2)


@pytest.mark.parametrize("own", ["embeddings_regularizer", "embeddings_constraint"])
def test_a_regularizer_or_a_constraint_sees_the_whole_table(own):
    options = {own: "l2" if "regularizer" in own else "unit_norm"}
    actual = trained(compiled(optimizers.SGD(0.001, weight_decay=0.5), **options))
    with kernels.use("portable"):
        expected = trained(compiled(optimizers.SGD(0.001, weight_decay=0.5), **options))
    for x, y in zip(actual, expected, strict=True):
        assert_allclose(x, y, 1e-4, 1e-5)


def test_holding_the_gradients_changes_nothing(lowered):
    class Watching(optimizers.AdamW):
        def apply(self, grads, trainable_variables=None):
            self.shapes = [grads[i].shape for i in range(len(grads))]
            super().apply(grads, trainable_variables)

    held = trained(compiled(Watching(global_clipnorm=1.0), Halved()))
    assert lowered["scatter_rows"] == 1
    released = trained(compiled(optimizers.AdamW(global_clipnorm=1.0), Halved()))
    for x, y in zip(held, released, strict=True):
        assert_array_equal(x, y)


def step_on_rows(table, optimizer, indices, factors):
    with dnn.core.journal.Transaction():
        loss = ops.sum(ops.take(table, indices, axis=0) * factors)
        optimizer.apply(dnn.grad(loss, [table]), [table])


def test_a_row_may_be_counted_from_either_end(lowered):
    table, optimizer = dnn.Param(np.zeros((ROWS, WIDTH), np.float32)), optimizers.SGD(1.0)
    optimizer.build([table])
    step_on_rows(table, optimizer, np.array([-1, 3, ROWS - 1]), np.float32([[1], [2], [4]]))
    expected = np.zeros(table.shape)
    expected[3], expected[-1] = -2, -5
    assert_array_equal(table.numpy(), expected)
    assert lowered["merge_rows"] == 1


def test_rows_whose_sum_overflows_are_refused():
    table, optimizer = dnn.Param(np.zeros((ROWS, WIDTH), np.float32)), optimizers.SGD(1.0)
    with pytest.raises(NonFiniteError, match="holds NaN or infinity"):
        step_on_rows(table, optimizer, np.array([3, 5, 3]), np.float32([[3e38], [1], [3e38]]))
    assert not table.numpy().any()
