"""Each metric against Keras, and what holds for them all."""

import functools
import json

import keras
import numpy as np
import pytest
from scipy.special import expit, softmax

import dnn
from dnn import metrics
from dnn.core import journal
from dnn.core.errors import DNNWarning
from tests.gpu.test_models import needs_standin, waits_by_step
from tests.training.helpers import SPARSE as SPARSE_LOSS
from tests.training.helpers import assert_close, classifier, labelled, masked, normal

LABELS = np.random.default_rng(1).integers(3, size=40)
ONE_HOT = np.eye(3, dtype="float32")[LABELS]
LOGITS = normal(40, 3) + ONE_HOT
WEIGHTS = np.round(np.abs(normal(40, seed=2)) * 2)
REAL = LOGITS + normal(40, 3, seed=3), LOGITS
BINARY, DENSE = (ONE_HOT, expit(LOGITS)), (ONE_HOT, softmax(LOGITS, -1))
SPARSE, RAW, CLASSES = (LABELS, DENSE[1]), (ONE_HOT, LOGITS), (LABELS, LOGITS.argmax(1))
THREE = {"num_classes": 3}
CUTS = {"thresholds": [0.7, 0.2, 0.4]}
EACH_LABEL = {"multi_label": True, "label_weights": [1, 2, 0.5]}
COUNTS = ["TruePositives", "TrueNegatives", "FalsePositives", "FalseNegatives"]
POINTS = {
    "SensitivityAtSpecificity": "specificity",
    "SpecificityAtSensitivity": "sensitivity",
    "PrecisionAtRecall": "recall",
    "RecallAtPrecision": "precision",
}
ERRORS = ["Squared", "Absolute", "AbsolutePercentage", "SquaredLogarithmic"]
CORRELATIONS = ["CosineSimilarity", "PearsonCorrelation", "ConcordanceCorrelation"]
CASES = [
    *((f"Mean{name}Error", {}, REAL) for name in ERRORS),
    *((name, {}, REAL) for name in ["RootMeanSquaredError", "LogCoshError", *CORRELATIONS]),
    *((name, {}, RAW) for name in ["Hinge", "SquaredHinge", "CategoricalHinge"]),
    *((name, {}, DENSE) for name in ["KLDivergence", "Poisson", "CategoricalAccuracy"]),
    ("R2Score", {}, REAL),
    ("R2Score", {"class_aggregation": None, "num_regressors": 2}, REAL),
    ("R2Score", {"class_aggregation": "variance_weighted_average"}, REAL),
    ("BinaryCrossentropy", {"from_logits": True, "label_smoothing": 0.1}, RAW),
    ("CategoricalCrossentropy", {"label_smoothing": 0.1}, DENSE),
    ("SparseCategoricalCrossentropy", {"from_logits": True}, (LABELS, LOGITS)),
    ("Accuracy", {}, CLASSES),
    ("BinaryAccuracy", {"threshold": 0.7}, BINARY),
    ("SparseCategoricalAccuracy", {}, SPARSE),
    ("TopKCategoricalAccuracy", {"k": 2}, DENSE),
    ("SparseTopKCategoricalAccuracy", {"k": 2}, SPARSE),
    (
        "SparseTopKCategoricalAccuracy",
        {"k": 2, "from_sorted_ids": True},
        (LABELS, (-LOGITS).argsort()),
    ),
    *((name, options, BINARY) for name in COUNTS for options in [{}, CUTS]),
    *(
        (name, options, BINARY)
        for name in ["Precision", "Recall"]
        for options in [{}, CUTS, {"top_k": 1}, {"top_k": 2, "thresholds": 0.6, "class_id": 1}]
    ),
    ("Precision", {"thresholds": 0}, RAW),
    ("Recall", {"thresholds": [0.3, 0.7]}, (ONE_HOT, BINARY[1].round(1))),
    *(
        (name, {value: 0.63, **options}, BINARY)
        for name, value in POINTS.items()
        for options in [{}, {"num_thresholds": 1, "class_id": 2}]
    ),
    *(
        ("AUC", {"curve": curve, "summation_method": method}, BINARY)
        for curve in ["ROC", "PR", "PRGAIN"]
        for method in ["interpolation", "minoring", "majoring"]
    ),
    ("AUC", {**CUTS, "from_logits": True, "label_weights": [1, 2, 0.5]}, RAW),
    ("AUC", {**CUTS, **EACH_LABEL}, BINARY),
    ("AUC", {**CUTS, "multi_label": True, "num_labels": 3, "curve": "pr"}, BINARY),
    *(("F1Score", {"average": way}, DENSE) for way in [None, "micro", "macro", "weighted"]),
    ("FBetaScore", {"beta": 2.0, "threshold": 0.6}, BINARY),
    ("IoU", {**THREE, "target_class_ids": [2, 0]}, CLASSES),
    ("MeanIoU", {"num_classes": 5}, CLASSES),
    ("MeanIoU", {**THREE, "sparse_y_pred": False, "ignore_class": 1}, SPARSE),
    ("OneHotIoU", {**THREE, "target_class_ids": [1]}, DENSE),
    ("OneHotMeanIoU", {**THREE, "sparse_y_pred": True}, (ONE_HOT, CLASSES[1])),
    ("BinaryIoU", {"target_class_ids": [1], "threshold": 0.6}, (ONE_HOT[:, 0], BINARY[1][:, 0])),
]


