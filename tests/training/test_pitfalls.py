"""Variations on the usual mistakes, and on life in a notebook."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnn
from dnn import layers, losses, ops
from dnn.layers import Dense
from tests.training.helpers import assert_close, classifier, labelled, normal, stateful

X, Y = labelled()
IDS = np.array([[1, 2, 3, 0], [4, 5, 0, 0]])


class Tagger(dnn.Model):
    def __init__(self, between):
        super().__init__()
        self.embed, self.read = layers.Embedding(6, 3, mask_zero=True), layers.GRU(2)
        self.between = between

    def call(self, ids):
        return self.read(self.between(self.embed(ids)))


@pytest.mark.parametrize("operation", [lambda x: x * 2, ops.tanh, ops.relu, lambda x: x[..., :2]])
def test_an_operation_in_a_subclass_keeps_a_mask(operation):
    model = Tagger(operation)
    assert_close(model.predict(IDS)[1:], model.predict(IDS[1:, :2]))


def test_layers_in_a_subclass_keep_a_mask_in_silence():
    model = Tagger(layers.Activation("tanh"))
    assert_close(model.predict(IDS), model.predict(np.pad(IDS, [(0, 0), (0, 3)])))


class Subclass(dnn.Model):
    def __init__(self):
        super().__init__()
        self.dense = Dense(2)

    def call(self, x):
        return self.dense(x)


def functional():
    x = dnn.Input((4,))
    return dnn.Model(x, Dense(2)(x))


@pytest.mark.parametrize(
    "make", [classifier, functional, Subclass, lambda: dnn.Sequential([Dense(2)]), lambda: Dense(2)]
)
def test_building_again_for_another_shape_raises(make):
    model = make()
    model.build((None, 4))
    weights = model.get_weights()
    model.build((7, 4))
    with pytest.raises(ValueError, match=r"expects.*, 5\)"):
        model.build((None, 5))
    assert_close(model.get_weights(), weights, 0, 0)


@pytest.mark.parametrize("labels", [Y + 1, Y - 1, Y + 0.5])
@pytest.mark.parametrize("method", ["fit", "evaluate", "train_on_batch", "test_on_batch"])
def test_labels_that_are_no_class_raise_everywhere(labels, method):
    with pytest.raises(ValueError, match=r"(3|-1|\.5)\b"):
        getattr(stateful(), method)(X, labels)


@pytest.mark.parametrize("ids", [IDS + 1, IDS - 1, IDS + 0.5])
def test_indices_into_an_embedding_are_checked(ids):
    model = dnn.Sequential([layers.Embedding(6, 3)])
    assert_close(model.predict(IDS * 1.0), model.predict(IDS))
    with pytest.raises(ValueError, match=r"(6|-1|\.5)\b"):
        model.predict(ids)


@pytest.mark.parametrize("part", ["y", "sample_weight"])
def test_nan_in_targets_or_weights_is_located(part):
    data = {"y": Y * 1.0, "sample_weight": np.ones(len(Y))}
    data[part][17] = np.nan
    model = functional()
    model.compile("sgd", lambda y_true, y_pred: y_pred[:, 0] - y_true)
    with pytest.raises(dnn.NonFiniteError, match=rf"Epoch 1.* {part}\[17\] is nan"):
        model.fit(X, **data, verbose=0)


@pytest.mark.parametrize(
    ("units", "loss", "targets"),
    [
        (1, losses.BinaryCrossentropy(True), Y > 0),
        (3, losses.CategoricalCrossentropy(True), np.eye(3)[Y]),
    ],
)
def test_accuracy_is_the_same_after_a_reload(units, loss, targets, tmp_path):
    model = dnn.Sequential([dnn.Input((4,)), Dense(units)])
    model.compile("sgd", loss, metrics=["accuracy"])
    model.save(tmp_path / "model.h5")
    logits = model.predict(X)
    right = (logits[:, 0] > 0) == targets if units == 1 else logits.argmax(1) == Y
    loaded = dnn.models.load_model(tmp_path / "model.h5")
    assert_close(loaded.evaluate(X, targets, verbose=0)[1], right.mean())


def test_a_cell_with_auc_runs_twice():
    for _ in range(2):
        model = dnn.Sequential([Dense(1, "sigmoid")])
        model.compile("sgd", "binary_crossentropy", metrics=[dnn.metrics.AUC()])
        history = model.fit(X, Y > 0, validation_split=0.5, verbose=0).history
        assert list(history) == ["auc", "loss", "val_auc", "val_loss"]


def test_a_misspelt_argument_raises_before_the_first_step():
    model = stateful()
    with pytest.raises(TypeError, match="'epoch'"):
        model.fit(X, Y, epoch=3)
    assert model.optimizer.iterations.item() == 0


def convolutional():
    body = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.MaxPooling2D()]
    return dnn.Sequential([*body, layers.Flatten(), layers.Dropout(0.5), Dense(3)]), (8, 8, 2)


def sequential():
    x = dnn.Input((6, 4))
    read = layers.LSTM(4, return_sequences=True)(layers.Masking()(x))
    return dnn.Model(x, layers.MultiHeadAttention(2, 2)(read, read)), (6, 4)


@pytest.mark.cpu_only
@pytest.mark.parametrize("make", [convolutional, sequential, lambda: (Subclass(), (4,))])
def test_predict_from_eight_threads_gives_the_serial_results(make, both_paths):
    model, shape = make()
    inputs = [normal(5 + seed, *shape, seed=seed) for seed in range(32)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:  # The first calls also race to build the model.
            results = list(pool.map(lambda x: model.predict(x, batch_size=8), inputs))
    finally:
        sys.setswitchinterval(interval)
    assert_close(results, [model.predict(x, batch_size=8) for x in inputs], 0, 0)
