"""What users change after a constructor has run comes back, or saving raises."""

import collections  # noqa: F401  (The changes use it.)
import pickle

import numpy as np
import pytest

import dnn
from dnn import layers, ops
from dnn.models import load_model
from dnn.saving import CheckpointError
from tests.saving.helpers import (
    X,
    assert_go_on_alike,
    compiled,
    fit,
    manifest,
    reloaded,
    rewrite,
    sequential,
    stack,
)


class Net(dnn.Model):
    beta = 1.0

    def __init__(self):
        super().__init__()
        self.body, self.head = [layers.Dense(4), layers.Dropout(0.1)], layers.Dense(3)
        self.order, self.phases = np.random.permutation(4), np.exp([1j])
        self.features = dnn.random.normal((4, 4))
        self.last = self.scale = None

    def call(self, x):
        self.last = x = ops.take(x @ self.features, self.order, axis=1)
        for layer in self.body:
            x = layer(x)
        return self.head(x) * self.beta * (1 if self.scale is None else self.scale)


def bounded(weight):
    return ops.clip(weight, -0.1, 0.1)


CHANGES = [
    "pass",  # The constructor's arrays are random.
    "model.beta = np.float32(0.5)",
    "model.body[1].rate = 0",
    "model.head.activation = dnn.activations.tanh",
    "model.head.activity_regularizer = dnn.regularizers.L2(0.1)",
    "model.head.kernel.regularizer = dnn.regularizers.L1(0.1)",
    "model.head.kernel.constraint = dnn.constraints.NonNeg()",
    "model.head = layers.Dense(3, 'tanh')",
    "model.body = [layers.Dense(4), model.body[0]]",
    "model.scale = dnn.Variable(2.0)",
    "model.top = model.head",
    "model.top = model.body[0]",
    "model.body[1] = layers.Dropout(0.5)",
    "model.body.reverse()",
    "model.body.pop()",
    "model.body.append(model.body[0])",
    "model.body[0].kernel.constraint = bounded",
    "model.last = collections.Counter()",
    "model.optimizer.clipnorm = 0.01",
    "model.optimizer.weight_decay = None",
    "model.optimizer.beta_1 = 0",
]


@pytest.mark.parametrize("change", CHANGES)
def test_it_comes_back_and_is_saved_again(change):
    model = compiled(Net(), dnn.optimizers.Adam(0.01, weight_decay=0.5))
    model(X)
    exec(change, globals() | {"model": model})
    fit(model, 1)
    assert_go_on_alike(reloaded(reloaded(model, globals()), globals()), model)


def test_a_setting_that_was_assigned_before_the_build():
    dense = layers.Dense(3)
    dense.kernel_regularizer = dnn.regularizers.L2(0.5)
    model = compiled(stack(dense))
    assert_go_on_alike(reloaded(model), model)


@pytest.mark.parametrize("make", [Net, sequential])
def test_notes_on_a_model_are_saved_if_they_are_data_and_never_stop_a_save(make):
    model = make()
    model(X)
    model.classes, model.tokenizer, model.clean, model.post = ["a"], object(), bounded, lambda: 0
    loaded = reloaded(model, {"Net": Net})
    assert (loaded.classes, vars(loaded).keys() & {"tokenizer", "clean", "post"}) == (["a"], set())


class Optional(dnn.Layer):
    def call(self, x):
        return getattr(self, "post", ops.negative)(x)


def test_a_new_attribute_that_the_outputs_depend_on_is_saved_or_refused():
    model = stack(layer := Optional())
    layer.post = bounded
    np.testing.assert_array_equal(reloaded(model, globals())(X), np.clip(X, -0.1, 0.1))
    layer.post = lambda x: 2 * x
    with pytest.raises(dnn.DNNError, match="No file can hold `post`"):
        reloaded(model, globals())