def over(cases):
    rows = [pytest.param(n, o, *data, id=f"{n}{i}") for i, (n, o, data) in enumerate(cases)]
    return pytest.mark.parametrize(("name", "options", "y", "scores"), rows)


def test_the_catalogue_is_that_of_keras():
    assert {name for name in dir(keras.metrics) if name[0] != "_"} == set(metrics.__all__)
    untested = {name for name in metrics.__all__ if name[0].isupper()} - {c[0] for c in CASES}
    assert untested == {"Metric", "Mean", "MeanMetricWrapper", "Sum"}


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:You are passing weight as", "ignore:Explicitly requested")
@over(CASES)
def test_batches_with_and_without_weights_match_keras(name, options, y, scores):
    ours, theirs = (getattr(api.metrics, name)(**options) for api in (dnn, keras))
    for batch in [(y[:20], scores[:20]), (y[20:], scores[20:], WEIGHTS[20:])]:
        assert_close(ours(*batch), theirs(*batch), atol=1e-5)
    assert ours.name == theirs.name.rstrip("0123456789").rstrip("_")
    lower = name.startswith("False") or getattr(theirs, "_direction", "down") == "down"
    assert ours.higher_is_better is (name.startswith("True") or not lower)


@over(CASES)
def test_padding_batching_and_serializing_change_nothing(name, options, y, scores):
    whole = getattr(metrics, name)(**options, name="mine")
    clone = metrics.deserialize(json.loads(json.dumps(metrics.serialize(whole))))
    assert (type(clone), clone.name) == (type(whole), "mine")
    for rows, steps in [(slice(10), 30), (slice(10, 40), 32)]:
        mask = np.arange(steps) < len(y[rows])
        padded = [np.full((1, steps, *x.shape[1:]), -7, x.dtype) for x in (y, scores)]
        padded[0][0, mask], padded[1][0, mask] = y[rows], scores[rows]
        weights = np.resize(WEIGHTS[rows], (1, steps))
        clone.update_state(padded[0], masked(dnn, padded[1], mask[None]), weights)
    assert_close(clone.result(), whole(y, scores, WEIGHTS))


@over({case[0]: case for case in CASES}.values())
def test_state_survives_mistakes_and_undone_steps_until_it_is_reset(name, options, y, scores):
    metric = getattr(metrics, name)(**options)
    assert not metric.result().numpy().any()
    before = metric(y, scores).numpy()
    with pytest.raises(dnn.DNNError, match=r"\(40,.*\(39,"):
        metric.update_state(y[1:], scores)
    with journal.Transaction(keep=False):
        metric.update_state(y, scores[::-1])
    assert_close(metric.result(), before)
    metric.reset_state()
    assert not metric.result().numpy().any()


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("name", "options", "data"),
    [
        ("top_k_categorical_accuracy", {"k": 2}, DENSE),
        ("sparse_top_k_categorical_accuracy", {"k": 1}, SPARSE),
        ("pearson_correlation", {"axis": 0}, REAL),
        ("concordance_correlation", {"axis": 0}, REAL),
    ],
)
def test_functions_match_keras(name, options, data):
    assert_close(*(getattr(api.metrics, name)(*data, **options) for api in (dnn, keras)))


