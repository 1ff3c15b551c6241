"""`activations`, `profile`, `reset_weights` and `find_learning_rate`."""

import copy
import itertools
import pickle
import types

import numpy as np
import pytest

import dnn
from dnn import layers
from dnn.inspection import stopwatch
from tests.training.helpers import assert_close, labelled, normal, state, stateful

X, Y = labelled()
cpu_only = pytest.mark.cpu_only


def nested():
    """Return a model with two layers that are named "dense", and one that is called twice."""
    inner = dnn.Sequential([layers.Dense(4, "relu"), layers.Dense(4, name="deep")], name="inner")
    other = dnn.Sequential([layers.Dense(3)], name="other")
    x, twice = dnn.Input((4,)), layers.Dense(4, use_bias=False, name="twice")
    return dnn.Model(x, other(twice(twice(inner(x)))))


def test_activations_at_any_depth_match_the_formulas(both_paths):
    model = nested()
    w0, b0, w1, b1, w2, w3, b3 = model.get_weights()
    hidden = np.maximum(X @ w0 + b0, 0)
    deep = hidden @ w1 + b1
    last = deep @ w2 @ w2 @ w3 + b3
    expected = {"inner": deep, "twice": [deep @ w2, deep @ w2 @ w2], "other": last}
    expected |= {"inner/dense": hidden, "inner/deep": deep, "other/dense": last}
    assert_close(model.activations(X, batch_size=7), expected)
    chosen = model.activations(X, ["deep", model.get_layer("other").layers[0]])
    assert_close(chosen, {"deep": deep, "other/dense": last})
    assert_close(model.activations(dnn.data.Dataset.from_tensor_slices(X).batch(9), "deep"), deep)


@cpu_only
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("dense", r"several layers.*\['inner/dense', 'other/dense'\]"),
        (["twise"], "Did you mean 'twice'"),
        ("input_layer", "never called"),
        (0, "`names` must be"),
    ],
)
def test_activations_explain_a_bad_name(names, message):
    with pytest.raises(ValueError, match=message):
        nested().activations(X, names)


@pytest.mark.parametrize(
    "look",
    [
        lambda model: model.activations(X, training=True),
        lambda model: model.profile(X, Y, repeats=1),
        lambda model: model.explain(X, Y, repeats=1),
        lambda model: model.find_learning_rate(X, Y, steps=6),
    ],
    ids=["activations", "profile", "explain", "find_learning_rate"],
)
def test_training_goes_on_bit_for_bit_as_if_nobody_had_looked(look):
    def run(between):
        dnn.utils.set_random_seed(1)
        schedule = dnn.optimizers.schedules.ExponentialDecay(0.01, 2, 0.5)
        model = stateful(dnn.optimizers.Adam(schedule), [layers.ActivityRegularization(0.1)])
        first = model.fit(X, Y, verbose=0)
        between(model)
        seen = model.get_metrics_result(), model.history is first, len(model.losses)
        return (
            seen,
            model.fit(X, Y, verbose=0).history,
            state(model),
            dnn.random.SeedGenerator().seed,
        )

    assert run(look) == run(lambda model: None)


@cpu_only
def test_profile_charges_each_layer_with_its_own_time(monkeypatch):
    clock = [0]
    monkeypatch.setattr(stopwatch, "time", types.SimpleNamespace(perf_counter=lambda: clock[0]))

    class Slow(dnn.Layer):
        def __init__(self, seconds, name):
            super().__init__(name=name)
            self.seconds = seconds

        def forward_node(self, x):
            clock[0] += self.seconds
            return x + 1

        def backward_node(self, dy):
            clock[0] += 10 * self.seconds
            return dy

    inner, again = dnn.Sequential([Slow(2, "b"), Slow(4, "c")], name="inner"), Slow(8, "d")
    model = dnn.Sequential([Slow(1, "a"), layers.Dense(2), inner, again, again])
    result = model.profile(X)
    # The kernels go by the real clock, and take far less than a second.
    assert [(r.name, r.depth, round(r.forward), round(r.backward)) for r in result.rows] == [
        ("a", 0, 1, 0),  # No weight lies before it.
        ("dense", 0, 0, 0),
        ("inner", 0, 6, 60),
        ("inner/b", 1, 2, 20),
        ("inner/c", 1, 4, 40),
        ("d", 0, 16, 160),
        ("loss", 0, 0, 0),
    ]
    assert (round(result.forward), round(result.backward)) == (23, 220)
    assert "| inner/c (Slow) 4000.000 40000.000 18% no" in " ".join(str(result).split())
    assert "inner/c (Slow)</td>" in result._repr_html_()


def test_profile_tells_what_ran_fused(both_paths):
    body = [layers.Dense(4, "relu"), layers.Reshape((4,)), layers.Lambda(dnn.ops.sort)]
    model = dnn.Sequential([*body, layers.Dense(3, dnn.ops.sort)])
    model.compile("sgd", "mse")
    fused = [row.fused for row in model.profile(X, X[:, :3], repeats=1).rows[:4]]
    assert fused == (
        ["no", "-", "no", "no"] if both_paths == "portable" else ["yes", "-", "no", "partly"]
    )


