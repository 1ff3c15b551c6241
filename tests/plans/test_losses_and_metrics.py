"""Losses and metrics are recorded, and skipping their Python changes nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

import dnn
from dnn import layers, losses, metrics, ops
from dnn.core import journal, revision
from dnn.core.errors import DNNIndexError
from dnn.graph import jumps
from dnn.runtime import kernels
from dnn.runtime.cpu import builder
from dnn.runtime.kernels import dispatch
from tests.losses.test_catalogue import DEFAULTS
from tests.metrics.test_catalogue import CASES

pytestmark = pytest.mark.cpu_only

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(32, 4)).astype("float32"), RNG.integers(3, size=32)
SPARSE = "sparse_categorical_crossentropy"


def recorded(array):
    """Return a tensor whose values have yet to be computed. Call it in a transaction."""
    return dnn.Tensor(array) * 1


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("name", "options", "data"), CASES)
def test_a_metric_is_recorded_and_then_skipped(name, options, data, weighted, work):
    metric, reference = (getattr(metrics, name)(**options) for _ in range(2))
    for step in range(4):
        y, p = (np.roll(part, 7 * step, 0)[:20] for part in data)
        weights = np.abs(X[step : step + 20, 0]) if weighted else None
        with dnn.debug_nans():
            expected = reference(y, p, weights).numpy()
        with journal.Transaction():
            batch = recorded(y), recorded(p), weights
            work.clear()
            result = metric(*batch)
        assert_allclose(result, expected, rtol=1e-5, atol=1e-6)
    assert (work["flushes"], work["ops"]) == (1, 0)


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_loss_is_recorded_and_then_skipped(name, work):
    loss = getattr(losses, name)()
    for step in range(3):
        y, p = (np.roll(part, step, 0)[:2] for part in DEFAULTS[name])
        with dnn.debug_nans():
            expected = float(loss(y, p))
        with journal.Transaction():
            batch = recorded(y), recorded(p)
            work.clear()
            value = loss(*batch)
            assert (work["flushes"], work["ops"] * step) == (0, 0)
        assert_allclose(value, expected, rtol=1e-5)


def test_a_skipped_call_still_checks_its_labels():
    loss, metric = losses.SparseCategoricalCrossentropy(True), metrics.SparseCategoricalAccuracy()
    for score in (loss, metric):
        for _ in range(6):
            score(LABELS, X)
        with pytest.raises(DNNIndexError, match="got label 4"):
            score(LABELS + 2, X)
    assert float(metric.count) == 6 * len(X)


def test_a_skipped_call_follows_changed_settings():
    loss, auc = losses.Huber(), metrics.AUC(multi_label=True, label_weights=[1, 1])
    y, p = np.array([[0.0, 1], [1, 0]]), np.array([[0.2, 0.1], [0.9, 0.8]])
    for _ in range(6):
        assert (float(loss(y * 0, y * 0 + 3)), float(auc(y, p))) == (2.5, 0.5)
    auc.label_weights[1] = 3
    assert float(auc.result()) == 0.25
    loss.delta = 2.0
    assert float(loss(y * 0, y * 0 + 3)) == 4


def test_numbers_are_inputs_and_not_part_of_a_trace(work):
    mean = metrics.Mean()
    for step in range(6):
        work.clear()
        mean.update_state(step + 0.5, sample_weight=0.1 * step)
    assert not work["ops"]
    assert_allclose(mean.result(), np.average(np.arange(6) + 0.5, weights=range(6)), rtol=1e-6)


def test_a_metric_alone_plans_only_for_shapes_that_recur(work):
    metric = metrics.MeanSquaredError()
    for rows in range(1, 9):
        metric.update_state(X[:rows], X[:rows] + 2)
    assert not work
    for _ in range(5):
        work.clear()
        metric.update_state(X, X + 2)
    assert work == {"flushes": 1}
    assert_allclose(metric.result(), 4, rtol=1e-6)


def test_a_result_is_not_changed_by_later_updates():
    count, results = metrics.TruePositives(), []
    for _ in range(6):
        results.append(count(np.ones(2), np.ones(2)))
    count.reset_state()
    assert list(map(float, results)) == [2, 4, 6, 8, 10, 12]


class Subclassed(dnn.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(3, "softmax")

    def call(self, x):
        return self.dense(x)


class Reporting(Subclassed):
    """Counts its loss, or leaves the tracker to notice it."""

    counts = False

    def test_step(self, data):
        x, y = data
        y_pred = self(x)
        loss = self.compute_loss(y=y, y_pred=y_pred)
        if self.counts:
            self.metrics[0].update_state(2 * loss)
        return self.compute_metrics(x, y, y_pred)


def test_a_subclassed_model_skips_its_loss_and_its_metrics_once_each(monkeypatch):
    monkeypatch.setattr(dispatch, "recorder", None)  # So that jumps are taken in Python.
    model, skipped = Subclassed(), []
    model.compile("sgd", SPARSE, metrics=["accuracy", metrics.AUC()])
    for _ in range(3):
        model.test_on_batch(X, LABELS)
    take = jumps.Jump.take
    monkeypatch.setattr(jumps.Jump, "take", lambda *args: skipped.append(1) or take(*args))
    model.test_on_batch(X, LABELS)
    assert len(skipped) == 3  # The layer is the third.


@pytest.mark.parametrize("make", [Subclassed, lambda: dnn.Sequential([Subclassed().dense])])
def test_resetting_the_metrics_keeps_the_traces(make):
    model = make()
    model.compile("sgd", SPARSE, metrics=["accuracy", metrics.F1Score()])
    model.fit(X, LABELS, batch_size=8, verbose=0)
    before = revision.current
    model.train_on_batch(X, LABELS)
    model.fit(X, LABELS, batch_size=8, epochs=2, verbose=0)
    assert revision.current == before


def test_the_logged_loss_follows_what_each_epoch_counts():
    model = Reporting()
    model.compile(loss=SPARSE, metrics=["accuracy"])
    expected = -np.log(model.predict(X, verbose=0)[range(32), LABELS]).mean()
    for counts in (False, True, False, True, True, False):
        Reporting.counts = counts
        logs = model.evaluate(X, LABELS, batch_size=4, verbose=0, return_dict=True)
        assert_allclose(logs["loss"], expected * (1 + counts), rtol=1e-5)


@pytest.mark.parametrize("rows", [(48,), (6, 8)])
@pytest.mark.parametrize("tied", [False, True])
def test_the_gradient_of_many_logits_is_never_written(rows, tied, monkeypatch):
    if kernels.selected() == "portable":
        pytest.skip("Plans are interpreted without the kernels.")
    classes, sizes = 2000, []
    arrays = [RNG.normal(size=shape) for shape in ((*rows, 5), (5, classes), (classes,))]
    labels, weights = RNG.integers(classes, size=rows), RNG.random(rows) * (RNG.random(rows) > 0.3)
    given = [arrays[0], arrays[1].T.copy() if tied else arrays[1], arrays[2]]
    x, kernel, bias = (dnn.Tensor(a.astype("float32"), requires_grad=True) for a in given)
    allocate = builder.Builder.allocate
    monkeypatch.setattr(
        builder.Builder, "allocate", lambda self, t: sizes.append(t.size) or allocate(self, t)
    )
    with journal.Transaction():
        loss = losses.SparseCategoricalCrossentropy(True)(
            labels, ops.matmul(x, kernel.T if tied else kernel) + bias, weights
        )
        dx, dkernel, dbias = dnn.grad(loss, [x, kernel, bias])

    logits = arrays[0] @ arrays[1] + arrays[2]
    one_hot = np.eye(classes)[labels]
    slope = ((softmax(logits, -1) - one_hot) * weights[..., None] / 48).reshape(48, classes)
    assert_allclose(loss, -np.mean((log_softmax(logits, -1) * one_hot).sum(-1) * weights), 1e-5)
    assert_allclose(dx.numpy().reshape(48, 5), slope @ arrays[1].T, atol=1e-6)
    assert_allclose(dkernel.T if tied else dkernel, arrays[0].reshape(48, 5).T @ slope, atol=1e-6)
    assert_allclose(dbias, slope.sum(0), atol=1e-6)
    assert sizes.count(48 * classes) == 2  # The logits and the slope.