def test_each_string_of_keras_gives_the_same_class():
    for name, theirs in keras.src.metrics.ALL_OBJECTS_DICT.items():
        if theirs.__name__ != "Metric":
            assert metrics.metric.registry._find(name) is getattr(metrics, theirs.__name__), name


@pytest.mark.parametrize("name", ["Precision", "Recall", "F1Score", "AUC"])
@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None].astype("float32")])
def test_class_numbers_count_as_one_hot_targets(name, labels):
    make = getattr(metrics, name)
    assert_close(make()(labels, DENSE[1], WEIGHTS), make()(*DENSE, WEIGHTS))
    with pytest.raises(IndexError, match=r"0 to 2.*label 3"):
        make()(labels + 1, DENSE[1])


@pytest.mark.parametrize(("flat_targets", "flat_scores"), [(1, 0), (0, 1), (1, 1), (0, 0)])
def test_one_output_may_be_flat_or_a_column(flat_targets, flat_scores):
    y, p = ONE_HOT[:, 0], BINARY[1][:, 0]
    batch = y if flat_targets else y[:, None], p if flat_scores else p[:, None]
    hits, claims = (y * (p > 0.5)).sum(), (p > 0.5).sum()
    assert_close(metrics.Precision()(*batch), hits / claims)
    assert_close(metrics.F1Score("macro")(*batch), 2 * hits / (claims + y.sum()))
    assert_close(metrics.R2Score()(*batch), 1 - ((y - p) ** 2).mean() / y.var())
    error = metrics.MeanAbsoluteError()
    error.update_state(*(x[:3] for x in batch))
    assert_close(error(*(x[3:] for x in batch)), abs(y - p).mean())


def test_soft_targets_and_fractional_weights_count_in_part():
    assert_close(metrics.Precision()([0.1, 0.7], [0.9, 0.9]), 0.4)
    assert_close(metrics.IoU(2, [1])([1, 1], [1, 0], [0.75, 0.25]), 0.75)


def test_counts_stay_exact_past_the_integers_of_float32():
    hits, total, overlap = metrics.TruePositives(), metrics.Sum(dtype="float64"), metrics.MeanIoU(2)
    for weight in (2**24, 1):
        hits.update_state([1], [1], [weight])
        overlap.update_state([1], [1], [weight])
        total.update_state(1, weight)
    counts = hits.result().item(), total.result().item(), overlap.total_cm.numpy()[1, 1]
    assert counts == (2**24 + 1,) * 3


def test_r2_survives_a_large_mean_and_constant_targets():
    y, p = (x[:, 0] + np.float32(1e4) for x in REAL)
    assert_close(metrics.R2Score()(y, p), 1 - ((y - p) ** 2).mean() / y.var(dtype="d"), 1e-4)
    constant = np.full((40, 2), 0.1, "float32")
    scores = metrics.R2Score(None)(constant, constant * np.float32([1, 2]), WEIGHTS / 3)
    assert_close(scores, np.array([1, 0]))


@pytest.mark.cpu_only
def test_sum_matches_keras():
    ours, theirs = metrics.Sum(), keras.metrics.Sum()
    for update in [(2.0,), ([1, 3, 5],), (3.0, 4), (LOGITS, WEIGHTS)]:
        assert_close(ours(*update), theirs(*update))


def test_a_prediction_that_is_nan_is_not_scored():
    assert np.isnan(metrics.AUC()([0, 1, 1], [0.1, 0.9, np.nan]).item())


def test_stateless_methods_leave_the_metric_alone():
    metric = metrics.TruePositives()
    metric.update_state([1], [1])
    state = metric.stateless_update_state(metric.stateless_reset_state(), [1, 1], [1, 1])
    assert (metric.stateless_result(state).item(), metric.result().item()) == (2, 1)


