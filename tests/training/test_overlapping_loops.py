"""A loop that runs during another, in a callback or a thread, leaves its logs alone."""

import threading

import numpy as np
import pytest

import dnn
from dnn.callbacks import LambdaCallback

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(24, 3)).astype("float32"), RNG.normal(size=(24, 1)).astype("float32")
OTHER = X[:10], Y[:10] + 10


class Median(dnn.metrics.Metric):
    """Keeps its state in a list, which it edits in place."""

    def __init__(self):
        super().__init__(name="median")
        self.seen = []

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.seen += y_true.numpy().ravel().tolist()

    def result(self):
        return np.median(self.seen) if self.seen else 0.0

    def reset_state(self):
        self.seen.clear()


class Tracking(dnn.Sequential):
    def __init__(self, layers):
        super().__init__(layers)
        self.target = dnn.metrics.Mean("target")

    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        self.target.update_state(y)
        return super().compute_metrics(x, y, y_pred, sample_weight)


def identity_model(metrics):
    model = Tracking([dnn.Input((3,)), dnn.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(dnn.optimizers.SGD(0.0), "mse", metrics=metrics)
    return model


def scores(y):
    return {
        "loss": np.mean(y**2),
        "mae": np.mean(abs(y)),
        "median": np.median(y),
        "target": y.mean(),
    }


def in_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


@pytest.mark.parametrize("event", ["on_train_batch_begin", "on_train_batch_end"])
@pytest.mark.parametrize("method", ["evaluate", "test_on_batch", "train_on_batch"])
@pytest.mark.parametrize("caller", [lambda function: function(), in_a_thread])
def test_a_loop_in_a_batch_hook(event, method, caller):
    model, found = identity_model(["mae", Median()]), []
    options = {"batch_size": 4, "verbose": 0} if method == "evaluate" else {}

    def peek():
        found.append(getattr(model, method)(*OTHER, return_dict=True, **options))

    hook = LambdaCallback(**{event: lambda *_: caller(peek)})
    history = model.fit(X, Y, 8, callbacks=[hook], verbose=0).history
    assert {key: values[0] for key, values in history.items()} == pytest.approx(scores(Y), 1e-5)
    assert found == [pytest.approx(scores(OTHER[1]), 1e-5)] * 3


@pytest.mark.parametrize("has_run", [True, False])
def test_another_model_with_the_same_metric_during_a_validation(has_run):
    shared = ["mae", Median()]
    model, other = identity_model(shared), identity_model(shared)
    if has_run:
        other.evaluate(*OTHER, verbose=0)
    hook = LambdaCallback(on_test_batch_end=lambda *_: other.evaluate(*OTHER, verbose=0))
    found = model.evaluate(X, Y, 8, callbacks=[hook], verbose=0, return_dict=True)
    assert found == pytest.approx(scores(Y), 1e-5)


@pytest.mark.cpu_only
def test_threads_that_evaluate_all_the_time():
    model, done, found = identity_model(["mae", Median()]), threading.Event(), []

    def watch():
        while not done.is_set():
            found.append(model.evaluate(*OTHER, 2, verbose=0, return_dict=True))

    threads = [threading.Thread(target=watch) for _ in range(2)]
    model.evaluate(X, Y, verbose=0)
    for thread in threads:
        thread.start()
    try:
        history = model.fit(X, Y, 2, epochs=5, validation_data=(X, -Y), verbose=0).history
    finally:
        done.set()
        for thread in threads:
            thread.join()
    expected = scores(Y) | {f"val_{key}": value for key, value in scores(-Y).items()}
    assert history == {key: pytest.approx([value] * 5, 1e-5) for key, value in expected.items()}
    assert found == [pytest.approx(scores(OTHER[1]), 1e-5)] * max(len(found), 1)
