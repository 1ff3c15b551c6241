"""Losses and metrics of a user's own leave padding out, and no bad label gives a loss of 0."""

import numpy as np
import pytest

import dnn
from dnn import layers, losses, metrics, ops
from tests.training.helpers import assert_close

TOKENS = np.array([[1, 2, 3, 0, 0], [4, 0, 0, 0, 0]])
KEPT = TOKENS != 0
TARGETS = np.arange(10, dtype="float32").reshape(2, 5, 1) * KEPT[..., None] + 50 * ~KEPT[..., None]


def tagger(*tail):
    stack = [layers.Embedding(5, 2, mask_zero=True), layers.Dense(1), *tail]
    return dnn.Sequential([dnn.Input((None,), dtype="int32"), *stack])


def squared_errors(model):
    return (model.predict(TOKENS).reshape(TARGETS.shape) - TARGETS)[KEPT] ** 2


def by_hand(total):
    def loss(y_true, y_pred):
        kept = ops.cast(y_pred._keras_mask, "float32")
        return total(ops.square(y_true - y_pred)[..., 0] * kept) / total(kept)

    return loss


class Whole(losses.Loss):
    def call(self, y_true, y_pred):
        return ops.mean((y_true - y_pred) ** 2)


FUNCTIONS = {
    "steps": lambda t, p: ops.mean(ops.square(t - p), -1),
    "scalar": lambda t, p: ops.mean(ops.square(t - p)),
    "flattened": lambda t, p: ops.square(ops.ravel(t) - ops.ravel(p)),
    "counted": lambda t, p: ops.sum((t - p) ** 2) / ops.sum(ops.cast(t >= 0, "float32")),
    "sum by hand": by_hand(ops.sum),
    "mean by hand": by_hand(ops.mean),
    "around a function": lambda t, p: ops.mean(losses.mean_squared_error(t, p)),
    "around a loss": lambda t, p: ops.mean(losses.MeanSquaredError("none")(t, p)),
    "class": Whole(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_a_user_leaves_padding_out(name):
    model = tagger()
    model.compile("sgd", FUNCTIONS[name], metrics=[FUNCTIONS[name]])
    for _ in range(3):
        assert_close(model.evaluate(TOKENS, TARGETS, verbose=0), [squared_errors(model).mean()] * 2)
    model.fit(TOKENS, TARGETS, epochs=3, verbose=0)


def test_a_value_for_each_sequence_is_a_mean_over_its_own_steps():
    model = tagger()
    model.compile("sgd", lambda t, p: ops.mean(ops.square(t - p), (1, 2)))
    errors = squared_errors(model)
    assert_close(model.evaluate(TOKENS, TARGETS, verbose=0), (errors[:3].mean() + errors[3, 0]) / 2)


@pytest.mark.parametrize("tail", [layers.Flatten, lambda: layers.Reshape((-1,))])
def test_predictions_without_a_last_axis_keep_their_mask(tail):
    model = tagger(tail())
    model.compile("sgd", "mse", metrics=["mse"])
    scores = model.evaluate(TOKENS, TARGETS[..., 0], verbose=0)
    assert_close(scores, [squared_errors(model).mean()] * 2)


@pytest.mark.parametrize("from_logits", [False, True])
def test_padding_is_no_class_to_point_at(from_logits):
    model = tagger(layers.Flatten(), layers.Activation(None if from_logits else "softmax"))
    model.compile("sgd", losses.SparseCategoricalCrossentropy(from_logits), metrics=["accuracy"])
    scores = [model.evaluate(TOKENS[:1, :n], np.array([1]), verbose=0) for n in (3, 5)]
    assert_close(*scores)


class Total(metrics.Metric):
    def __init__(self):
        super().__init__()
        self.total = self.add_variable()

    def result(self):
        return self.total


class Weighing(Total):
    def update_state(self, y_true, y_pred, sample_weight=None):
        self.total.assign_add(float((y_true.numpy()[..., 0] * sample_weight.numpy()).sum()))


class Careless(Total):
    def update_state(self, y_true, y_pred):
        self.total.assign_add(ops.sum(y_true))


class Broadcasting(Total):
    def update_state(self, y_true, y_pred, sample_weight=None):
        twice = y_true * sample_weight + y_true * ops.broadcast_to(sample_weight, y_true.shape)
        self.total.assign_add(ops.sum(twice) / 2)


class Longest(metrics.Mean):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(ops.max(y_true, (1, 2)), sample_weight)


def test_a_metric_class_is_given_the_mask():
    model, weights = tagger(), np.array([1.0, 3.0])
    own = [Weighing(), Careless(), Longest()]
    model.compile("sgd", "mse", metrics=own, weighted_metrics=[Weighing(), Broadcasting()])
    scores = model.evaluate(TOKENS, TARGETS, sample_weight=weights, verbose=0)
    assert_close(scores[1:], [3 + 5, 3 + 5, (2 + 5) / 2, 3 + 3 * 5, 3 + 3 * 5])
    assert_close(Weighing()(dnn.Tensor(TARGETS), model(TOKENS), weights), 3 + 3 * 5)


def test_one_number_for_a_batch_cannot_be_weighed_by_sample():
    y = np.ones((2, 1), "float32")
    assert_close(Whole()(y, 3 * y, np.array([2.0, 2.0])), 8)
    with pytest.raises(dnn.DNNError, match="one value per sample"):
        Whole()(y, 3 * y, np.array([1.0, 2.0]))
    with pytest.raises(dnn.DNNError, match="one value per sample"):
        metrics.MeanMetricWrapper(FUNCTIONS["scalar"])(y, 3 * y, np.array([1.0, 2.0]))


@pytest.mark.parametrize("labels", [[0, 3], [0.0, 1.5], [np.nan], [[0, 3]], [[[1, 255]]]])
@pytest.mark.parametrize("loss", [losses.categorical_crossentropy, losses.MeanSquaredError()])
def test_a_bad_label_is_not_scored(loss, labels):
    targets = ops.one_hot(labels, 3)
    with pytest.raises(dnn.DNNError, match="whole number"):
        loss(targets, np.full(targets.shape, 1 / 3))


@pytest.mark.parametrize("labels", [[1, 3, 2], [[1, 3, 2]]])
def test_a_bad_label_that_was_encoded_earlier_stops_training(labels):
    targets = ops.one_hot(labels, 3).numpy()
    model = dnn.Sequential([layers.Dense(3, "softmax")])
    model.compile("sgd", "categorical_crossentropy")
    with pytest.raises(dnn.DNNError, match="all zeros"):
        model.fit(targets, targets, verbose=0)
    model.fit(targets, targets, sample_weight=targets.sum(-1), verbose=0)


def test_a_bad_label_raises_in_a_loss_of_a_user():
    model = dnn.Sequential([layers.Dense(3, "softmax")])
    model.compile("sgd", lambda t, p: -ops.sum(ops.one_hot(t, 3) * ops.log(p), -1))
    with pytest.raises(dnn.DNNError, match="got 3"):
        model.fit(np.ones((3, 2)), np.array([1, 2, 3]), verbose=0)


def test_a_layer_may_encode_an_unknown_token_as_zeros():
    assert not layers.Lambda(lambda x: ops.one_hot(x, 3))(np.array([3, -1])).numpy().any()


@pytest.mark.parametrize(
    "loss",
    [
        losses.CategoricalCrossentropy(label_smoothing=0.1),
        losses.CategoricalFocalCrossentropy(),
        losses.KLDivergence(),
        losses.categorical_crossentropy,
    ],
)
def test_a_target_without_a_class_raises(loss):
    with pytest.raises(dnn.DNNError, match="all zeros"):
        loss(ops.one_hot([0, -1], 2), np.full((2, 2), 0.5, "float32"))


def test_targets_of_zeros_that_mean_something_are_taken():
    loss, half = losses.CategoricalCrossentropy(reduction="sum"), np.full((2, 2), 0.5)
    targets = np.array([[1.0, 0], [0, 0]])
    assert_close(loss(targets, half, np.array([1, 0])), np.log(2))
    assert_close(loss(0.3 * targets, half), 0.3 * np.log(2))
    assert_close(loss(targets[None], half[None]), np.log(2))
