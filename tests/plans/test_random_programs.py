"""Seeded random programs give on plans what they give op by op, in values and in gradients."""

import contextlib
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import ops

SHAPES = [(), (1,), (5,), (4, 5), (1, 5), (4, 1), (5, 5), (3, 4, 5), (3, 1, 5), (4, 0)]


def tame(xp, x):
    return x / (1 + xp.abs(x))


# Each is written once, for NumPy and for `dnn.ops`. `r` makes the same choices for both.
UNARY = [
    lambda xp, r, x: -x,
    lambda xp, r, x: xp.tanh(x),
    lambda xp, r, x: xp.exp(tame(xp, x)),
    lambda xp, r, x: xp.log(x * x + 1),
    lambda xp, r, x: xp.sqrt(xp.square(x) + 0.5),
    lambda xp, r, x: xp.sin(x) ** 2,
    lambda xp, r, x: x * r.uniform(-2, 2) + r.uniform(-1, 1),
    lambda xp, r, x: x.astype("float64").astype("float32"),
    lambda xp, r, x: x.T,
    lambda xp, r, x: x.reshape(-1),
    lambda xp, r, x: x.reshape(x.shape[::-1]),
    lambda xp, r, x: x[..., ::-2],
    lambda xp, r, x: x[r.randrange(x.shape[0])],
    lambda xp, r, x: x[np.array([r.randrange(x.shape[0]) for _ in range(4)])],
    lambda xp, r, x: xp.broadcast_to(x, (2, *x.shape[-3:])),
    lambda xp, r, x: xp.sum(x, r.randrange(x.ndim), keepdims=r.random() < 0.5),
    lambda xp, r, x: xp.mean(x.reshape(-1)[:1] + x.reshape(-1)[0]),
    lambda xp, r, x: x - xp.mean(x[..., :1] + x, -1, keepdims=True) if x.size else x,
    lambda xp, r, x: xp.cumsum(x, r.randrange(x.ndim)),
    lambda xp, r, x: xp.split(x, [1], -1)[r.randrange(2)],
]
BINARY = [
    lambda xp, r, a, b: a + b,
    lambda xp, r, a, b: a - b,
    lambda xp, r, a, b: tame(xp, a) * b,
    lambda xp, r, a, b: a / (b * b + 1),
    lambda xp, r, a, b: xp.where(a > 0.123, a, b),
    lambda xp, r, a, b: xp.concatenate([a, b], r.randrange(a.ndim)),
    lambda xp, r, a, b: xp.stack([a, b], r.randrange(a.ndim + 1)),
    lambda xp, r, a, b: tame(xp, a) @ b,
    lambda xp, r, a, b: xp.tanh(tame(xp, a) @ b + b[..., 0, :]),
    lambda xp, r, a, b: a + tame(xp, a) @ b,
]


def random_program(seed):
    """Return the inputs, and the calls that NumPy accepts out of many random ones."""
    r, rng = random.Random(seed), np.random.default_rng(seed)
    values = [np.asarray(rng.normal(size=r.choice(SHAPES)), "float32") for _ in range(6)]
    inputs, calls = list(values), []
    while len(calls) < 40:
        arity = r.choice([1, 2, 2])
        places = [max(r.randrange(len(values)) for _ in range(2)) for _ in range(arity)]
        call = r.choice(UNARY if arity == 1 else BINARY), places, r.random()
        with contextlib.suppress(IndexError, ValueError):
            result = np.asarray(make(np, call, values))
            if result.size < 2000 and np.abs(result).max(initial=0) < 50:
                values.append(result)
                calls.append(call)
    return inputs, calls


def make(xp, call, values):
    function, places, seed = call
    return function(xp, random.Random(seed), *[values[place] for place in places])


