"""Each loss against Keras, and what holds for them all."""

import json

import jax
import keras
import numpy as np
import pytest
from scipy.special import expit, softmax

import dnn
from dnn import losses, ops
from dnn.core.errors import DNNWarning
from tests.losses.test_losses import LABELS, LOGITS, MASK, ONE_HOT, WEIGHTS
from tests.training.helpers import assert_close, masked, normal

REAL = normal(3, 4, 4, seed=5), LOGITS
BINARY, DENSE = (ONE_HOT, expit(LOGITS)), (ONE_HOT, softmax(LOGITS, -1))
SPARSE, RAW = (LABELS, DENSE[1]), (ONE_HOT, LOGITS)
ALPHAS = [0.1, 0.4, 0.2, 0.9]
FOCUSED = {"gamma": 0.5, "from_logits": True, "axis": 1}
# The class, its function, data for its defaults, and other options with their data.
CATALOGUE = [
    ("MeanSquaredError", "mean_squared_error", REAL),
    ("MeanAbsoluteError", "mean_absolute_error", REAL),
    ("MeanAbsolutePercentageError", "mean_absolute_percentage_error", REAL),
    ("MeanSquaredLogarithmicError", "mean_squared_logarithmic_error", REAL),
    ("Huber", "huber", REAL, ({"delta": 0.3}, REAL)),
    ("LogCosh", "log_cosh", REAL, ({}, (ONE_HOT, LOGITS * 100))),
    ("CosineSimilarity", "cosine_similarity", REAL, ({"axis": 1}, RAW)),
    ("Hinge", "hinge", RAW, ({}, (2 * ONE_HOT - 1, LOGITS))),
    ("SquaredHinge", "squared_hinge", RAW),
    ("CategoricalHinge", "categorical_hinge", RAW),
    ("KLDivergence", "kl_divergence", DENSE, ({}, (softmax(REAL[0], -1), DENSE[1]))),
    ("Poisson", "poisson", (np.round(np.exp(REAL[0])), np.exp(LOGITS))),
    ("Dice", "dice", BINARY, ({"axis": (1, 2)}, BINARY)),
    ("Tversky", "tversky", BINARY, ({"alpha": 0.2, "beta": 0.9, "axis": -1}, BINARY)),
    ("BinaryCrossentropy", "binary_crossentropy", BINARY),
    ("CategoricalCrossentropy", "categorical_crossentropy", DENSE),
    ("SparseCategoricalCrossentropy", "sparse_categorical_crossentropy", SPARSE),
    (
        *("BinaryFocalCrossentropy", "binary_focal_crossentropy", BINARY),
        ({**FOCUSED, "apply_class_balancing": True, "alpha": 0.3, "label_smoothing": 0.1}, RAW),
    ),
    (
        *("CategoricalFocalCrossentropy", "categorical_focal_crossentropy", DENSE),
        ({"alpha": ALPHAS}, DENSE),
        ({**FOCUSED, "label_smoothing": 0.1}, (ONE_HOT.swapaxes(1, 2), LOGITS)),
    ),
    (
        *("SparseCategoricalFocalCrossentropy", "sparse_categorical_focal_crossentropy", SPARSE),
        ({**FOCUSED, "alpha": ALPHAS, "ignore_class": -1}, (np.where(MASK, LABELS, -1), LOGITS)),
    ),
    (
        *("CategoricalGeneralizedCrossEntropy", "categorical_generalized_cross_entropy", SPARSE),
        ({"q": 0.8}, SPARSE),
    ),
]
DEFAULTS = {name: data for name, _, data, *_ in CATALOGUE}
CASES = [
    pytest.param(name, function, options, *data, id=f"{name}{number}")
    for name, function, first, *more in CATALOGUE
    for number, (options, data) in enumerate([({}, first), *more])
]


