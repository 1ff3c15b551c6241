"""The built-in step, whose Python is skipped, gives what a bare loop gives op by op."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dnn
from dnn import layers, losses
from dnn.training import steps

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 6, 6, 2))
LABELS = RNG.integers(3, size=40).astype(np.uint8)
HEADS = {
    "sparse logits": (3, None, losses.SparseCategoricalCrossentropy(from_logits=True), LABELS),
    "sparse": (3, "softmax", losses.SparseCategoricalCrossentropy(), LABELS),
    "one-hot": (3, "softmax", losses.CategoricalCrossentropy(), np.eye(3)[LABELS]),
    "binary": (1, "sigmoid", losses.BinaryCrossentropy(), LABELS % 2),
    "multi-label": (3, None, losses.BinaryCrossentropy(from_logits=True), np.eye(3)[LABELS]),
    "regression": (2, "tanh", losses.MeanSquaredError(), X[:, 0, 0]),
}


def build(units, activation, functional=False):
    dnn.utils.set_random_seed(0)
    model = dnn.Sequential([dnn.Input(X.shape[1:]), layers.Conv2D(3, 3, use_bias=False)])
    model << layers.BatchNormalization() << layers.ReLU() << layers.MaxPooling2D()
    model << layers.Flatten() << layers.Dropout(0.3) << layers.Dense(units, activation)
    return dnn.Model(model.inputs, model.outputs) if functional else model


@dnn.debug_nans()
def bare_loop(model, loss, y, before_step=lambda number: None):
    optimizer, total = dnn.optimizers.SGD(0.1, 0.9), 0
    for number, start in enumerate(range(0, len(X), 12)):
        before_step(number)
        x = X[start : start + 12]
        value = loss(y[start : start + 12], model(x, training=True)) + sum(model.losses)
        optimizer.apply(dnn.grad(value, model.trainable_weights), model.trainable_weights)
        total += float(value) * len(x)
    return total / len(X)


def fit(model, loss, y, **options):
    model.compile(dnn.optimizers.SGD(0.1, 0.9), loss, metrics=options.pop("metrics", None))
    return model.fit(X, y, batch_size=12, shuffle=False, verbose=0, **options).history


def assert_same_weights(model, reference):
    for actual, expected in zip(model.get_weights(), reference.get_weights(), strict=True):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


@pytest.fixture
def python_steps(monkeypatch):
    """Lists the steps whose Python has run."""
    calls, forward = [], steps.forward
    monkeypatch.setattr(steps, "forward", lambda *a, **k: calls.append(1) or forward(*a, **k))
    return calls


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("head", HEADS)
def test_the_python_of_a_plain_model_runs_once_for_each_shape(head, functional, python_steps):
    units, activation, loss, y = HEADS[head]
    model, reference = build(units, activation, functional), build(units, activation, functional)
    history = fit(model, loss, y)
    assert len(python_steps) <= 3 or model.device.is_gpu  # The first step also builds.
    assert_allclose(history["loss"], bare_loop(reference, loss, y), rtol=1e-5)
    assert_same_weights(model, reference)


@pytest.mark.parametrize("head", ["sparse logits", "sparse", "one-hot", "binary"])
def test_accuracy_is_that_of_the_portable_path(head):
    units, activation, loss, y = HEADS[head]
    planned = fit(build(units, activation), loss, y, metrics=["accuracy"], epochs=3)
    with dnn.kernels.use("portable"):
        expected = fit(build(units, activation), loss, y, metrics=["accuracy"], epochs=3)
    assert list(planned) == list(expected)
    assert_allclose(planned["accuracy"], expected["accuracy"])


@pytest.mark.parametrize("head", HEADS)
def test_metrics_see_the_outputs_after_the_activation(head):
    units, activation, loss, y = HEADS[head]
    metrics = [lambda y_true, y_pred: dnn.ops.max(y_pred, axis=-1)]
    planned = fit(build(units, activation), loss, y, metrics=metrics)
    with dnn.kernels.use("portable"):
        expected = fit(build(units, activation), loss, y, metrics=metrics)
    assert_allclose(planned["<lambda>"], expected["<lambda>"], rtol=1e-4)


CHANGES = {
    "freeze": lambda model, loss: setattr(model.layers[0], "trainable", False),
    "rate": lambda model, loss: setattr(model.layers[-2], "rate", 0.0),
    "activation": lambda model, loss: setattr(model.layers[-1], "activation", dnn.ops.softplus),
    "smoothing": lambda model, loss: setattr(loss, "label_smoothing", 0.5),
    "insert": lambda model, loss: model.insert(3, layers.Activation("tanh")),
    "penalty": lambda model, loss: setattr(model.layers[0], "activity_regularizer", dnn.ops.mean),
    "patch": lambda model, loss: setattr(model.layers[2], "call", dnn.ops.tanh),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_steps_takes_effect(change):
    def prepare():
        model, loss = build(3, None), losses.SparseCategoricalCrossentropy(from_logits=True)
        return model, loss, lambda number, logs=None: number == 2 and CHANGES[change](model, loss)

    reference, loss, hook = prepare()
    bare_loop(reference, loss, LABELS, hook)
    model, loss, hook = prepare()
    callback = dnn.callbacks.Callback()
    callback.on_train_batch_begin = hook
    fit(model, loss, LABELS, callbacks=[callback])
    assert_same_weights(model, reference)


def test_a_users_loss_method_is_never_bypassed(python_steps):
    class Doubled(dnn.Sequential):
        def compute_loss(self, **arguments):
            return 2 * super().compute_loss(**arguments)

    fit(Doubled(build(3, "softmax").layers), "sparse_categorical_crossentropy", LABELS)
    assert len(python_steps) == 4


def test_a_bad_label_in_a_skipped_step_is_explained_and_changes_nothing():
    units, activation, loss, y = HEADS["sparse"]
    model, reference = build(units, activation), build(units, activation)
    with pytest.raises(IndexError, match=r"from 0 to 2.*label 7"):
        fit(model, loss, np.where(np.arange(40) == 30, 7, y))
    fit(reference, loss, y, steps_per_epoch=2)
    assert_same_weights(model, reference)
    assert model.layers[-2].seed_generator.counter == 2
