"""`fit` and `evaluate` report what Keras reports, in its order."""

import inspect

import keras
import numpy as np
import pytest

import dnn
from tests.training.helpers import SPARSE, assert_close, classifier, labelled, normal, twins

X, Y = labelled(24)
VALUES = normal(24, 2, seed=1)
WEIGHTS = np.abs(normal(24, seed=2))


def two_heads(api, keys=None):
    x = api.Input((4,))
    hidden = api.layers.Dense(5, "tanh", kernel_regularizer="l2", activity_regularizer="l2")(x)
    value = api.layers.Dense(2, name="value")(hidden)
    kind = api.layers.Dense(3, "softmax", name="kind")(hidden)
    return api.Model(x, dict(zip(keys, (value, kind), strict=True)) if keys else [value, kind])


def squared_gap(y_true, y_pred):
    return (y_true - y_pred) ** 2


CASES = {
    "only a loss": (classifier, {"loss": SPARSE}, Y, {"class_weight": {0: 3.0, 2: 0.5}}),
    "one output": (
        classifier,
        {
            "loss": "categorical_crossentropy",
            "loss_weights": 0.5,
            "metrics": ["mse", squared_gap, "accuracy"],
            "weighted_metrics": ["acc"],
        },
        np.eye(3, dtype="float32")[Y],
        {"sample_weight": WEIGHTS},
    ),
    "lists": (
        two_heads,
        {
            "loss": ["mse", SPARSE],
            "loss_weights": [0.3, 2.0],
            "metrics": [["mse"], ["accuracy"]],
            "weighted_metrics": [[], ["accuracy"]],
        },
        [VALUES, Y],
        {"sample_weight": [WEIGHTS, WEIGHTS[::-1]]},
    ),
    "dicts by layer name": (
        two_heads,
        {
            "loss": {"kind": SPARSE, "value": "mse"},
            "loss_weights": {"kind": 2.0, "value": 0.3},
            "metrics": {"kind": "accuracy"},
        },
        {"kind": Y, "value": VALUES},
        {},
    ),
    "dict outputs": (
        lambda api: two_heads(api, "zb"),
        {"loss": {"z": "mse", "b": SPARSE}, "weighted_metrics": {"z": ["mse"], "b": ["acc"]}},
        {"z": VALUES, "b": Y},
        {"sample_weight": {"z": WEIGHTS, "b": WEIGHTS[::-1]}},
    ),
    "one loss for dict outputs": (
        lambda api: two_heads(api, "zb"),
        {"loss": "mse"},
        {"b": X[:, :3], "z": VALUES},
        {},
    ),
    "an output without a loss": (two_heads, {"loss": ["mse", None]}, [VALUES, Y], {}),
}


@pytest.mark.filterwarnings("ignore:The loss does not depend")
@pytest.mark.parametrize("case", CASES)
def test_history_and_scores(case):
    build, compiled, y, options = CASES[case]
    weights = options.get("sample_weight")

    def run(model):
        model.compile("sgd", **compiled)
        history = model.fit(X, y, 9, 2, 0, validation_split=0.5, shuffle=False, **options)
        scores = model.evaluate(X, y, 9, 0, weights)
        by_name = model.evaluate(X, y, 9, 0, weights, return_dict=True)
        return history.history, history.epoch, scores, by_name

    ours, theirs = twins(build)
    result = run(ours)
    assert_close(result, run(theirs))
    assert [result[3][name] for name in ours.metrics_names] == np.ravel(result[2]).tolist()
    assert {type(value) for values in result[0].values() for value in values} == {float}


def test_single_batches():
    def run(model):
        model.compile("sgd", SPARSE, metrics=["accuracy"])
        return [
            model.train_on_batch(X, Y, WEIGHTS),
            model.train_on_batch(X, Y, class_weight={1: 2.0}, return_dict=True),
            model.test_on_batch(X, Y),
            model.predict_on_batch(X),
        ]

    assert_close(*map(run, twins(classifier)))


def test_callbacks_get_the_same_events():
    def run(api, model):
        events, callback = [], api.callbacks.Callback()

        def hook(name):
            def note(*args, logs=None):
                *numbers, logs = args if args and logs is None else (*args, logs)
                if isinstance(logs, int):
                    numbers, logs = [logs], None
                events.append((name, numbers, list(logs or ()), callback.params["steps"]))

            return note

        for name in dir(callback):
            if name.startswith("on_") and not name.startswith("on_train_batch"):
                setattr(callback, name, hook(name))
        model.compile("sgd", SPARSE, metrics=["accuracy"])
        options = {"batch_size": 12, "verbose": 0, "callbacks": [callback]}
        model.fit(
            X, Y, epochs=4, initial_epoch=1, validation_data=(X, Y), validation_freq=2, **options
        )
        model.evaluate(X, Y, **options)
        model.predict(X, **options)
        assert callback.model is model
        return events

    ours, theirs = twins(classifier)
    assert run(dnn, ours) == run(keras, theirs)


def parameters(function):
    function = function.__init__ if isinstance(function, type) else function
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return [(p.name, p.default) for p in found if p.kind is not p.VAR_KEYWORD]


@pytest.mark.parametrize(
    "method",
    [
        *("compile", "fit", "evaluate", "predict", "compute_loss", "compute_metrics"),
        *("train_on_batch", "test_on_batch", "predict_on_batch", "summary", "get_layer"),
    ],
)
def test_methods_have_the_same_signatures(method):
    own = [("validation_sampling", "auto"), ("validation_seed", 0)] * (method == "fit")
    assert parameters(getattr(dnn.Model, method)) == parameters(getattr(keras.Model, method)) + own


NOT_IN_KERAS = {"Iterator", "SigmoidCrossEntropy", "SoftmaxCrossEntropy"}
FURTHER_DEFAULTS = {
    "categorical_generalized_cross_entropy": {"q": 0.5},
    "text_dataset_from_directory": {"follow_links": None, "encoding": None},
    "image_dataset_from_directory": {"follow_links": None},
}


@pytest.mark.parametrize("module", ["losses", "metrics", "utils"])
def test_classes_and_functions_have_the_same_signatures(module):
    for name in sorted(set(getattr(dnn, module).__all__) - NOT_IN_KERAS):
        pair = (getattr(getattr(api, module), name) for api in (dnn, keras))
        ours, theirs = map(parameters, pair)
        assert ours == list((dict(theirs) | FURTHER_DEFAULTS.get(name, {})).items()), name


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop"])
def test_optimizers_have_the_same_defaults(name):
    ours, theirs = (getattr(api.optimizers, name) for api in (dnn, keras))
    own = parameters(ours.__init__)
    assert own == parameters(theirs.__init__)[: len(own)]
    assert ours().name == theirs().name.rstrip("_0123456789")