def value_and_slope(loss, y, predictions, mask=None, weights=None):
    tensor = dnn.Tensor(predictions, requires_grad=True)
    tensor.mask = None if mask is None else dnn.Tensor(mask)
    value = loss(y, tensor, weights)
    return value, dnn.grad(value, tensor)[0]


def test_the_catalogue_is_that_of_keras():
    theirs = {name for name in dir(keras.losses) if name[0] != "_"}
    assert theirs - set(losses.__all__) == {"CTC", "Circle", "ctc", "circle"}
    classes = {name for name in losses.__all__ if name[0].isupper()}
    assert classes - set(DEFAULTS) == {"Loss", "SigmoidCrossEntropy", "SoftmaxCrossEntropy"}


@pytest.mark.cpu_only
@pytest.mark.parametrize(("name", "function", "options", "y", "predictions"), CASES)
def test_classes_and_functions_match_keras(name, function, options, y, predictions):
    ours, theirs = (getattr(api.losses, name)(**options) for api in (dnn, keras))
    each = getattr(losses, function)(y, predictions, **options)
    assert (ours.name, each.dtype) == (theirs.name, "float32")
    weights = None if not each.ndim else WEIGHTS if each.ndim == 2 else WEIGHTS[:, 0]

    @jax.jit  # One compilation, rather than one for each operation.
    def oracle(y, p, weights):
        return theirs.call(y, p), jax.value_and_grad(theirs, 1)(y, p, weights)

    found = each, value_and_slope(ours, y, predictions, None, weights)
    assert_close(found, oracle(y, predictions, weights))


@pytest.mark.parametrize(("name", "function", "options", "y", "predictions"), CASES)
def test_a_serialized_loss_computes_the_same(name, function, options, y, predictions):
    loss = getattr(losses, name)(**options, reduction="sum", name="mine")
    clone = losses.deserialize(json.loads(json.dumps(losses.serialize(loss))))
    assert (type(clone), clone.name) == (type(loss), "mine")
    assert_close(clone(y, predictions), loss(y, predictions))
    assert losses.deserialize(losses.serialize(losses.get(function))) is getattr(losses, function)


@pytest.mark.parametrize("name", DEFAULTS)
def test_padding_changes_no_value_and_no_gradient(name):
    y, predictions = DEFAULTS[name]
    loss, junk, wild = getattr(losses, name)(), y.astype("float32"), predictions.copy()
    junk[~MASK], wild[~MASK] = np.nan, -7
    value, slope = value_and_slope(loss, junk, wild, MASK)
    expected = value_and_slope(loss, y[MASK], predictions[MASK])
    assert_close((value, slope.numpy()[MASK]), expected)
    assert not slope.numpy()[~MASK].any()


@pytest.mark.parametrize("name", DEFAULTS)
def test_targets_of_another_shape_are_never_broadcast(name):
    y, predictions = DEFAULTS[name]
    with pytest.raises(dnn.DNNError, match=r"\(3, 4, 4\), but got \(1, 4"):
        getattr(losses, name)()(y[:1], predictions)


@pytest.mark.parametrize(
    "name", [name for name in DEFAULTS if "Categorical" not in name and name != "Dice"]
)
def test_flat_targets_meet_a_column_of_predictions(name):
    y, column = (x[..., :1].reshape(-1, 1) for x in DEFAULTS[name])
    loss = getattr(losses, name)(reduction=None)
    assert_close(loss(y[:, 0], column), loss(y, column))


def test_flat_predictions_are_masked_and_weighted_one_by_one():
    y, flat, mask, weights = REAL[0][0, 0], LOGITS[0, 0], MASK[1], WEIGHTS[0]
    assert_close(losses.MeanAbsoluteError()(y, masked(dnn, flat, mask)), abs(y - flat)[mask].mean())
    assert_close(losses.MeanAbsoluteError()(y, flat, weights), (abs(y - flat) * weights).mean())


