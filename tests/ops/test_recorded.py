"""Every op gives the same from a record as when it runs at once, and few have to flush."""

from dataclasses import replace

import numpy as np
import pytest

import dnn
from dnn import layers, ops, random
from dnn.core.errors import DNNError, DNNIndexError, DNNValueError
from dnn.graph import tape
from dnn.graph.context import Guard, overriding
from dnn.graph.tape import Tape
from dnn.ir.op import OPS
from tests.ops.test_table import as_tensors, draw, each_case, gradients, is_differentiable

# Whether they have a result depends on the values.
MAY_FAIL = {"cholesky", "eigh", "inv", "norm", "solve", "svd"}
# The shape of the result, or the steps to it, depend on the values.
READ_VALUES = {"bincount", "nonzero", "repeat", "segment_max", "segment_sum", "where"}


def recording():
    """Ops are recorded, as they are in the `call` of a layer."""
    return overriding(caller=Guard("a test"))


def pending(array):
    """Return a Tensor of these values that has yet to be computed."""
    return ops.copy(array)


@pytest.fixture
def flushes(monkeypatch):
    seen, flush = [], Tape.flush
    monkeypatch.setattr(Tape, "flush", lambda *args, **kw: seen.append(1) or flush(*args, **kw))
    return seen


def assert_same(found, expected, tolerance=0):
    types = [[(y.shape, y.dtype) for y in ys] for ys in (found, expected)]
    assert types[0] == types[1]
    for y, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.asarray(y), np.asarray(wanted), tolerance, tolerance)


@each_case()
@pytest.mark.parametrize("float_type", ["float16", "float32", "float64"])
def test_a_recorded_op_equals_one_that_runs_at_once(case, float_type):
    arrays = draw(case.args, float_type)
    with np.errstate(all="ignore"):
        expected = case.run(*arrays)
        with recording():
            found = case.run(*map(pending, arrays))
            tolerance = {"float16": 0.05, "float32": case.tolerance32}.get(float_type, 1e-9)
            assert_same(found, expected, tolerance)


@each_case(is_differentiable)
def test_recorded_gradients_equal_those_computed_at_once(case, monkeypatch):
    arrays = draw(case.args, "float32")
    tensors = as_tensors(case.args, arrays)
    with monkeypatch.context() as patch:
        patch.setattr(tape, "runs_op_by_op", lambda: True)
        expected = gradients(case.run(*tensors), tensors)
    assert_same(gradients(case.run(*tensors), tensors), expected, case.tolerance32)


@each_case(lambda case: case.inputs)
def test_shape_rules_hold_for_scalars_and_empty_batches(case):
    for args in [replace(a, shape=()) for a in case.args], [a.with_batch(0) for a in case.args]:
        arrays = draw(args, "float32")
        with np.errstate(all="ignore"):
            try:
                expected = case.run(*arrays)
            except (DNNError, IndexError, TypeError, ValueError):
                continue
            with recording():
                assert_same(case.run(*map(pending, arrays)), expected, case.tolerance32)


def needs_no_values(case):
    if case.name == "get_item":  # A mask decides the shape.
        parts = (*case.args, *case.kwargs.get("key", ()))
        return not any(getattr(part, "dtype", None) == "bool" for part in parts)
    # A product takes a round for each repetition of an index.
    in_rounds = case.kwargs.get("reduction") == "mul"
    return case.name.removeprefix("linalg.") not in MAY_FAIL | READ_VALUES and not in_rounds


@each_case(needs_no_values)
def test_an_op_does_not_flush(case, flushes):
    with recording(), dnn.core.journal.Transaction():
        case.run(*map(pending, draw(case.args, "float32")))
        assert not flushes


def test_these_ops_alone_have_no_shape_rule():
    for name in ops.__all__:  # Their modules are imported on first use.
        getattr(ops, name)
    formulas = {name: op for name, op in OPS.items() if op.forward is not None}
    formulas.pop("mean_over_ranks", None)  # It talks to other processes.
    assert {name for name, op in formulas.items() if op.infer is None} == MAY_FAIL