def test_a_variable_held_as_an_attribute_is_state_unless_it_is_borrowed():
    metric, model = metrics.Metric(), classifier()
    metric.seen, metric.kernel = dnn.Variable(3.0), model.weights[0]
    metric.rate = dnn.optimizers.Adam().learning_rate
    assert [id(variable) for variable in metric.variables] == [id(metric.seen)]


def test_fit_logs_numbers_and_arrays_under_names_that_never_change():
    x, y = labelled()
    for _ in range(2):
        model = classifier()
        chosen = [metrics.AUC(), metrics.F1Score(), metrics.Recall(top_k=1), "accuracy"]
        model.compile("sgd", SPARSE_LOSS, metrics=chosen)
        logs = model.fit(x, y, 16, validation_data=(x, y), verbose=0).history
        assert list(logs)[:5] == ["accuracy", "auc", "f1_score", "loss", "recall"]
    assert_close(logs["recall"], logs["accuracy"])
    assert_close(logs["val_f1_score"][0], metrics.F1Score()(y, model.predict(x)))


def test_each_output_has_its_own_entries_of_a_metric_that_gives_a_dict():
    class Signs(metrics.Mean):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(y_true)

        def result(self):
            return {"up": super().result(), "down": -super().result()}

    x, ones = dnn.Input((4,)), np.ones(40)
    model = dnn.Model(x, [dnn.layers.Dense(1, name=name)(x) for name in "ab"])
    model.compile("sgd", "mse", metrics=[Signs(), Signs()])
    logs = model.evaluate(normal(40, 4), [ones, 2 * ones], verbose=0, return_dict=True)
    assert [logs[key] for key in ("a_up", "a_down", "b_up", "b_down")] == [1, -1, 2, -2]


def test_accuracy_leaves_out_what_the_loss_ignores():
    (x, y), model = labelled(), classifier()
    model.compile("sgd", dnn.losses.SparseCategoricalCrossentropy(ignore_class=9), metrics=["acc"])
    right = (model.predict(x).argmax(1) == y)[y != 0].mean()
    assert_close(model.evaluate(x, np.where(y == 0, 9, y), verbose=0)[1], right)
    assert_close(metrics.SparseCategoricalAccuracy()([9, 1], [[0, 1], [0, 1]], [0, 1]), 1)


@pytest.mark.parametrize("kind", ["Sparse", ""])
def test_accuracy_finds_the_classes_on_the_axis_of_the_loss(kind):
    x, model = normal(5, 3, 4), dnn.Sequential([dnn.layers.Softmax(1)])
    y = x.argmax(1)
    y[0] = x[0].argmin(0)
    loss = getattr(dnn.losses, f"{kind}CategoricalCrossentropy")(axis=1)
    model.compile(
        "sgd", loss, metrics=["acc", getattr(metrics, f"{kind}TopKCategoricalAccuracy")(2)]
    )
    targets = y if kind else np.eye(3)[y].swapaxes(1, 2)
    assert_close(model.evaluate(x, targets, verbose=0)[1:], [0.8, 0.8])


def test_ignored_labels_do_not_dilute_a_cross_entropy():
    expected = -np.log(DENSE[1][ONE_HOT == 1])[LABELS != 1].mean()
    assert_close(metrics.SparseCategoricalCrossentropy(ignore_class=1)(*SPARSE), expected)


@pytest.mark.gpu_only
@needs_standin
def test_no_metric_makes_a_step_wait_for_the_card():
    (x, y), model = labelled(16), classifier()
    chosen = {name: getattr(metrics, name)(**options) for name, options, d in CASES if d is DENSE}
    curves = [metrics.AUC(curve="PR", **EACH_LABEL), metrics.PrecisionAtRecall(0.5)]
    others = [metrics.Recall(top_k=1), metrics.R2Score(num_regressors=1), metrics.BinaryIoU()]
    loss = dnn.losses.CategoricalFocalCrossentropy([1, 2, 3])
    model.compile("sgd", loss, weighted_metrics=[*chosen.values(), *curves, *others, "hinge"])
    fit = functools.partial(model.fit, x, np.eye(3)[y], 8, sample_weight=y + 1, verbose=0)
    assert waits_by_step(model, "train_step", fit) == [(0, 0)] * 2