@pytest.mark.parametrize("optimizer", [pytest.param("adagrad", marks=cpu_only), "nadam"])
def test_after_a_reset_a_model_trains_like_a_new_one(optimizer):
    def make():
        seeded = {"kernel_initializer": dnn.initializers.HeNormal(3)}
        body = [layers.Dense(5, **seeded), layers.BatchNormalization(), layers.Dense(1, **seeded)]
        model = dnn.Sequential([dnn.Input((4,)), *body])
        model.compile(optimizer, "mse")
        return model

    used, new = make(), make()
    used.fit(X, Y, verbose=0)
    used.reset_weights()
    for model in (used, new):
        model.fit(X, Y, shuffle=False, verbose=0)
    assert_close(used.get_weights(), new.get_weights())
    assert_close(*([v.numpy() for v in model.optimizer.variables] for model in (used, new)))


@cpu_only
@pytest.mark.parametrize(
    "through", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_reset_draws_anew_but_spares_what_is_frozen_or_adapted(through):
    scaling, x = layers.Normalization(), normal(9, 2, 4)
    scaling.adapt(x)
    frozen = layers.Dense(4, trainable=False)
    model = through(dnn.Sequential([dnn.Input((2, 4)), scaling, frozen, layers.LSTM(2)]))
    model.layers[2].cell.bias.assign(np.full(8, 5))
    for options, changed in [({}, [5, 6, 7]), ({"include_frozen": True}, [3, 5, 6])]:
        before = model.get_weights()
        model.reset_weights(**options)
        assert [i for i, w in enumerate(model.get_weights()) if (w != before[i]).any()] == changed
    assert model.get_weights()[-1].tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


@cpu_only
def test_a_reset_returns_to_given_embeddings_and_names_what_it_cannot_reset():
    table = normal(5, 3)
    model = dnn.Sequential([layers.Embedding(5, 3, weights=[table])])
    model.gain = dnn.Param(2.0, name="gain")
    model.layers[0].embeddings.assign(table + 1)
    with pytest.warns(dnn.DNNWarning, match="'gain'"):
        model.reset_weights()
    assert_close(model.layers[0].get_weights(), [table])


def line():
    """With an input of 1, each step of SGD multiplies the weight's error by 1 - 2 * rate."""
    model = dnn.Sequential([layers.Dense(1, use_bias=False, kernel_initializer="ones")])
    model.compile("sgd", "mse")
    return model


@cpu_only
def test_the_rate_finder_follows_the_formula_until_it_diverges():
    ones, model = np.ones((6, 1)), line()
    sweep = model.find_learning_rate(ones, 0 * ones, 2, min_rate=0.1, max_rate=1e6, steps=15)
    rates = np.geomspace(0.1, 1e6, 15)
    losses = np.cumprod([1, *(1 - 2 * rates) ** 2])
    assert_close(np.array([sweep.rates, sweep.losses]), np.array([rates[:6], losses[:6]]), 1e-4)
    assert sweep.suggestion == pytest.approx(rates[3] / 10)
    assert not model.built


@cpu_only
def test_the_rate_finder_survives_an_overflow_but_reports_bad_data():
    ones = np.ones((6, 1))
    assert len(line().find_learning_rate(ones, 0 * ones, 2, 1e-30, 1e30, 4).rates) <= 4
    ones[5] = np.nan
    with pytest.raises(dnn.NonFiniteError, match=r"x\[5, 0\] is nan"):
        line().find_learning_rate(ones, np.ones(6), 1, shuffle=False)
    with pytest.raises(ValueError, match="`max_rate` must be above"):
        line().find_learning_rate(X, Y, min_rate=20)
    with pytest.raises(ValueError, match="compiled before `find_learning_rate`"):
        nested().find_learning_rate(X, Y)


@cpu_only
def test_the_rate_finder_takes_an_endless_generator():
    batches = itertools.repeat((X, Y))
    assert len(stateful().find_learning_rate(batches, max_rate=0.1, steps=7).rates) == 7
    endless = dnn.data.Dataset.from_tensors((X, Y)).repeat()
    assert len(stateful().find_learning_rate(endless, max_rate=0.1, steps=7).rates) == 7
    with pytest.raises(ValueError, match="ran out after 3 of 100"):
        stateful().find_learning_rate(itertools.islice(batches, 3))


GLOBALS = {}


@cpu_only
def test_the_rate_finder_never_reaches_the_original_through_a_closure():
    class Closing(dnn.Model):
        def __init__(self):
            super().__init__()
            self.norm = layers.BatchNormalization()
            self.normalize = lambda x: self.norm(x)

        def call(self, x):
            return self.normalize(x)

    model = Closing()
    model.compile("sgd", "mse")
    model(X)
    assert model.find_learning_rate(X, X).rates  # The copy's closure uses the copy.
    GLOBALS["norm"] = model.norm
    model.normalize = lambda x: GLOBALS["norm"](x)
    with pytest.raises(ValueError, match="calls the original's BatchNormalization"):
        model.find_learning_rate(X, X)
    assert not model.norm.moving_mean.numpy().any()
