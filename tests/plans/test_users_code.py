"""Whatever a user's program does between steps or in them, plans give what single ops give."""

import contextlib
import random
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dnn
from dnn import layers, ops, optimizers, regularizers

GAIN = 1.0


class Scaled(layers.Layer):
    """Reads an attribute, a closure and a global, and does what `habits` asks."""

    def __init__(self, shift, habits):
        super().__init__()
        self.beta, self.shift, self.habits, self.seen = 1.0, shift, habits, []
        self.dense = layers.Dense(6)

    def squash(self, x):
        return ops.tanh(x)

    def call(self, x, training=None):
        h = self.dense(x) * self.beta + self.shift()
        if training and "draws" in self.habits:
            h = h + np.random.normal(size=h.shape).astype("float32") * 0.1
        if training and "prints" in self.habits:
            print(f"{ops.mean(h):.2f}")
        if training and "keeps" in self.habits:
            self.seen.append(h)
        if "branches" in self.habits and ops.mean(x) > 0.2:
            h = -h
        return self.squash(h) * GAIN


class OwnStep(dnn.Sequential):
    def train_step(self, data):
        loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
        self.optimizer.apply(dnn.grad(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


class Program:
    """A random model and a random way of training it, with changes between the steps."""

    def __init__(self, seed, patch):
        self.r, self.patch, self.shift = random.Random(seed), patch, [0.0]
        r = self.r
        dnn.utils.set_random_seed(seed)
        self.users = r.random() < 0.6
        habits = r.sample(["draws", "prints", "keeps", "branches"], r.randrange(4))
        self.own = Scaled(lambda: self.shift[0], habits)
        self.first, self.dropout = layers.Dense(6, "tanh"), layers.Dropout(0.2)
        self.norm, self.last = layers.BatchNormalization(), layers.Dense(3, "softmax")
        middle = [self.dropout, self.norm, *[self.own] * self.users]
        r.shuffle(middle)
        self.style = r.choice(["fit", "fit", "own step", "own loop"])
        kind = OwnStep if self.style == "own step" else dnn.Sequential
        self.model = kind([dnn.Input((4,)), self.first, *middle, self.last])
        self.loss = dnn.losses.SparseCategoricalCrossentropy()
        self.optimizer = r.choice(
            [
                lambda: optimizers.SGD(0.05, 0.9),
                lambda: optimizers.AdamW(0.01, epsilon=1e-3, global_clipnorm=0.5),
                lambda: optimizers.RMSprop(0.01, epsilon=1e-3),
                lambda: optimizers.SGD(0.05, gradient_accumulation_steps=2),
            ]
        )()
        self.model.compile(self.optimizer, self.loss, metrics=["accuracy"])
        self.rows, self.penalty = 8, regularizers.L2(0.1)

    def change(self):
        r, value, dense_call = self.r, self.r.uniform(0.1, 0.6), layers.Dense.call
        kernel = self.last.kernel
        r.choice(
            [
                lambda: setattr(self.own, "beta", value),
                lambda: self.shift.__setitem__(0, value),
                lambda: self.patch.setattr(sys.modules[__name__], "GAIN", value),
                lambda: setattr(self.first, "trainable", not self.first.trainable),
                lambda: setattr(self.norm, "trainable", not self.norm.trainable),
                lambda: setattr(
                    kernel, "regularizer", None if kernel.regularizer else self.penalty
                ),
                lambda: setattr(self.penalty, "l2", value),
                lambda: setattr(kernel, "constraint", dnn.constraints.MaxNorm(value * 2)),
                lambda: setattr(kernel, "learning_rate_multiplier", value),
                lambda: kernel.assign(kernel * value),
                lambda: setattr(self.optimizer, "learning_rate", value / 20),
                lambda: setattr(self.optimizer, "weight_decay", value),
                lambda: setattr(self.dropout, "rate", value),
                lambda: setattr(self.norm, "momentum", value),
                lambda: setattr(self.first, "activation", ops.softsign),
                lambda: setattr(self.loss, "label_smoothing", value),
                lambda: self.patch.setattr(Scaled, "squash", lambda _, x: ops.sin(x * value)),
                lambda: self.patch.setattr(
                    layers.Dense, "call", lambda layer, x, **_: dense_call(layer, x * self.shift[0])
                ),
                lambda: setattr(self, "rows", r.randrange(4, 9)),
            ]
        )()

    def step(self):
        x = np.random.normal(size=(self.rows, 4)).astype("float32")
        y = np.random.randint(3, size=self.rows)
        if self.style != "own loop":
            return self.model.train_on_batch(x, y)
        weights = self.model.trainable_weights
        loss = self.loss(y, self.model(x, training=True)) + sum(self.model.losses)
        self.optimizer.apply(dnn.grad(loss, weights), weights)
        return float(loss)


def history(seed, mode):
    with pytest.MonkeyPatch.context() as patch, mode:
        program, found = Program(seed, patch), []
        for number in range(20):
            if number % 3 == 2:
                program.change()
                program.change()
            found += [program.step(), program.model.predict(np.ones((2, 4)), verbose=0)]
        return found + program.model.get_weights() + [h.numpy() for h in program.own.seen]


@pytest.mark.parametrize("seed", range(40))
def test_training_with_changes_between_steps(seed, capsys):
    expected, printed = history(seed, dnn.debug_nans()), capsys.readouterr().out
    for actual, wanted in zip(history(seed, contextlib.nullcontext()), expected, strict=True):
        assert_allclose(actual, wanted, rtol=5e-3, atol=5e-4)
    lines = [np.array(text.split(), float) for text in (capsys.readouterr().out, printed)]
    assert_allclose(*lines, atol=0.011)


class Router(dnn.Model):
    """Takes one of three layers of one shape, so that all its steps have the same record."""

    def __init__(self, outsider):
        super().__init__()
        self.experts, self.head = [layers.Dense(4), layers.Dense(4)], layers.Dense(1)
        self.choices = (lambda x: outsider(x), *self.experts)
        self.turns = iter([0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 1, 2] * 2)

    def build(self, input_shape):
        for layer in (*self.experts, self.head):
            layer.build(input_shape)

    def call(self, x):
        return self.head(self.choices[next(self.turns)](x))


@pytest.mark.filterwarnings("ignore:The loss does not depend")
def test_a_step_trains_the_weights_that_it_has_read_and_not_others_of_their_shape():
    def trained(mode):
        dnn.utils.set_random_seed(0)
        # Variables that the user sets are not meant to learn.
        kernel, bias = (dnn.Variable(x).assign(x) for x in (np.eye(4), np.zeros(4)))
        model = Router(lambda x: x @ kernel + bias)
        model.compile(optimizers.SGD(0.05), "mse")
        with mode:
            model.fit(np.ones((20, 4)), np.ones((20, 1)), batch_size=1, verbose=0)
        return [*model.get_weights(), kernel.numpy(), bias.numpy()]

    for actual, wanted in zip(
        trained(contextlib.nullcontext()), trained(dnn.debug_nans()), strict=True
    ):
        assert_allclose(actual, wanted, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("functional", [False, True])
def test_a_model_with_its_own_step_follows_changes_to_its_layers(functional):
    class OwnGraph(dnn.Model):
        train_step = OwnStep.train_step

    source, scale = dnn.Input((2,)), layers.Rescaling(2.0)
    model = OwnGraph(source, scale(source)) if functional else OwnStep([source, scale])
    for factor in (2.0, 2.0, 2.0, 3.0, 3.0, 3.0):
        scale.scale = factor
        assert_allclose(model(np.ones((1, 2), "float32")), [[factor, factor]])


@pytest.mark.parametrize("step", ["train_step", "test_step"])
@pytest.mark.cpu_only  # A GPU raises only once its flag is read.
def test_a_step_can_catch_an_error_of_the_built_in_one_and_go_on(step):
    def forgiving(self, data):
        try:
            return getattr(dnn.Sequential, step)(self, data)
        except IndexError:
            return self.get_metrics_result()

    def outcome(kind, x, labels):
        model = kind([dnn.Input((1,)), layers.Dense(2, "softmax", kernel_initializer="zeros")])
        model.compile("adam", "sparse_categorical_crossentropy")
        if step == "test_step":
            return [model.evaluate(x, labels, batch_size=1, verbose=0)]
        history = model.fit(x, labels, batch_size=1, shuffle=False, verbose=0)
        return [history.history["loss"], *model.get_weights()]

    x, labels = np.arange(8, dtype="float32")[:, None], np.array([0, 1, 0, 0, 1, 7, 1, 0])
    found = outcome(type("Forgiving", (dnn.Sequential,), {step: forgiving}), x, labels)
    expected = outcome(dnn.Sequential, x[labels < 2], labels[labels < 2])
    for value, wanted in zip(found, expected, strict=True):
        assert_allclose(value, wanted, rtol=1e-5)
