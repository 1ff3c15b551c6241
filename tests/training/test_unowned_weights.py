"""A weight that a model computes with is trained and saved, or else that raises."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers, ops

X = np.random.default_rng(0).standard_normal((8, 3)).astype("float32")
SHARED = {}


def dense(**options):
    layer = layers.Dense(3, **options)
    layer.build((None, 3))
    return layer


class Runs(layers.Layer):
    """Runs `function(self, x)`."""

    def __init__(self, function, **kwargs):
        super().__init__(**kwargs)
        self.run = function

    def call(self, x, training=None):
        self.in_training = training
        return self.run(self, x)


class Box:
    def __init__(self, content):
        self.content = content

    def apply(self, x):
        return self.content(x)


class OwnStep(dnn.Sequential):
    def train_step(self, data):
        x, y = data
        loss = ops.mean(ops.square(self(x, training=True) - y))
        self.learn(loss)
        return {"loss": loss}

    def learn(self, loss):
        self.optimizer.apply(dnn.grad(loss, self.trainable_weights), self.trainable_weights)


def compiled(*middle, kind=dnn.Sequential, loss="mse"):
    model = kind([dnn.Input((3,)), layers.Dense(3), *middle])
    model.compile(dnn.optimizers.SGD(0.1), loss)
    return model


def fit(model, **options):
    return model.fit(X, -X, batch_size=4, verbose=0, **options)


def from_global(inner):
    SHARED["inner"] = inner
    return layers.Lambda(lambda x: SHARED["inner"](x))


def in_object(inner):
    layer = Runs(lambda self, x: self.box.apply(x))
    layer.box = Box(inner)
    return layer


HIDING = [
    lambda inner: layers.Lambda(lambda x: inner(x)),
    lambda inner: layers.Lambda(lambda x, w=inner.weights: x @ w[0] + w[1]),
    lambda inner: layers.Lambda(inner.call),
    lambda inner: layers.Activation(lambda x: x @ inner.kernel + inner.bias),
    lambda inner: dnn.Sequential([Runs(lambda self, x: inner(x))]),
    from_global,
    lambda inner: layers.Lambda(lambda x: x * inner.bias.detach() + inner(x)),
    in_object,
    lambda inner: layers.Lambda(lambda x, shares={inner: 1}: sum(f(x) for f in shares)),
]


@pytest.mark.parametrize("hide", HIDING)
def test_training_refuses_unowned_weights_and_changes_nothing(hide):
    model = compiled(hide(inner := dense(name="inner")))
    before = model.get_weights()
    for _ in range(2):
        with pytest.raises(dnn.DNNError, match=r"does not own.*'inner/"):
            fit(model)
    np.testing.assert_equal(model.get_weights(), before)
    model.inner, before = inner, inner.get_weights()
    fit(model)
    assert not all(map(np.array_equal, inner.get_weights(), before))


@pytest.mark.parametrize("hide", [*HIDING[:3], *HIDING[4:]])
def test_a_step_of_your_own_refuses_them_too(hide):
    model = compiled(hide(dense(name="inner")), kind=OwnStep)
    model(X, training=True)
    before = model.get_weights()
    with pytest.raises(dnn.DNNError, match=r"does not own.*'inner/"):
        model.train_on_batch(X, X)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize("hide", HIDING)
def test_frozen_ones_train_but_are_not_lost_by_saving(hide, tmp_path):
    model = compiled(hide(inner := dense(name="inner", trainable=False)))
    fit(model)
    for save in (model.save, model.save_weights, lambda _: pickle.dumps(model)):
        with pytest.raises(dnn.DNNError, match=r"would lack them: 'inner/"):
            save(tmp_path / "model.h5")
    assert not list(tmp_path.iterdir())
    model.inner = inner
    model.save_weights(tmp_path / "model.h5")


def test_saving_asks_the_parts_of_a_model_that_has_no_call(tmp_path):
    model, inner = dnn.Model(), dense()
    model.generator = compiled(layers.Lambda(lambda x: inner(x)))
    with pytest.raises(dnn.DNNError, match="would lack them"):
        model.save_weights(tmp_path / "model.h5")


def test_a_weight_in_a_later_branch_is_noticed():
    inner, late = dense(), []
    model = compiled(layers.Lambda(lambda x: inner(x) if late else x))
    hook = dnn.callbacks.LambdaCallback(on_epoch_end=lambda *_: late.append(1))
    with pytest.raises(dnn.DNNError, match="does not own"):
        fit(model, epochs=2, callbacks=[hook])
    assert len(model.history.epoch) == 1


@pytest.mark.cpu_only
def test_so_is_one_that_takes_the_place_of_an_owned_one():
    layer, choices = Runs(lambda self, x: choices[0](x)), [dense(), dense()]
    layer.owned = choices[0]
    fit(model := compiled(layer))
    choices.reverse()
    with pytest.raises(dnn.DNNError, match="does not own"):
        fit(model)


def apply_inner(x, inner):
    return inner(x)


def test_a_lambda_owns_its_arguments(tmp_path):
    inner = dense()
    before, model = (
        inner.kernel.numpy(),
        compiled(layers.Lambda(apply_inner, arguments={"inner": inner})),
    )
    fit(model)
    assert not np.array_equal(inner.kernel.numpy(), before)
    model.save(tmp_path / "model.h5")
    loaded = dnn.models.load_model(tmp_path / "model.h5", {"apply_inner": apply_inner})
    assert_array_equal(loaded(X).numpy(), model(X).numpy())


@pytest.mark.parametrize("kind", [dnn.Sequential, OwnStep])
def test_tied_weights_are_the_models_own(kind, tmp_path):
    first = dense()
    model = compiled(first, layers.Lambda(lambda x: x @ first.kernel.T), kind=kind)
    fit(model)
    model.save_weights(tmp_path / "model.h5")


def test_a_loss_or_a_step_may_use_another_network(tmp_path):
    other = dense()

    class Distiller(OwnStep):
        def learn(self, loss):
            super().learn(loss + ops.mean(ops.square(other(X) - self(other(X)))))

    before = other.get_weights()
    perceptual = compiled(loss=lambda y, p: ops.square(other(y) - other(p)))
    for model in (perceptual, compiled(Runs(lambda self, x: x), kind=Distiller)):
        fit(model)
        model.save_weights(tmp_path / "model.h5")
    np.testing.assert_equal(other.get_weights(), before)


def test_your_own_step_or_loop_may_train_them():
    inner, second = dense(), dnn.optimizers.SGD(0.1)

    class Both(OwnStep):
        def learn(self, loss):
            gradients = dnn.grad(loss, inner.weights)
            super().learn(loss)
            second.apply(gradients, inner.weights)

    fit(model := compiled(layers.Lambda(lambda x: inner(x)), kind=Both))
    second.apply(dnn.grad(ops.sum(model(X)), inner.weights), inner.weights)
    assert int(second.iterations) == 3


@pytest.mark.parametrize("place", ["loss", "added loss"])
def test_a_variable_must_learn_or_be_annealed(place, tmp_path):
    beta = dnn.Variable(0.5, name="beta")

    def penalise(self, x):
        self.add_loss(beta * ops.mean(x * x))
        return x

    class Anneal(dnn.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.halve()

        def halve(self):
            beta.assign(beta / 2)

    def make():
        if place == "loss":
            return compiled(loss=lambda y, p: beta * ops.square(y - p))
        return compiled(Runs(penalise))

    with pytest.raises(dnn.DNNError, match="'beta'"):
        fit(make(), callbacks=[dnn.callbacks.LambdaCallback(on_epoch_end=lambda *_: None)])
    fit(make(), epochs=2, callbacks=[Anneal()])
    fit(model := make())
    assert beta.numpy() == 0.125
    model.save_weights(tmp_path / "model.h5")


def test_a_variable_may_be_annealed_after_a_warm_up():
    beta = dnn.Variable(0.5)
    late = dnn.callbacks.LambdaCallback(on_epoch_begin=lambda i, _: i < 2 or beta.assign(1.0))
    fit(compiled(loss=lambda y, p: beta * ops.square(y - p)), epochs=3, callbacks=[late])
    assert beta.numpy() == 1


def replacing(self, x):
    self.inner = layers.Dense(3)
    return self.inner(x)


def appending(self, x):
    self.all = [*getattr(self, "all", ()), layers.Dense(3)]
    return self.all[-1](x)


def new_variable(self, x):
    self.gain = dnn.Variable(1.0)
    return x * self.gain


def cached_elsewhere(self, x):
    if self not in SHARED:
        SHARED[self] = layers.Dense(3)
    return SHARED[self](x)


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (lambda self, x: layers.Dense(3)(x), 1),
        (lambda self, x: layers.Dense(3, trainable=False)(x), 1),
        (lambda self, x: layers.BatchNormalization()(x), 1),
        (lambda self, x: layers.MultiHeadAttention(1, 2)(x[:, None], x[:, None]), 1),
        (lambda self, x: layers.Lambda(lambda t: layers.Dense(3)(t))(x), 1),
        (cached_elsewhere, 1),
        (replacing, 2),
        (new_variable, 2),
        (lambda self, x: x * self.add_weight(()), 2),
        (appending, 3),
    ],
)
def test_weights_that_a_call_makes_must_last(function, calls):
    layer = Runs(function)
    for _ in range(calls - 1):
        layer(X)
    with pytest.raises(dnn.DNNError, match=r"makes the weight.*`build`"):
        layer(X)


def lazily(self, x):
    if not hasattr(self, "inner"):
        self.inner, self.gain = layers.Dense(3), self.add_weight((), "ones")
    return self.inner(x) * self.gain


def test_a_first_call_may_make_what_it_keeps(tmp_path):
    model = compiled(Runs(lazily), Runs(lazily, trainable=False))
    assert [len(layer.trainable_weights) for layer in model.layers] == [2, 3, 0]
    assert len(model.trainable_weights) == 5
    before = model.layers[1].get_weights()
    fit(model)
    assert not any(map(np.array_equal, model.layers[1].get_weights(), before))


def test_each_task_may_get_its_head_when_it_first_comes():
    class Heads(layers.Layer):
        def __init__(self):
            super().__init__()
            self.heads = {}

        def call(self, x, task=0):
            if task not in self.heads:
                self.heads[task] = layers.Dense(1)
            return self.heads[task](x)

    layer = Heads()
    for task in (*range(5), 0):
        layer(X, task=task)
    assert len(layer.weights) == 10


def test_a_call_may_make_layers_that_have_nothing_to_lose():
    def passing(self, x):
        total = layers.Dense(3, kernel_initializer="ones", trainable=False)(layers.Flatten()(x))
        return dnn.Sequential([self.inner])(total)

    layer = Runs(passing)
    layer.inner = layers.Dense(3, kernel_initializer="identity")
    for _ in range(4):
        assert_allclose(layer(X).numpy()[:, 0], X.sum(axis=1), atol=1e-6)
    fit(compiled(layer))
