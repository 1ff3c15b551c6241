"""Models as scikit-learn's estimators."""

import functools
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import dnn
from dnn import layers
from dnn.wrappers import SKLearnClassifier, SKLearnRegressor

pytestmark = pytest.mark.cpu_only

FIT = {"epochs": 30, "batch_size": 512, "shuffle": False, "verbose": 0}
X, INDICES = make_blobs(90, centers=[[0, 3], [3, 0], [-3, -3]], cluster_std=0.5, random_state=0)
LABELS = np.array(["pear", "fig", "lime"])[INDICES]

EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A weight of 2 is like a repeated row only at the optimum: a loss is a mean over the rows "
        "of a batch, so the steps towards it differ."
    )
}


def linear(X, y, loss="categorical_crossentropy", activation="softmax", units=None, rate=0.1):
    dense = dnn.layers.Dense(units or y.shape[1], activation, kernel_initializer="zeros")
    model = dnn.Sequential([dnn.Input(X.shape[1:]), dense])
    model.compile(dnn.optimizers.Adam(rate), loss)
    return model


def classifier(**options):
    return SKLearnClassifier(linear, model_kwargs=options, fit_kwargs=FIT)


def regressor(**options):
    options = {"loss": "mse", "activation": None, **options}
    return SKLearnRegressor(linear, model_kwargs=options, fit_kwargs=FIT)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("make", [classifier, regressor])
def test_estimator_checks(make):
    results = check_estimator(make(), on_fail=None, expected_failed_checks=EXCEPTIONS)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 40
    assert failed == {}
    assert {r["check_name"] for r in results if r["status"] == "xfail"} == EXCEPTIONS.keys()


def test_a_pipeline_is_searched_in_two_processes():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), classifier()),
        {"sklearnclassifier__model_kwargs": [{"rate": 0.0}, {"rate": 0.1}]},
        cv=2,
        n_jobs=2,
        error_score="raise",
    ).fit(pd.DataFrame(X, columns=["a", "b"]), LABELS)
    assert search.cv_results_["mean_test_score"] == pytest.approx([1 / 3, 1])
    again = pickle.loads(pickle.dumps(search))
    assert again.predict(pd.DataFrame(X, columns=["a", "b"])).tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (3, {"loss": "sparse_categorical_crossentropy"}),
        (3, {"loss": dnn.losses.SparseCategoricalCrossentropy(True), "activation": None}),
        (2, {"loss": "binary_crossentropy", "activation": "sigmoid", "units": 1}),
        (2, {"loss": dnn.losses.BinaryCrossentropy(True), "activation": None, "units": 1}),
    ],
)
def test_each_kind_of_output_gives_the_probabilities_that_were_trained(classes, options):
    x, y = X[classes > INDICES], LABELS[classes > INDICES]
    fitted = classifier(**options).fit(x, y, epochs=3, validation_data=(x, y))
    assert fitted.epoch_ == 3
    assert fitted.predict(x).tolist() == y.tolist()
    loss = sklearn.metrics.log_loss(y, fitted.predict_proba(x))
    assert loss == pytest.approx(fitted.history_.history["val_loss"][-1], rel=1e-4)


def test_margins_are_not_taken_for_probabilities():
    x, y = X[INDICES < 2], LABELS[INDICES < 2]
    fitted = classifier(loss="hinge", activation=None, units=1).fit(x, y)
    assert fitted.predict(x).tolist() == y.tolist()
    assert not hasattr(fitted, "predict_proba")
    assert not hasattr(make_pipeline(fitted), "predict_proba")
    assert not hasattr(SKLearnClassifier(linear(x, x, "hinge", None)), "predict_proba")
    assert hasattr(SKLearnClassifier(linear(x, x)), "predict_proba")


def own_crossentropy(y_true, y_pred):
    return dnn.ops.softplus(y_pred) - y_true * y_pred


@pytest.mark.parametrize(("loss", "middle"), [(own_crossentropy, 0), ("mse", 0.5)])
def test_a_raw_output_has_no_probabilities_and_the_threshold_of_its_loss(loss, middle):
    fitted = classifier(loss=loss, activation=None, units=1).fit(X, INDICES > 0)
    assert not hasattr(fitted, "predict_proba")
    line = np.linspace([0, 3], [3, 0], 200)
    expected = fitted.model_.predict(line, verbose=0)[:, 0] > middle
    assert fitted.predict(line).tolist() == expected.tolist()


