"""`explain`, and the lines that it and `profile` name."""

import inspect
import re
import time

import numpy as np
import pytest

import dnn
from dnn import layers, ops
from tests.training.helpers import SPARSE, labelled, state, stateful

X, Y = labelled()
cpu_only = pytest.mark.cpu_only


def explained(model, *data, **options):
    printed = []
    model.explain(*data, repeats=1, print_fn=printed.append, **options)
    return printed[0]


def kernels(text):
    """Return the rows of all tables, by their headings."""
    rows = []
    for table in text.split("\n\n")[1:-1]:
        _, _, header, rule, *lines = table.splitlines()
        for line in lines[: lines.index(rule)]:
            rest = line[header.index("ms") + 2 :].ljust(99)
            cut = header.index("Line") - header.index("ms") - 2
            kind, ops = line.split()[0], line[header.index("Ops") : header.index("Shape")]
            rows.append((kind, ops.strip(), rest[:cut].strip(), rest[cut:].strip()))
    return rows


def line_of(thing, text):
    lines, first = inspect.getsourcelines(thing)
    return f"test_explain.py:{first + next(i for i, line in enumerate(lines) if text in line)}"


class Wave(dnn.Layer):
    def call(self, x):
        squares = x @ ops.ones((4, 4))
        return ops.sin(squares)


def plain():
    hidden = layers.Dense(4, "relu", name="hidden")
    model = dnn.Sequential([hidden, Wave(name="wave"), layers.Dense(3, "softmax", name="head")])
    model.compile("adam", SPARSE, metrics=["accuracy"])
    return model


@cpu_only
def test_a_training_step_is_one_plan_of_fused_kernels():
    text = explained(plain(), X, Y)
    assert "Training step: 1 plan, " in text
    assert text.endswith("No line of yours forces a flush.")
    rows = kernels(text)
    assert rows[0] == ("matmul", "matmul, add, relu", "hidden", line_of(plain, "Dense(4"))
    assert {"loss", "loss (backward)", "metrics", "optimizer"} <= {
        place for row in rows for place in row[2].split(", ")
    }


def test_a_backward_op_has_the_layer_and_line_of_its_forward_op(both_paths):
    rows = kernels(explained(plain(), X, Y))
    products = [row[2:] for row in rows if row[1] == "matmul" and row[2].startswith("wave")]
    line = line_of(Wave, "@")
    assert products == [("wave", line), ("wave (backward)", line)]
    (cosine,) = (row for row in rows if row[1].startswith("cos"))
    assert "wave (backward)" in cosine[2]
    assert line_of(Wave, "sin") in cosine[3]


def test_without_targets_or_compile_the_step_is_a_prediction():
    model = plain()
    for text in (explained(model, X), explained(dnn.Sequential(model.layers), X, Y)):
        assert "Prediction step" in text
        assert "backward" not in text
    with pytest.raises(ValueError, match="compiled before `explain`"):
        dnn.Sequential(model.layers).explain(X, Y, training=True)


@cpu_only
def test_peak_memory_is_that_of_the_two_results_that_are_alive_at_once(both_paths):
    model = dnn.Sequential([layers.Dense(256, use_bias=False) for _ in range(6)])
    peak = re.search(r"peak ([\d.]+) KB", explained(model, np.ones((32, 256), "float32")))
    assert 64 <= float(peak[1]) <= 97  # The extension gives the output memory of its own.


class Nosy(dnn.Layer):
    def call(self, x):
        for _ in range(2):
            if ops.sum(x * 2) > 1e9:
                return x
        str(x + 1)
        ops.nonzero(x + 2)
        return x + 3


class Host(dnn.Layer):
    def forward_node(self, x):
        return x.copy()

    def backward_node(self, dy):
        return dy


@cpu_only
def test_each_line_that_forces_a_flush_is_listed_with_its_reason(both_paths):
    model = dnn.Sequential([layers.Dense(4), Nosy(), Host(name="host"), layers.Dense(1)])
    model.compile("sgd", "mse")
    listed = explained(model, X, X[:, :1]).partition("force a flush:\n")[2].splitlines()
    expected = [
        (Nosy, "if", r"a branch or `bool\(\)` reads a value \(2 times\)"),
        (Nosy, "str(", "printing reads a value"),
        (Nosy, "nonzero", ".*nonzero"),
        (Host, "forward_node", "`forward_node` of Host 'host' takes raw arrays"),
        (Host, "backward_node", "`backward_node` of Host 'host' takes raw arrays"),
    ]
    for line, (cls, text, reason) in zip(listed, expected, strict=True):
        assert re.search(f"{line_of(cls, text)}: {reason}", line)


class Own(dnn.Model):
    def __init__(self):
        super().__init__()
        self.inner, self.tracker = layers.Dense(4, name="inner"), dnn.metrics.Mean()

    def train_step(self, x):
        loss = ops.mean(self.inner(x) ** 2)
        self.optimizer.apply(dnn.grad(loss, self.inner.weights), self.inner.weights)
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result()}


def test_a_train_step_of_ones_own_is_explained_and_undone():
    model = Own()
    model.compile("adam")
    model.inner(X)
    before = model.get_weights()
    text = explained(model, X, training=True)
    assert "inner (backward)" in text
    if not model.device.is_gpu:
        assert f"{line_of(Own, 'apply')}: the optimizer updates the weights" in text
    np.testing.assert_equal(model.get_weights(), before)
    assert float(model.tracker.result()) == 0


@pytest.mark.parametrize("look", [explained, dnn.Model.profile])
def test_a_look_before_the_first_step_builds_no_optimizer_and_changes_no_run(look):
    def run(before):
        dnn.utils.set_random_seed(1)
        model = stateful()
        before(model, X, Y)
        seen = model.optimizer.built, len(model.optimizer.variables), model.metrics_names
        return seen, model.fit(X, Y, epochs=2, verbose=0).history, state(model)

    assert run(look) == run(lambda *_: None)


def test_profile_names_lines_and_counts_a_users_python(both_paths):
    class Sleepy(dnn.Layer):
        def call(self, x):
            time.sleep(0.02)
            return ops.exp(x)

    model = dnn.Sequential([layers.Dense(4), Sleepy(), layers.Dense(3, "softmax")])
    model.compile("sgd", SPARSE)
    result = model.profile(X, Y, repeats=1)
    first, sleepy = result.rows[:2]
    assert first.line.endswith(line_of(test_profile_names_lines_and_counts_a_users_python, "Seq"))
    assert sleepy.line.endswith(line_of(Sleepy, "exp"))
    assert sleepy.forward >= 0.02
    assert min(first.forward, first.backward, sleepy.backward, result.update) > 0