def run(inputs, calls, *, keep=(), read=(), order=1):
    """Return the loss, its gradients, and the values at `keep`. Those at `read` flush."""
    leaves = [dnn.Tensor(x, requires_grad=True) for x in inputs]
    values = list(leaves)
    for call in calls:
        values.append(make(ops, call, values))
        if len(values) - 1 in read:
            values[-1].numpy()
    loss = sum(ops.sum(tame(ops, y)) for y in values[len(inputs) :: 3])
    kept = [values[place] for place in keep]
    del values
    if order == 2:
        slopes = dnn.grad(loss, leaves, create_graph=True)
        loss = sum(ops.sum(tame(ops, slope)) for slope in slopes if slope is not None) + loss
    results = [loss, *dnn.grad(loss, leaves), *kept]
    return [None if y is None else y.numpy() for y in results]


def assert_all_close(actual, expected):
    for a, e in zip(actual, expected, strict=True):
        assert (a is None) == (e is None)
        if e is not None:
            assert a.shape == e.shape
            assert_allclose(a, e, rtol=2e-3, atol=2e-4 * (1 + np.abs(e).max(initial=0)))


@pytest.mark.parametrize("seed", range(60))
def test_values_are_numpys_and_gradients_are_those_of_single_ops(seed, both_paths):
    inputs, calls = random_program(seed)
    r, order = random.Random(seed), 1 + seed % 2
    keep, read = r.sample(range(6, 46), 8), r.sample(range(6, 46), seed % 3)
    for scale in (1, 0.5, -0.8):  # The later rounds find the record and its backward pass known.
        arrays = [np.asarray(x * np.float32(scale)) for x in inputs]
        values = list(arrays)
        for call in calls:
            values.append(np.asarray(make(np, call, values)))
        with dnn.debug_nans(), dnn.kernels.use("portable"):
            expected = run(arrays, calls, order=order)
        actual = run(arrays, calls, keep=keep, read=read, order=order)
        assert_all_close(actual, expected + [values[place] for place in keep])


@pytest.mark.parametrize("seed", range(100, 140))
def test_keeping_a_tensor_changes_no_bit_of_the_others(seed):
    inputs, calls = random_program(seed)
    alone = run(inputs, calls)
    for keep in (range(6, 46), random.Random(seed).sample(range(6, 46), 5)):
        for actual, expected in zip(run(inputs, calls, keep=keep), alone, strict=False):
            assert_array_equal(actual, expected)


@pytest.mark.parametrize("seed", range(200, 260))
def test_random_assignments_take_effect_in_their_order(seed, both_paths):
    """Plans overwrite weights in place, so no reader of an old value may come too late."""
    r, rng = random.Random(seed), np.random.default_rng(seed)
    forms = [
        lambda xp, a, b: a,
        lambda xp, a, b: a.T,
        lambda xp, a, b: a[::-1] * 0.5 + b,
        lambda xp, a, b: xp.tanh(a + b),
        lambda xp, a, b: xp.tanh(a @ b),
        lambda xp, a, b: a - xp.mean(b, 0),
        lambda xp, a, b: xp.broadcast_to(xp.max(a * b), (4, 4)) * 0.1,
        lambda xp, a, b: xp.concatenate(xp.split(a, 2)[::-1]),
    ]
    program = [(r.choice(forms), r.choices(range(6), k=2), r.randrange(6)) for _ in range(8)]
    arrays = list(rng.normal(size=(4, 4, 4)).astype("float32"))
    weights = [dnn.Param(x, trainable=False) for x in arrays]

    def step(xp, state, assign):
        locals_ = [state[0] * 1, state[1] * 1]
        for form, places, target in program:
            result = form(xp, *[[*state, *locals_][place] for place in places])
            if target < 4:
                assign(target, result)
            else:
                locals_[target - 4] = result if xp is np else ops.stop_gradient(result)
        return locals_

    for _ in range(3):
        with dnn.core.journal.Transaction():
            actual = step(ops, weights, lambda place, value: weights[place].assign(value))
        expected = step(np, arrays, arrays.__setitem__)
        assert_all_close([x.numpy() for x in actual + weights], expected + arrays)