def test_separate_logits_are_not_put_through_a_softmax():
    loss = functools.partial(dnn.losses.binary_crossentropy, from_logits=True)
    fitted = classifier(loss=loss, activation=None).fit(X, LABELS)
    each = expit(fitted.model_.predict(X, verbose=0))
    np.testing.assert_allclose(fitted.predict_proba(X), each / each.sum(1)[:, None], rtol=1e-4)


def test_an_average_of_softmaxes_gives_probabilities():
    x = dnn.Input((2,))
    model = dnn.Model(x, layers.Average()([layers.Dense(3, "softmax")(x) for _ in range(2)]))
    model.compile("adam", "mse")
    fitted = SKLearnClassifier(model).fit(X, LABELS, verbose=0)
    np.testing.assert_allclose(fitted.predict_proba(X), fitted.model_(X), rtol=1e-5)


class Chain(dnn.Model):
    def __init__(self):
        super().__init__()
        self.stack = parts()

    def call(self, x):
        return functools.reduce(lambda y, layer: layer(y), self.stack, x)


def parts():
    base = dnn.Sequential([layers.Dense(3), layers.BatchNormalization()])
    return [layers.Normalization(), base, layers.BatchNormalization(), layers.Dense(2)]


@pytest.mark.parametrize("make", [Chain, lambda: dnn.Sequential(parts())])
def test_a_clone_keeps_what_fit_cannot_learn_and_forgets_the_rest(make):
    model = make()
    scaler, base, norm, head = model.layers
    scaler.adapt(X)
    model.compile("sgd", "mse")
    model.fit(X, X, verbose=0)
    base.trainable = head.bias.trainable = False
    model.compile(dnn.optimizers.SGD(0.0), "mse")
    trained = clone(SKLearnRegressor(model)).fit(X, X, epochs=0, verbose=0).model_
    for layer, twin in zip((scaler, base), trained.layers, strict=False):
        np.testing.assert_equal(twin.get_weights(), layer.get_weights())
    np.testing.assert_array_equal(trained.layers[3].bias, head.bias)
    assert len(trained.trainable_weights) == 3
    assert not np.array_equal(trained.layers[3].kernel, head.kernel)
    assert norm.moving_mean.numpy().any()
    assert not trained.layers[2].moving_mean.numpy().any()


def test_class_weights_go_by_label():
    fitted = classifier().fit(0 * X, LABELS, class_weight={"lime": 2.0}, epochs=150)
    np.testing.assert_allclose(fitted.predict_proba(0 * X[:1]), [[0.25, 0.5, 0.25]], atol=0.01)


def test_a_given_model_is_cloned_unless_the_start_is_warm():
    model, y = linear(X, X, "mse", None), 2 * X
    cold = SKLearnRegressor(model, fit_kwargs=FIT).fit(X, y).fit(X, y, epochs=2)
    assert FIT["epochs"] == 30
    assert (int(cold.model_.optimizer.iterations), int(model.optimizer.iterations)) == (2, 0)
    assert float(cold.model_.optimizer.learning_rate) == pytest.approx(0.1)
    warm = SKLearnRegressor(model, warm_start=True, fit_kwargs=FIT).fit(X, y).fit(X, y, epochs=2)
    assert warm.model_ is model
    assert int(model.optimizer.iterations) == 32
    assert warm.predict(X).shape == y.shape


def test_metadata_is_routed_to_fit():
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = regressor().set_fit_request(epochs=True)
        found = cross_validate(estimator, X, X, cv=2, params={"epochs": 2}, return_estimator=True)
    assert [fitted.epoch_ for fitted in found["estimator"]] == [2, 2]


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (SKLearnClassifier(dnn.Sequential([dnn.layers.Dense(3)])), {}, "a compiled dnn model"),
        (classifier(units=1), {}, "each of the 3 classes"),
        (regressor(units=2), {}, "each of the 1 targets"),
        (classifier(), {"class_weight": {7: 1.0}}, r"keys in \[0, 1, 2\]"),
        (classifier(), {"validation_data": (X, INDICES + 1)}, r"but got \[3\] too"),
    ],
)
def test_mistakes_are_explained(estimator, options, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, INDICES, **options)


def test_nothing_is_imported_until_it_is_used_and_a_missing_extra_is_named():
    script = """if True:
        import sys, dnn
        assert not [name for name in sys.modules if "onnx" in name or "wrappers" in name]
        sys.modules.update(sklearn=None, onnx=None)
        for use in (lambda: dnn.wrappers.SKLearnRegressor, lambda: dnn.Model().export("m.onnx")):
            try:
                use()
            except ImportError as error:
                print(error)
    """
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert 'pip install ".[sklearn]"' in printed
    assert 'pip install ".[onnx]"' in printed