@pytest.mark.parametrize("name", ["kld", "KLD", "mae", "MAE", "mape", "MAPE", "msle", "MSLE"])
def test_aliases_are_those_of_keras(name):
    assert losses.get(name).__name__ == keras.losses.get(name).__name__


def test_the_presets_of_ruby_dnn_take_logits():
    assert_close(losses.SoftmaxCrossEntropy()(*RAW), -(ONE_HOT * np.log(DENSE[1])).sum(-1).mean())
    each = np.logaddexp(0, LOGITS) - ONE_HOT * LOGITS
    clone = losses.get(losses.serialize(losses.SigmoidCrossEntropy(reduction="sum")))
    assert_close(clone(*RAW), each.mean(-1).sum())


@pytest.mark.parametrize(
    ("name", "y", "activation", "slope"),
    [
        ("binary", [[0, 1]], ops.sigmoid, 0.5),
        ("categorical", [[0, 1]], ops.softmax, 0.25),
        ("sparse_categorical", [1], ops.softmax, 0.25),
    ],
)
def test_a_confident_mistake_keeps_its_focal_gradient(name, y, activation, slope):
    loss, logits = losses.get(f"{name}_focal_crossentropy"), dnn.Tensor([[90.0, -90.0]], True)
    for value in (loss(y, logits, from_logits=True), loss(y, activation(logits))):
        assert_close(dnn.grad(value, logits)[0], np.array([[slope, -slope]]))
    right = loss(y, -logits, from_logits=True, gamma=0.5)
    assert_close(dnn.grad(right, logits)[0], np.zeros((1, 2)))


def test_the_focal_gradient_of_probabilities_is_there_when_asked_for():
    probabilities = ops.softmax(dnn.Tensor(LOGITS, requires_grad=True))
    loss = losses.CategoricalFocalCrossentropy()
    slope = dnn.grad(loss(ONE_HOT, probabilities), probabilities)[0]
    assert_close(slope, value_and_slope(loss, *DENSE)[1])


@pytest.mark.parametrize("name", [n for n, (_, p) in DEFAULTS.items() if 0 < p.min() < p.max() < 1])
def test_logits_in_place_of_probabilities_are_doubted(name):
    with pytest.warns(DNNWarning, match="expects probabilities"):
        getattr(losses, name)()(DEFAULTS[name][0], LOGITS)


def test_binary_labels_may_be_noisy_but_not_other_numbers():
    model = dnn.Sequential([dnn.Input((4,)), dnn.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    model.train_on_batch(LOGITS[0], np.array([0.02, 1.05, -0.03, 1]))
    with pytest.raises(ValueError, match="targets from 0 to 1, but got 2"):
        model.train_on_batch(LOGITS[0], np.array([1, 2, 1, 2]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: losses.Huber(0), "delta.*above 0"),
        (lambda: losses.huber(*REAL, delta=-1), "delta.*above 0"),
        (lambda: losses.CategoricalGeneralizedCrossEntropy(1), "q.*below 1"),
        (lambda: losses.BinaryFocalCrossentropy(alpha=2), "alpha.*at most 1"),
        (lambda: losses.CategoricalFocalCrossentropy(gamma=-1), "gamma"),
        (lambda: losses.CategoricalFocalCrossentropy([1, 2])(*DENSE), "each of the 4 classes"),
        (lambda: losses.CategoricalFocalCrossentropy()(*SPARSE), "use sparse_categorical"),
        (lambda: losses.SparseCategoricalFocalCrossentropy()(LABELS + 1, DENSE[1]), "label 4"),
        (lambda: losses.CategoricalGeneralizedCrossEntropy()(LABELS - 1, DENSE[1]), "label -1"),
        (lambda: losses.Hinge()(ONE_HOT + 1, LOGITS), "-1 and 1.*got 2"),
        (lambda: losses.Dice()(ONE_HOT * 255, BINARY[1]), "0 to 1, but got 255"),
        (lambda: losses.Poisson()(*RAW), "softplus"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(dnn.DNNError, match=message):
        mistake()