def test_compile_questions_a_metric_that_does_not_suit_it():
    model = classifier()
    model.compile("sgd", "mse", metrics=[metrics.Mean()])
    with pytest.raises(ValueError, match="takes values"):
        model.test_on_batch(normal(40, 4), ONE_HOT)


@pytest.mark.parametrize("name", ["BinaryAccuracy", "Precision", "AUC", "F1Score", "BinaryIoU"])
def test_a_default_threshold_is_one_of_probabilities_also_for_a_loss_from_logits(name):
    logits, y = np.array([[-2.0], [0.2], [0.3], [3.0], [2.0]]), np.array([[0], [1], [0], [1], [0]])
    model = dnn.Sequential([dnn.layers.Identity()])
    model.compile("sgd", dnn.losses.SigmoidCrossEntropy(), metrics=[getattr(metrics, name)()])
    expected = getattr(metrics, name)()(y, 1 / (1 + np.exp(-logits)))
    for _ in range(3):
        assert_close(model.evaluate(logits, y, verbose=0)[1], expected)


@pytest.mark.parametrize(
    ("metric", "data", "message"),
    [
        (metrics.AUC, RAW, "from_logits=True"),
        (metrics.Precision, RAW, "thresholds=0"),
        (metrics.BinaryIoU, RAW, "threshold=0"),
        (lambda: metrics.F1Score(threshold=0.5), RAW, "threshold=0"),
        (lambda: metrics.PrecisionAtRecall(0.5), RAW, "expects probabilities"),
        (metrics.BinaryAccuracy, (ONE_HOT + 1, BINARY[1]), "targets of 0 and 1"),
        (lambda: metrics.R2Score(num_regressors=39), REAL, "41 samples"),
    ],
)
def test_doubtful_data_is_questioned(metric, data, message):
    with pytest.warns(DNNWarning, match=message):
        metric()(*data)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: metrics.Precision([0.5, 2]), "thresholds.*at most 1"),
        (lambda: metrics.Precision(class_id=3)(*BINARY), "class_id"),
        (lambda: metrics.Recall(top_k=4)(*BINARY), "top_k.*at most 3"),
        (lambda: metrics.Recall()(LABELS, BINARY[1][:, :1]), "0 to 1, but got 2"),
        (lambda: object.__new__(metrics.Metric).add_weight(), r"super\(\).__init__"),
        (lambda: metrics.AUC(1), "num_thresholds"),
        (lambda: metrics.AUC(curve="det"), "curve"),
        (lambda: metrics.AUC(num_labels=3), "multi_label"),
        (lambda: metrics.AUC(label_weights=[1, 2])(*BINARY), "each of the 3 outputs"),
        (lambda: metrics.AUC(multi_label=True, num_labels=2)(*BINARY), "counts 2 outputs"),
        (lambda: metrics.F1Score("binary"), "average"),
        (lambda: metrics.IoU(3, [3]), "0 to 2"),
        (lambda: metrics.MeanIoU(2)(*CLASSES), "label 2"),
        (lambda: metrics.MeanIoU(3)(*SPARSE), "sparse_y_pred=False"),
        (lambda: metrics.MeanIoU(2)(*BINARY), "BinaryIoU"),
        (lambda: metrics.OneHotMeanIoU(4)(*DENSE), "4 classes"),
        (lambda: metrics.SparseCategoricalAccuracy()(LABELS + 1, LOGITS), "label 3"),
        (lambda: metrics.SparseTopKCategoricalAccuracy(2)(LABELS - 1, LOGITS), "label -1"),
        (lambda: metrics.TopKCategoricalAccuracy(0), "`k`"),
        (lambda: metrics.CategoricalAccuracy()(LABELS, LOGITS[:, :1]), "two classes"),
        (lambda: metrics.PearsonCorrelation()(LABELS, LOGITS[:, :1]), "axis=0"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(dnn.DNNError, match=message):
        mistake()
