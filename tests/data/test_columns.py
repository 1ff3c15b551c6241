"""Columns are paired by name, and a gap never becomes a number."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers, ops
from dnn.data import Dataset

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal([0, 5, -3], [1, 2, 3], (12, 3)), RANDOM.normal(size=(12, 2))
FRAME, TARGETS = pd.DataFrame(X, columns=["b", "c", "a"]), pd.DataFrame(Y, columns=["v", "u"])
MIXED, SWAPPED = FRAME[["a", "b", "c"]], TARGETS[["u", "v"]]
QUIET = {"verbose": 0}


def made(*first):
    dnn.utils.set_random_seed(0)
    model = dnn.Sequential([dnn.Input((3,)), *first, layers.Dense(4), layers.Dense(2)])
    model.compile(dnn.optimizers.SGD(0.01), "mse")
    return model


def fitted(x=FRAME, y=TARGETS):
    model = made()
    model.fit(x, y, **QUIET)
    return model


def slices(*parts):
    return Dataset.from_tensor_slices(parts if len(parts) > 1 else parts[0])


@pytest.mark.parametrize("library", [pd.DataFrame, lambda f: pl.DataFrame(f.to_dict("list"))])
def test_every_method_aligns(library):
    model, twin = fitted(library(FRAME), library(TARGETS)), fitted(X, Y)
    x, y, expected = library(MIXED), library(SWAPPED), twin.predict(X)
    for found in (model.predict(x), model.predict([x]), model.predict_on_batch(x), model(x)):
        assert_allclose(np.asarray(dnn.ops.convert_to_numpy(found)), expected, atol=1e-5)
    assert_allclose(model.predict(library(MIXED.assign(id="text"))), expected, atol=1e-5)
    assert_allclose(model.predict1(MIXED.assign(id="text").iloc[3]), expected[3], atol=1e-5)
    assert model.evaluate(x, y, **QUIET) == pytest.approx(twin.evaluate(X, Y, **QUIET))
    assert model.test_on_batch(x, y) == pytest.approx(twin.test_on_batch(X, Y))
    assert model.train_on_batch(x, y) == pytest.approx(twin.train_on_batch(X, Y))
    found = model.fit(x, y, validation_data=(x, y), **QUIET).history
    for key, values in twin.fit(X, Y, validation_data=(X, Y), **QUIET).history.items():
        assert found[key] == pytest.approx(values)


SOURCES = {
    "list": lambda x, y: [(x, y)],
    "function": lambda x, y: lambda: iter([(x, y)]),
    "slices": lambda x, y: slices(x, y).shuffle(12).batch(12).prefetch(1),
    "zip": lambda x, y: Dataset.zip(slices(x), slices(y)).batch(12),
    "generator": lambda x, y: Dataset.from_generator(lambda: [(x, y)]),
    "concatenated": lambda x, y: (
        slices(x[:5], y[:5]).concatenate(slices(MIXED[5:], SWAPPED[5:])).batch(12)
    ),
    "split": lambda x, y: dnn.utils.split_dataset(slices(x, y).repeat(2), 12)[0].batch(12),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_sources_of_batches_teach_and_follow_the_columns(source):
    model, twin = made(), fitted(X, Y)
    history = model.fit(source(FRAME, TARGETS), validation_data=(MIXED, SWAPPED), **QUIET).history
    expected = pytest.approx(twin.evaluate(X, Y, **QUIET), rel=1e-5)
    assert history["val_loss"][0] == expected
    assert model.evaluate(X, Y, **QUIET) == expected
    assert model.evaluate(source(MIXED, SWAPPED), **QUIET) == expected


def test_windows_over_a_frame_keep_its_names():
    model = dnn.Sequential([dnn.Input((2, 3)), layers.Flatten(), layers.Dense(2)])
    model.compile("sgd", "mse")
    windows = dnn.utils.timeseries_dataset_from_array
    model.fit(windows(FRAME, TARGETS, 2), **QUIET)
    losses = [model.evaluate(windows(*data, 2), **QUIET) for data in ((MIXED, SWAPPED), (X, Y))]
    assert losses[0] == pytest.approx(losses[1])


@pytest.mark.parametrize("way", ["m.h5", "m.keras", "m.weights.h5", "pickle", "copy"])
def test_columns_are_saved(way, tmp_path):
    model = fitted()
    if way in ("pickle", "copy"):
        other = copy.deepcopy(model) if way == "copy" else pickle.loads(pickle.dumps(model))
    elif "weights" in way:
        model.save_weights(tmp_path / way)
        (other := made()).load_weights(tmp_path / way)
    else:
        model.save(tmp_path / way)
        other = dnn.models.load_model(tmp_path / way)
    assert other.evaluate(MIXED, SWAPPED, **QUIET) == pytest.approx(model.evaluate(X, Y, **QUIET))


def test_several_inputs_and_outputs_in_a_list_or_by_name():
    left, right = dnn.Input((3,), name="z"), dnn.Input((3,), name="k")
    heads = [layers.Dense(2, name=name)(left - 2 * right) for name in "qp"]
    model = dnn.Model([left, right], heads)
    model.compile("sgd", ["mse", "mse"])
    model.fit([FRAME, MIXED], [TARGETS, SWAPPED], **QUIET)
    expected = model.evaluate([X, MIXED.to_numpy()], [Y, Y[:, ::-1]], **QUIET)
    found = model.evaluate({"k": FRAME, "z": MIXED}, {"p": TARGETS, "q": SWAPPED}, **QUIET)
    assert found == pytest.approx(expected)


def test_models_that_are_made_from_a_fitted_one_align_too():
    model = fitted()
    for other in (
        dnn.Model(model.inputs, model.layers[0].output),
        dnn.Sequential([model, layers.Softmax()]),
        dnn.Sequential(model.layers[:1]),
    ):
        assert_allclose(other.predict(MIXED), other.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: m.predict(FRAME.rename(columns={"a": "A"})), r"lacks \['a'\] and has \['A'\]"),
        (lambda m: m(FRAME[["a", "b"]]), r"lacks \['c'\]"),
        (lambda m: m.fit(FRAME.assign(d=1), Y), r"has \['d'\] besides"),
        (lambda m: m.predict(FRAME[["a", "a", "b", "c"]]), "share a name"),
        (lambda m: m.evaluate(X, TARGETS.rename(columns={"u": "w"})), r"lacks \['u'\]"),
        (lambda m: m.fit(X, Y, validation_data=(FRAME.add_prefix("_"), Y)), "validation.*lacks"),
    ],
)
def test_other_columns_are_named(use, message):
    with pytest.raises(dnn.DNNError, match=message):
        use(fitted())


def test_numbered_columns_are_read_by_position_unless_they_are_reordered():
    named, numbered = fitted(), fitted(pd.DataFrame(X), Y)
    expected = named.predict(X)
    for frame in (pd.DataFrame(X), pl.DataFrame(X), pd.DataFrame(X, columns=[1, 2, 3]), FRAME):
        assert_allclose([named.predict(frame), numbered.predict(frame)], [expected] * 2, atol=1e-5)
    assert_allclose(numbered.predict(pd.DataFrame(X)[[2, 0, 1]]), expected, atol=1e-5)


def test_a_fit_that_takes_no_step_teaches_nothing_and_targets_may_be_new():
    model = made()
    for train in (model.fit, model.train_on_batch):
        with pytest.raises(dnn.DNNError, match="shape"):
            train(MIXED.assign(id=1), Y)
    model.fit(FRAME, TARGETS, **QUIET)
    model.fit(FRAME, others := TARGETS.add_prefix("new_"), **QUIET)
    found = model.evaluate(MIXED, others.iloc[:, ::-1], **QUIET)
    assert found == pytest.approx(model.evaluate(X, Y, **QUIET))


@pytest.mark.parametrize(
    "data", [lambda: FRAME, lambda: iter([FRAME[:5], MIXED[5:]]), lambda: slices(FRAME, Y).batch(5)]
)
def test_normalization_aligns_and_so_does_its_model(data):
    scale, standard = layers.Normalization(), (X - X.mean(0)) / X.std(0)
    scale.adapt(data())
    assert_allclose(scale(MIXED).numpy(), standard, atol=1e-5)
    model = made(scale)
    with pytest.raises(dnn.DNNError, match=r"lacks \['a'\]"):
        model.fit(FRAME.rename(columns={"a": "z"}), Y)
    model.fit(MIXED, Y, **QUIET)
    scale.adapt(MIXED)
    assert_allclose(model.activations(MIXED, scale), standard, atol=1e-5)


class Joining(dnn.Model):
    def call(self, features):
        return ops.concatenate(list(features.values()), -1)


def test_dicts_arrive_sorted():
    a, b = X[:, :1], X[:, 1:]
    model = Joining()
    for given in ({"b": b, "a": a}, {"a": a, "b": b}):
        for found in (model(given).numpy(), model.predict(given), model.predict(iter([given]))):
            assert_allclose(found, X, rtol=1e-6)


def test_a_model_that_was_built_for_unsorted_keys_keeps_their_order(tmp_path):
    given, old, new = {"a": X[:, 1:], "b": X[:, :1]}, Joining(), Joining()
    old(given), new(given)
    old._first_shapes = {"b": (12, 1), "a": (12, 2)}  # As dnn 0.1 left it.
    old.save(tmp_path / "old.h5")
    new.load_weights(tmp_path / "old.h5")
    for model in (dnn.models.load_model(tmp_path / "old.h5", {"Joining": Joining}), new):
        assert_allclose(model.predict(given), X, rtol=1e-6)


SHUFFLED, SERIES = FRAME.sample(frac=1, random_state=0), pd.Series(Y[:, 0])


@pytest.mark.parametrize(
    "use",
    [
        lambda: made().fit(SHUFFLED, TARGETS),
        lambda: made().fit(X, TARGETS, sample_weight=SERIES[::-1]),
        lambda: made().fit(X, Y, validation_data=(SHUFFLED, TARGETS)),
        lambda: made().evaluate(iter([(SHUFFLED, TARGETS)])),
        lambda: Joining().predict({"a": FRAME, "b": SHUFFLED}),
        lambda: Joining()({"a": FRAME, "b": SHUFFLED}),
        lambda: slices(dict(SHUFFLED), SERIES),
        lambda: Dataset.zip(slices(SHUFFLED).batch(2), slices(SERIES).batch(2)),
        lambda: dnn.utils.split_dataset((SHUFFLED, SERIES), 0.5),
        lambda: dnn.utils.timeseries_dataset_from_array(SHUFFLED, SERIES, 2),
    ],
)
def test_one_index_in_two_orders_raises(use):
    with pytest.raises(dnn.DNNError, match="same index in different orders"):
        use()


def test_indexes_with_other_labels_are_paired_by_position():
    for x, y in ((FRAME[:-1], TARGETS[1:]), (SHUFFLED[:8], TARGETS[:8])):
        expected = fitted(x.to_numpy(), y.to_numpy()).get_weights()[0]
        assert_allclose(fitted(x, y).get_weights()[0], expected, rtol=1e-5)


MASKED = np.ma.array([[1, 2], [3, 4]], mask=[[1, 0], [0, 0]])
GAPS = {
    "category": pd.DataFrame({"a": pd.Categorical([None, 1]), "b": [1, 2]}),
    "boolean category": pd.DataFrame({"a": pd.Categorical([None, True]), "b": [True, False]}),
    "nullable": pd.DataFrame({"a": pd.array([None, 1], "Int64"), "b": [1, 2]}),
    "date": pd.Series([pd.NaT, pd.Timestamp(0)]),
    "duration": np.array([np.timedelta64("NaT", "s"), 1], object),
    "masked": MASKED,
    "masked rows": pd.Series(list(MASKED)),
    "masked text": np.ma.array(["a", "b"], mask=[1, 0]),
    "null": pl.DataFrame({"a": [None, 1], "b": [1, 2]}),
    "null date": pl.DataFrame({"a": pl.Series([None, 1], dtype=pl.Date), "b": [1, 2]}),
}


@pytest.mark.parametrize("gap", GAPS.values(), ids=GAPS)
def test_a_gap_is_nan_or_an_error(gap):
    for read in (
        lambda: dnn.Sequential([layers.Identity()]).predict(gap),
        lambda: layers.Identity()(gap).numpy(),
        lambda: ops.convert_to_tensor(gap, "float32").numpy(),
        lambda: next(slices(gap).batch(2).as_numpy_iterator()),
    ):
        try:
            first = read().flat[0]
        except dnn.DNNError:
            continue
        assert first != first
    with pytest.raises(dnn.DNNError):
        layers.Normalization(axis=None).adapt(gap)
    with pytest.raises(dnn.DNNError):
        ops.convert_to_tensor(gap, "int32")


def test_nan_is_not_cast_to_an_integer():
    inputs = dnn.Input((2,))
    model, gap = dnn.Model(inputs, ops.cast(inputs, "uint8")), np.array([[1, np.nan]], "float32")
    assert model.predict(np.array([[1.5, 2]])).tolist() == [[1, 2]]
    for cast in (
        lambda: model.predict(gap),
        lambda: ops.cast(gap, "int32"),
        lambda: dnn.Tensor(gap).astype("int64").numpy(),
        lambda: ops.convert_to_tensor(dnn.Tensor(gap), "int32").numpy(),
        lambda: dnn.Variable([[0, 0]], dtype="int32").assign(gap),
    ):
        with np.errstate(invalid="ignore"), pytest.raises(dnn.DNNError, match="cast nan"):
            cast()


@pytest.mark.parametrize("value", [0, 0.1, -3e8])
@pytest.mark.parametrize("given", [False, True])
def test_a_constant_feature_is_scaled_by_one(value, given, tmp_path):
    table = np.column_stack([X[:, 0], np.full(12, value)])
    statistics = {"mean": table.mean(0), "variance": table.var(0)} if given else {}
    scale = layers.Normalization(**statistics, dtype="float64")
    if not given:
        scale.adapt(iter([table[:5], table[5:]]))
    dnn.Sequential([dnn.Input((2,), dtype="float64"), scale]).save(tmp_path / "m.keras")
    expected = np.column_stack([(X[:, 0] - X[:, 0].mean()) / X[:, 0].std(), np.full(12, 2)])
    for layer in (scale, dnn.models.load_model(tmp_path / "m.keras")):
        assert_allclose(layer(table + np.array([0, 2])).numpy(), expected, atol=1e-6)


def test_a_variance_of_zero_in_an_older_config_keeps_its_meaning():
    config = {"mean": [0.0, 0.0], "variance": [0.0, 4.0]}
    for _ in range(2):
        layer = layers.Normalization.from_config(config)
        assert_allclose(layer(np.ones((1, 2))).numpy(), [[1e7, 0.5]], rtol=1e-6)
        config = layer.get_config()


def test_a_stateful_layer_gets_its_rows_in_order():
    def weights(**options):
        dnn.utils.set_random_seed(0)
        cell = layers.SimpleRNN(2, stateful=True)
        model = dnn.Sequential([dnn.Input((1, 3), batch_size=2), dnn.Sequential([cell])])
        model.compile("sgd", "mse")
        model.fit(X[:, None], Y, batch_size=2, **options, **QUIET)
        return model.get_weights()[0]

    assert_array_equal(weights(), weights(shuffle=False))


def test_a_map_keeps_the_names_of_what_it_hands_on():
    def data(x):
        return slices(x, TARGETS).map(lambda x, y: (x, y * 2)).batch(12)

    model, twin = fitted(data(FRAME), None), fitted(X, Y * 2)
    assert_allclose(model.predict(MIXED), twin.predict(X), atol=1e-5)
    assert_allclose(model.predict(data(MIXED)), twin.predict(X), atol=1e-5)


@pytest.mark.parametrize("width", [3, 2])
def test_what_a_map_computes_from_columns_in_another_order_raises(width, tmp_path):
    def data(x):
        return slices(x).batch(12).map(lambda x: (x[:, :width] / 2, x[:, 1:]))

    model = dnn.Sequential([layers.Dense(2)])
    model.compile("sgd", "mse")
    model.fit(data(FRAME), **QUIET)
    model.save(tmp_path / "m.h5")
    for each in (model, dnn.models.load_model(tmp_path / "m.h5")):
        expected = each.predict(X[:, :width] / 2)
        assert_allclose(each.predict(data(FRAME)), expected, atol=1e-5)
        assert_allclose(each.predict(FRAME.iloc[:, :width] / 2), expected, atol=1e-5)
        with pytest.raises(dnn.DNNError, match="across a Dataset's `map`"):
            each.predict(data(MIXED))
    with pytest.raises(dnn.DNNError, match="across a Dataset's `map`"):
        list(data(FRAME).concatenate(data(MIXED)))


@pytest.mark.parametrize(
    "make",
    [dnn.losses.MeanSquaredError, dnn.metrics.MeanAbsoluteError, dnn.metrics.RootMeanSquaredError],
)
def test_a_loss_or_a_metric_pairs_two_frames(make):
    assert float(make()(TARGETS, SWAPPED)) == 0
    assert float(make()(TARGETS, pd.DataFrame(Y))) == 0
    with pytest.raises(dnn.DNNError, match="different orders"):
        make()(TARGETS["u"], TARGETS["u"][::-1])
