import keras
import numpy as np
import pytest

import dnn
from dnn import layers, ops
from dnn.layers import Dense
from tests.training.helpers import Masking, assert_close, normal, twins

A, B = normal(6, 4), normal(6, 4, seed=1)


def branching(api):
    dense, a, b = api.layers.Dense, api.Input((4,), name="a"), api.Input((4,), name="b")
    long = dense(4, name="l3")(dense(3, "tanh", name="l2")(dense(2, name="l1")(b)))
    short = api.layers.BatchNormalization(name="norm")(dense(4, name="s")(a))
    joined = api.layers.Add(name="add")([short, long, a])
    return api.Model([a, b], [dense(1, name="early")(short), dense(2, name="late")(joined)])


def shared(api):
    dense, a, b = api.layers.Dense, api.Input((4,), name="a"), api.Input((4,), name="b")
    tied = dense(4, "tanh", name="tied")
    left, right = tied(dense(4, name="between")(tied(a))), dense(3, name="side")(tied(b))
    return api.Model([a, b], api.layers.Concatenate(name="join")([right, left]))


def nested(api):
    a, b = api.Input((4,), name="a"), api.Input((4,), name="b")
    core = branching(api)
    inner = api.Model(core.inputs, core.outputs, name="inner")
    parts = [api.layers.BatchNormalization(name="bn"), api.layers.Dense(2, name="d")]
    early, late = inner([api.layers.Dense(4, name="pre")(b), a])
    return api.Model([a, b], [api.Sequential(parts, name="tail")(late), early])


def with_operations(api):
    a, b = api.Input((4,), name="a"), api.Input((4,), name="b")
    left = api.ops.tanh(api.layers.Dense(4, name="first")(a) * 2 - 1)[:, :3]
    right = api.layers.Dense(3, name="second")(b / (1 + api.ops.square(a)))
    return api.Model([a, b], api.ops.concatenate([right, -left], axis=1))


def with_dicts(api):
    inputs = {"z": api.Input((4,), name="z"), "y": api.Input((4,), name="y")}
    outputs = {k: api.layers.Dense(2, name=n)(inputs[i]) for k, n, i in ("qmz", "pny")}
    return api.Model(inputs, outputs)


@pytest.mark.parametrize("build", [branching, shared, nested, with_operations, with_dicts])
def test_order_outputs_and_training_match_keras(build):
    ours, theirs = twins(build)
    assert [layer.name for layer in ours.layers] == [layer.name for layer in theirs.layers]
    for kind in ("weights", "trainable_weights", "non_trainable_weights"):
        paths = ["/".join(weight.path.split("/")[-2:]) for weight in getattr(theirs, kind)]
        assert [weight.path for weight in getattr(ours, kind)] == paths
    x = {"z": A, "y": B} if build is with_dicts else [A, B]
    expected = keras.tree.map_structure(np.asarray, theirs(x))
    assert_close(ours.predict(x, batch_size=4), expected)
    y = keras.tree.map_structure(np.ones_like, expected)
    for model in (ours, theirs):
        model.compile("sgd", "mse")
        model.fit(x, y, epochs=3, shuffle=False, verbose=0)
    assert_close(ours.get_weights(), theirs.get_weights())


def test_inputs_are_matched_by_name():
    model = branching(dnn)
    assert_close(model.predict({"b": B, "a": A}), model.predict([A, B]), 0, 0)
    for given, message in [
        ({"a": A}, r"keys \['a', 'b'\], but got \['a'\]"),
        ({"a": A, "b": B, "c": B}, "'c'"),
        (A, "2 inputs.*got 1"),
        ([A, B[:, :3]], r"'b' expects shape \(None, 4\), but got \(6, 3\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(given)
    with pytest.raises(ValueError, match="Expected a dict"):
        with_dicts(dnn).predict([A, B])


def test_unknown_sizes_stay_unknown(both_paths):
    x = dnn.Input((None, None, 3))
    maps = layers.MaxPooling2D()(layers.Conv2D(4, 3)(x))
    model = dnn.Model(x, [maps, ops.mean(maps, axis=(1, 2))])
    assert model.output_shape == [(None, None, None, 4), (None, 4)]
    for side in (6, 12):
        maps, means = model.predict(normal(2, side, 8, 3))
        assert maps.shape == (2, side // 2 - 1, 3, 4)
        assert_close(means, maps.mean((1, 2)))


def test_a_model_can_be_cut_at_any_tensor(both_paths):
    x = dnn.Input((4,))
    code = Dense(2, "relu")(Dense(3)(x))
    y = Dense(4)(Dense(3)(code))
    whole, encoder, decoder = dnn.Model(x, [y, code]), dnn.Model(x, code), dnn.Model(code, y)
    assert decoder.weights == whole.weights[4:]
    assert_close(whole.predict(A), [decoder.predict(encoder.predict(A)), encoder.predict(A)])


def test_a_model_can_start_at_one_output_of_a_layer():
    left, right = layers.Split(1)(dnn.Input((4,)))
    assert_close(dnn.Model(right, right * 2).predict(A[:, 1:]), A[:, 1:] * 2)
    with pytest.raises(ValueError, match="not among the `inputs`"):
        dnn.Model(right, left + right)


def test_an_input_may_be_unused_or_returned():
    a, b = dnn.Input((4,)), dnn.Input((4,))
    first, second = dnn.Model([a, b], [a, a]).predict([A, B])
    assert_close([first, second], [A, A], 0, 0)
    assert not np.shares_memory(first, A)


def test_bad_graphs_are_refused():
    a, b = dnn.Input((4,), name="a"), dnn.Input((4,), name="forgotten")
    with pytest.raises(ValueError, match=r"forgotten.*not among the `inputs`"):
        dnn.Model(a, Dense(1)(a + b))
    with pytest.raises(ValueError, match="twice"):
        dnn.Model([a, a], a)
    with pytest.raises(TypeError, match="`outputs` must be symbolic"):
        dnn.Model(a, Dense(1))
    with pytest.raises(ValueError, match="two layers named 'same'"):
        dnn.Model(a, Dense(1, name="same")(Dense(1, name="same")(a)))


def test_an_operation_keeps_a_mask():
    x = dnn.Input((3, 2))
    y = dnn.Model(x, Masking()(x) * 2)(np.array([[[1, 0], [2, 3], [0, 0]]], "float32"))
    assert y.mask.numpy().tolist() == [[True, True, False]]


@pytest.mark.parametrize("kind", ["functional", "sequential"])
def test_two_thousand_layers(kind):
    stack = [Dense(1, kernel_initializer="ones") for _ in range(2000)]
    x = y = dnn.Input((1,))
    for layer in stack if kind == "functional" else ():
        y = layer(y)
    model = dnn.Model(x, y) if kind == "functional" else dnn.Sequential([x, *stack])
    model.compile(dnn.optimizers.SGD(1e-4), "mse")
    assert model.train_on_batch(np.zeros((2, 1)), np.ones((2, 1))) == 1
    assert model.predict1([0.0]) == pytest.approx([2000 * 2e-4], rel=1e-3)
    assert model.layers[-1].name == "dense_1999"