DRAWS = {
    "uniform": lambda x, seed: random.uniform(x.shape, -x, x, seed=seed),
    "normal": lambda x, seed: random.normal(x.shape, x, 2.0, seed=seed),
    "truncated_normal": lambda x, seed: random.truncated_normal(x.shape, x, seed=seed),
    "randint": lambda x, seed: random.randint(x.shape, -3, ops.cast(x * 9, "int32"), seed=seed),
    "categorical": lambda x, seed: random.categorical(x, 5, seed=seed),
    "shuffle": lambda x, seed: random.shuffle(x, 1, seed=seed),
    "gamma": lambda x, seed: random.gamma(x.shape, x, seed=seed),
    "beta": lambda x, seed: random.beta(x.shape, x, 2.0, seed=seed),
    "binomial": lambda x, seed: random.binomial(x.shape, 40, x, seed=seed),
    "dropout": lambda x, seed: random.dropout(x, 0.4, seed=seed),
    "shared dropout": lambda x, seed: random.dropout(x, 0.4, (None, 1), seed=seed),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_recorded_draw_equals_one_made_at_once(name, flushes):
    x = np.linspace(0.1, 0.9, 24, dtype="float32").reshape(6, 4)
    DRAWS[name](dnn.Tensor(x), random.SeedGenerator(0))  # This imports what it needs.
    known = set(OPS)
    first, second = random.SeedGenerator(1), random.SeedGenerator(1)
    with recording(), dnn.core.journal.Transaction():
        found = [DRAWS[name](pending(x), first) for _ in range(3)]
        assert not flushes
    assert_same(found, [DRAWS[name](dnn.Tensor(x), second) for _ in range(3)], 1e-6)
    assert set(OPS) == known


@pytest.mark.parametrize("name", ["uniform", "gamma", "beta", "binomial"])
def test_a_recorded_draw_checks_its_parameters(name):
    with pytest.raises(DNNValueError, match=f"random.{name} expects"), recording():
        DRAWS[name](pending(np.array([[0.5, -np.inf]], "float32")), 0).numpy()


def test_a_skipped_dropout_draws_afresh():
    layer, seeds, x = layers.Dropout(0.5, seed=3), random.SeedGenerator(3), np.ones((4, 9), "f")
    for _ in range(5):
        assert_same([layer(x, training=True)], [random.dropout(x, 0.5, seed=seeds)])


@pytest.mark.parametrize("starts", [(1, 2), (-2, 0)])
def test_a_window_at_a_computed_place(starts, flushes):
    array = np.arange(20, dtype="float32").reshape(4, 5)
    x, key = dnn.Tensor(array, True), np.s_[starts[0] % 4 :, starts[1] :]
    with recording(), dnn.core.journal.Transaction():
        window = ops.slice(x, pending(np.array(starts)), (2, 3))
        updated = ops.slice_update(x, pending(np.array(starts)), window * 3)
        assert not flushes
    factors = np.ones_like(array)
    factors[key][:2, :3] = 3
    assert_same([window, updated], [array[key][:2, :3], array * factors])
    assert_same(dnn.grad([ops.sum(updated)], [x]), [factors])


@pytest.mark.parametrize("starts", [(3, 0), (-5, 0), (-1, 0)])
def test_a_window_at_a_computed_place_must_fit(starts):
    with pytest.raises(DNNIndexError, match="does not fit"), recording():
        ops.slice(np.ones((4, 5)), pending(np.array(starts)), (2, 3)).numpy()


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("widths", [(0, 1), (2, 0), (2, 2), (3, 7)])
def test_padding_by_views_and_by_indices(mode, widths):
    x = np.arange(12, dtype="float32").reshape(3, 4)
    with recording():
        assert_same([ops.pad(x, widths, mode)], [np.pad(x, widths, mode)])


def test_large_constants_are_ordinary_arrays_when_read():
    with recording():
        found = [ops.zeros((256, 256)), ops.ones((256, 256), "int32"), ops.full((256, 256), 2.5)]
    fills = (0, "float32"), (1, "int32"), (2.5, "float32")
    assert_same(found, [np.full((256, 256), *fill) for fill in fills])
    assert all(y.data.flags.c_contiguous for y in found)