def test_a_backup_has_what_a_callback_assigned(tmp_path):
    model, twin = compiled(Net()), compiled(Net())
    anneal = dnn.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(model, "beta", 0.5))
    fit(model, 1, callbacks=[anneal])
    model._save(tmp_path / "m.h5")
    twin._restore(tmp_path / "m.h5")
    assert_go_on_alike(twin, model)


LOSSES = {
    "model.head.activation = lambda t: t": "No file can hold `activation` of Dense",
    "model.body[1] = lambda t: t": "No file can hold `body` of Net",
    "model.scale = object()": "No file can hold `scale`",
    "model.train_step = bounded": "No file can hold `train_step`",
    "model(X); model.add_weight((2,))": "has 1 weights|has 0 weights",
    "for _ in range(50): model.head = dnn.Sequential([model.head])": "nested more than",
    "for _ in range(200): model.head = dnn.Sequential([model.head])": "nested more than",
}


@pytest.mark.parametrize(("change", "message"), LOSSES.items())
def test_saving_refuses_what_would_not_come_back(change, message, tmp_path):
    model = Net()
    exec(change, globals() | {"model": model})
    for save in (lambda: model.save(tmp_path / "m.h5"), lambda: pickle.dumps(model)):
        with pytest.raises(dnn.DNNError, match=message):
            save()
    assert list(tmp_path.iterdir()) == []


def test_a_change_in_the_middle_of_a_run_costs_neither_the_run_nor_its_weights(tmp_path):
    model, twin = compiled(Net()), Net()
    change = dnn.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: setattr(model.head, "activation", lambda t: t)
    )
    savers = [
        dnn.callbacks.BackupAndRestore(tmp_path),
        dnn.callbacks.ModelCheckpoint(path := tmp_path / "m.h5"),
    ]
    with pytest.warns(dnn.DNNWarning, match="Only `load_weights` can open"):
        fit(model, callbacks=[change, *savers])
    with pytest.raises(CheckpointError, match="No file can hold `activation`"):
        load_model(path, globals())
    twin(X)
    twin.load_weights(path)
    np.testing.assert_array_equal(twin(X), model(X))


def test_loading_says_what_it_could_not_put_back():
    model = sequential()
    model.layers[2].noise = dnn.random.SeedGenerator()
    with pytest.warns(dnn.DNNWarning, match=r"Dropout .* saved with the parts \['.noise'\]"):
        reloaded(model)


@pytest.mark.parametrize("name", ["call", "trainable", "_dtype", "__class__"])
def test_a_file_assigns_no_method_property_or_private_attribute(name, tmp_path):
    sequential().save(path := tmp_path / "m.h5")
    tree = manifest(path)
    tree["layers"][1]["attributes"] = {name: 0}
    rewrite(path, tree)
    with pytest.raises(CheckpointError, match="cannot be assigned from a file"):
        load_model(path)


def test_metadata_that_could_not_be_loaded_is_not_saved():
    model = sequential()
    model.metadata["table"] = np.zeros(2, "int32, float32")
    with pytest.raises(TypeError, match="real numbers or strings"):
        reloaded(model)


class Weighted(dnn.Loss):
    def __init__(self, gain):
        super().__init__()
        self.gain, self.weights = gain / 2, np.random.rand(3)

    def call(self, y_true, y_pred):
        return ops.mean(ops.square(y_true - y_pred) * self.weights, -1) * self.gain


class Descent(dnn.optimizers.Adam):
    pass


class Tracked(Net):
    def __init__(self):
        super().__init__()
        self.updater, self.columns = Descent(0.1), slice(None)

    def train_step(self, data):
        loss = self.loss(data[1], self(data[0])[:, self.columns])
        self.updater.apply(dnn.grad(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


def test_a_users_loss_and_optimizer_come_back_as_they_are_now():
    model = compiled(Tracked(), loss=Weighted(1.0))
    fit(model, 1)
    model.loss.gain, model.columns = 3.0, slice(None, None, -1)
    assert_go_on_alike(reloaded(model, globals()), model)
