"""An optimizer's update is part of the step's plan, and follows whatever changes between steps."""

import gc
import weakref

import numpy as np
import pytest

import dnn
from dnn import constraints, layers, optimizers, regularizers
from dnn.core import journal, revision
from dnn.graph import tape
from dnn.optimizers.optimizer import revocable_updates
from dnn.runtime.cpu import program
from tests.training.helpers import assert_close, normal

pytestmark = pytest.mark.cpu_only
needs_kernels = pytest.mark.skipif(dnn.kernels.selected() == "portable", reason="needs programs")

NAMES = [n for n in optimizers.__all__ if n[0].isupper() and n != "Optimizer"]
X, Y = normal(8, 3), normal(8, 2, seed=1)


def compiled(optimizer, **options):
    model = dnn.Sequential([dnn.Input((3,)), layers.Dense(4, **options), layers.Dense(2)])
    model.set_weights([normal(*w.shape, seed=i) for i, w in enumerate(model.weights)])
    model.compile(optimizer, "mse")
    return model


def train(model, steps):
    for _ in range(steps):
        model.train_on_batch(X, Y)


def assert_skipped(model, work):
    train(model, 12)
    work.clear()
    train(model, 4)
    assert work == {"flushes": 4}


@pytest.mark.parametrize("name", NAMES)
def test_every_step_is_one_flush_of_one_plan(name, work):
    model = compiled(name)
    work.clear()
    train(model, 3)
    assert work["flushes"] == 3
    assert work["plans"] <= 1
    assert_skipped(model, work)


@pytest.mark.parametrize("kind", [optimizers.Adam, optimizers.RMSprop])
@pytest.mark.parametrize(
    "options",
    [
        {"clipvalue": 0.1, "weight_decay": 0.1},
        {"clipnorm": 0.1, "use_ema": True, "ema_overwrite_frequency": 2},
        {"global_clipnorm": 0.1, "gradient_accumulation_steps": 3},
        {"learning_rate": lambda: 0.01},
        {"learning_rate": optimizers.schedules.CosineDecay(0.01, 100)},
    ],
)
def test_options_are_skipped_too(kind, options, work):
    model = compiled(kind(**options))
    model.layers[0].learning_rate_multiplier = 0.5
    assert_skipped(model, work)


@pytest.mark.parametrize(
    "options",
    [
        *({"kernel_regularizer": n} for n in ("l1", "l2", regularizers.OrthogonalRegularizer())),
        *({"kernel_constraint": n} for n in ("non_neg", "unit_norm", "max_norm", "min_max_norm")),
    ],
)
def test_regularizers_and_constraints_are_skipped_too(options, work):
    assert_skipped(compiled("sgd", **options), work)


@pytest.mark.parametrize("name", NAMES)
def test_skipped_steps_equal_those_that_run_op_by_op(name):
    results = []
    for watched in (False, True):
        base = {"base_learning_rate": 0.05} if name == "AdaBound" else {}
        rates = iter([0.05, 0.04, 0.0, 0.03, 0.02, 0.01])
        optimizer = getattr(optimizers, name)(rates.__next__, weight_decay=0.1, **base)
        weights = [dnn.Param(normal(2, 3)), dnn.Param(normal(3), dtype="float64")]
        weights[1].learning_rate_multiplier = 0.5
        for step in range(6):
            grads = [normal(*w.shape, seed=step + 1) for w in weights]
            with dnn.debug_nans() if watched else journal.suspended():
                optimizer.apply(grads, weights)
        assert next(rates, None) is None
        results.append([*weights, *optimizer.variables])
    assert_close(*results)


def test_the_rate_and_the_momentum_change_freely(both_paths):
    optimizer, weight = optimizers.SGD(0.1, 0.5), dnn.Param(0.0)
    optimizer.build([weight])
    before, velocity, expected = revision.current, 0, 0
    for rate, momentum in [(0.1, 0.5), (0.2, 0.5), (0.3, 0.9), (2, 0.0), (0.1, 0.2), (0.4, 0.7)]:
        optimizer.learning_rate, optimizer.momentum = rate, momentum
        optimizer.apply([1.0])
        velocity = velocity * momentum - rate
        expected += velocity
        assert weight.item() == pytest.approx(expected)
    assert revision.current == before


def test_a_rate_that_is_still_pending_is_used():
    optimizer, weight = optimizers.SGD(0.5), dnn.Param(0.0)
    for _ in range(4):
        with journal.Transaction():
            optimizer.learning_rate.assign(optimizer.learning_rate * 0.5)
            optimizer.apply([1.0], [weight])
    assert weight.item() == -(0.25 + 0.125 + 0.0625 + 0.03125)


def test_changes_of_settings_reach_a_skipped_update():
    optimizer, weight = optimizers.SGD(1.0, weight_decay=0.5), dnn.Param([64.0], name="kernel")
    weight.constraint = limit = constraints.MaxNorm(100)

    def after_three_steps():
        for _ in range(3):
            optimizer.apply([[0.0]], [weight])
        return weight.item()

    assert after_three_steps() == pytest.approx(8)
    optimizer.exclude_from_weight_decay(var_names=["kernel"])
    assert after_three_steps() == pytest.approx(8)
    limit.max_value = 4
    assert after_three_steps() == pytest.approx(4)
    weight.name = "other"
    assert after_three_steps() == pytest.approx(0.5, 1e-5)
    weight.constraint = lambda w: w + len(calls.append(w) or calls)
    calls, optimizer.weight_decay = [], None
    assert after_three_steps() == pytest.approx(0.5 + 1 + 2 + 3)


def test_a_regularizer_follows_its_factor():
    penalty = regularizers.L2(0.0)
    model = compiled(optimizers.SGD(0.0), kernel_regularizer=penalty)
    plain = [model.train_on_batch(X, Y) for _ in range(3)][-1]
    penalty.l2 = 0.5
    extra = 0.5 * np.sum(model.weights[0].numpy() ** 2)
    assert model.train_on_batch(X, Y) == pytest.approx(plain + extra, 1e-5)


def test_a_users_formula_runs_every_time_with_a_float(work):
    rates = []

    class Plain(optimizers.Optimizer):
        def update_step(self, gradient, variable, learning_rate):
            rates.append(learning_rate)
            variable.assign_sub(gradient * learning_rate)

    optimizer, weights = Plain(0.5), [dnn.Param(0.0), dnn.Param(0.0)]
    for _ in range(4):
        optimizer.apply([1.0, 2.0], weights)
    assert work["flushes"] == 4
    assert [(type(rate), rate) for rate in rates] == [(float, 0.5)] * 8
    assert [weight.item() for weight in weights] == [-2, -4]


def test_a_caught_failure_drops_the_update_and_keeps_what_came_before(both_paths):
    optimizer, weight, seen = optimizers.Adam(), dnn.Param([1.0]), dnn.Param(0.0, trainable=False)
    for _ in range(3):
        with journal.Transaction(), revocable_updates():
            seen.assign_add(1)
            with pytest.raises(dnn.DNNError, match="NaN or infinity"):
                optimizer.apply([[np.nan]], [weight])
    assert (seen.item(), weight.item(), optimizer.iterations.item()) == (3, 1, 0)


def test_a_trace_does_not_keep_its_optimizer_alive():
    optimizer, weight = optimizers.Adam(), dnn.Param(0.0)
    for _ in range(3):
        optimizer.apply([1.0], [weight])
    weak = weakref.ref(optimizer)
    gc.disable()
    try:
        del optimizer
        assert weak() is None
    finally:
        gc.enable()


@needs_kernels
@pytest.mark.parametrize(
    "name", ["SGD", "AdamW", "RMSprop", "Adagrad", "Adadelta", "Lion", "Nadam"]
)
def test_a_weight_is_updated_in_place_and_in_one_pass(name, monkeypatch):
    builders, emit = [], program._emit
    monkeypatch.setattr(program, "_emit", lambda *a: builders.append(emit(*a)) or builders[-1])
    tape.cache.clear()
    optimizer, weight = optimizers.get(name), dnn.Param(normal(5, 7))
    optimizer.apply([normal(5, 7)], [weight])
    arrays = [param._array for param in (weight, *optimizer.slots(weight))]
    optimizer.apply([normal(5, 7)], [weight])
    assert all(
        p._array is a for p, a in zip([weight, *optimizer.slots(weight)], arrays, strict=True)
    )
    passes = [i for i in builders[-1].instructions if i[:2] == ("map", (5, 7))]
    assert len(passes) == {"SGD": 0, "AdamW": 0, "Lion": 2}.get(name, 1)
