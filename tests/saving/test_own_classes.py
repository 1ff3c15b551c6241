"""Users' classes and functions, of which a file holds only the names."""

import collections
import copy
import dataclasses
import enum
import functools
import sys

import h5py
import numpy as np
import pytest

import dnn
from dnn import layers, ops
from dnn.models import load_model
from dnn.saving import CheckpointError
from tests.saving.helpers import (
    KINDS,
    Noisy,
    Subclassed,
    X,
    assert_go_on_alike,
    assert_same,
    compiled,
    fit,
    reloaded,
    sequential,
    stack,
    trained,
)


def my_loss(y_true, y_pred):
    return ops.mean(ops.abs(y_true - y_pred), -1)


def test_every_missing_name_is_in_one_error_and_no_loss_is_needed_to_predict(tmp_path):
    model = compiled(stack(Noisy(0.1), layers.Dense(3)), loss=my_loss)
    model.save(tmp_path / "m.h5")
    with pytest.raises(CheckpointError, match=r"m\.h5.*\{'Noisy': \.\.\., 'my_loss': \.\.\.\}"):
        load_model(tmp_path / "m.h5")
    with dnn.saving.custom_object_scope({"Noisy": Noisy}):
        assert not load_model(tmp_path / "m.h5", compile=False).compiled
        assert_go_on_alike(load_model(tmp_path / "m.h5", {"my_loss": my_loss}), model)


def test_the_optimizer_can_be_left_out(tmp_path):
    model = trained()
    model.save(tmp_path / "m.h5", include_optimizer=False)
    assert not load_model(tmp_path / "m.h5").compiled
    with h5py.File(tmp_path / "m.h5") as root:
        assert len(root["arrays"]) == len(model.weights)


def test_registered_objects_are_found_and_never_mistaken_for_built_in_ones(monkeypatch):
    monkeypatch.setattr(dnn.core.catalogue, "_registered", {})

    @dnn.saving.register_keras_serializable("mine")
    class Dense(Noisy):
        pass

    def relu(x):
        return -x

    model = compiled(stack(Dense(0.1), layers.Dense(3, relu), layers.Dense(3, "relu")))
    assert dnn.utils.get_registered_name(Dense) == "mine>Dense"
    assert dnn.utils.get_registered_object("mine>Dense") is Dense
    assert_go_on_alike(reloaded(model, {"relu": relu}), model)


def test_a_class_may_be_registered_after_its_file_was_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(dnn.core.catalogue, "_registered", {})
    stack(Noisy(0.1)).save(tmp_path / "m.h5")
    dnn.saving.register_keras_serializable()(Noisy)
    assert type(load_model(tmp_path / "m.h5").layers[0]) is Noisy


def test_two_functions_of_one_name_are_told_apart():
    def scaling(factor):
        def scale(x):
            return x * factor

        return scale

    model = stack(layers.Activation(scaling(2)), layers.Activation(scaling(3)))
    with pytest.warns(dnn.DNNWarning, match="'scale_1'"):
        twin = reloaded(model, {"scale": scaling(2), "scale_1": scaling(3)})
    assert_same(twin.predict_on_batch(X), X * 2 * 3)


def test_a_lambda_is_not_stored_and_saving_says_what_loading_needs(tmp_path):
    double, third = lambda t: t * 2, functools.partial(ops.multiply, 3)
    model = stack(layers.Lambda(double, name="double"), layers.Activation(third))
    needs = r"\{'double': \.\.\., 'activation.activation': \.\.\.\}"
    for action in (model._check_saving, model.save):
        with pytest.warns(dnn.DNNWarning, match=needs):
            action(tmp_path / "m.h5")
    with pytest.raises(CheckpointError, match=needs):
        load_model(tmp_path / "m.h5")
    twin = load_model(tmp_path / "m.h5", {"double": double, "activation.activation": third})
    assert_same(twin.predict_on_batch(X), X * 2 * 3)


def test_the_check_before_training_finds_what_could_not_be_saved_or_loaded(tmp_path):
    model = trained(Subclassed)
    model.add_weight((2,))
    with pytest.raises(dnn.DNNError, match=r"(?s)could not be loaded.*has 0 weights, but 1"):
        model._check_saving(tmp_path / "m.h5")
    model.metadata["file"] = sys.stdout
    with pytest.raises(TypeError, match="`metadata` of Subclassed"):
        model._check_saving(tmp_path / "m.h5", quiet=True)
    assert list(tmp_path.iterdir()) == []


class Size(enum.Enum):
    SMALL = 3


@dataclasses.dataclass
class Settings:
    size: Size
    scales: np.ndarray


class Configured(dnn.Model):
    def __init__(self, settings, *parts):
        super().__init__()
        self.scales, self.parts, self.head = settings.scales, parts, None
        self.units = settings.size.value

    def call(self, x):
        self.head = self.head or layers.Dense(self.units)
        return self.head(self.parts[0](x)) * self.scales


class Explicit(dnn.Layer):
    def __init__(self, inner, activation, **kwargs):
        super().__init__(**kwargs)
        self.inner, self.activation = inner, dnn.activations.get(activation)

    def call(self, x):
        return self.activation(self.inner(x))

    def get_config(self):
        return {"part": dnn.saving.serialize_keras_object(self.inner), "f": self.activation}

    @classmethod
    def from_config(cls, config):
        return cls(dnn.saving.deserialize_keras_object(config["part"]), config["f"])


class OwnStep(dnn.Model):
    def __init__(self, *args, factor=1, **kwargs):
        super().__init__(*args, **kwargs)
        self.factor = factor

    def compute_loss(self, *args, **kwargs):
        return super().compute_loss(*args, **kwargs) * self.factor


class Block(dnn.Sequential):
    def __init__(self, units):
        super().__init__([layers.Dense(units), layers.Dense(3)])


class Tied(dnn.Layer):
    def __init__(self, kernel):
        super().__init__()
        self.kernel = kernel

    def call(self, x):
        return x @ self.kernel.T


Pair = collections.namedtuple("Pair", "left right")


class Paired(dnn.Layer):
    def build(self, shapes):
        self.gain = self.add_weight(shapes.left[-1:])

    def call(self, pair):
        return pair.left * self.gain + pair.right


class Pairing(Subclassed):
    def __init__(self):
        super().__init__()
        self.join = Paired()

    def call(self, x):
        return super().call(self.join(Pair(x, x * x)))


def explicit():
    dense = layers.Dense(4)
    return stack(dense, Explicit(dense, "tanh"), layers.Dense(3))


def tied():
    model = stack(layers.Dense(2))
    return model << Tied(model.layers[0].kernel) << layers.Dense(3)


def own_step(by_name):
    model = sequential()
    ends = {"inputs": model.input, "outputs": model.output}
    return OwnStep(**ends, factor=3) if by_name else OwnStep(*ends.values(), factor=3)


USERS = {
    "unnamed arguments, and a layer made in call": lambda: Configured(
        Settings(Size.SMALL, np.arange(3, dtype="float32")), layers.Dense(2)
    ),
    "inputs in a named tuple": Pairing,
    "own config": explicit,
    "tied weight": tied,
    "functional subclass": lambda: own_step(False),
    "functional subclass by keyword": lambda: own_step(True),
    "sequential subclass": lambda: Block(2),
}


@pytest.mark.parametrize("make", USERS.values(), ids=USERS)
def test_users_classes(make):
    model = trained(make)
    twin = reloaded(model, globals())
    assert type(twin) is type(model)
    assert_go_on_alike(twin, model)


class Perceptual(dnn.Loss):
    def __init__(self, given):
        super().__init__()
        self.given = given
        self.own = layers.Dense(2)
        self.scale = dnn.Variable(1.0, trainable=False)

    def call(self, y_true, y_pred):
        return ops.mean(ops.square(self.own(self.given(y_true - y_pred))), -1) * self.scale


def test_the_layers_and_variables_of_a_loss_keep_their_values():
    model = compiled(sequential(), loss=Perceptual(dnn.Sequential([layers.Dense(2)])))
    fit(model)
    model.loss.scale.assign(3)
    assert not reloaded(model, compile=False).compiled
    assert_go_on_alike(reloaded(model, globals()), model)


class Gan(dnn.Model):
    def __init__(self, generator, critic):
        super().__init__()
        self.generator, self.critic = generator, critic

    def compile(self, for_generator, for_critic, penalty):
        super().compile(optimizer=None)
        self.updaters, self.penalty = [for_generator, dnn.optimizers.get(for_critic)], penalty

    def train_step(self, data):
        for part, updater, sign in zip(self.layers, self.updaters, (1, -1), strict=True):
            fake = self.generator(dnn.random.normal((7, 4)), training=True)
            loss = sign * self.penalty(self.critic(fake) - self.critic(data[1]))
            updater.apply(dnn.grad(loss, part.trainable_weights), part.trainable_weights)
        return {"loss": loss}


def gan():
    model = Gan(sequential(declared=False), dnn.Sequential([layers.Dense(1, use_bias=False)]))
    model.compile(dnn.optimizers.Adam(0.1), "rmsprop", penalty=ops.mean)
    return model


def test_a_gan_is_compiled_again_by_its_own_method():
    model = gan()
    fit(model)
    assert_go_on_alike(reloaded(model, {"Gan": Gan}), model)


@pytest.mark.parametrize("make", [gan, *(lambda m=m: compiled(m()) for m in KINDS.values())])
def test_restoring_in_place_gives_the_run_back_with_its_extra_state(make, tmp_path):
    model, twin = make(), make()
    fit(model)
    extra = {"best": -np.inf, "key": 2**64 - 1, "kept": [{"weights": np.eye(2)}], "none": {}}
    model._save(tmp_path / "m.h5", extra=extra)
    assert_same(twin._read_extra(tmp_path / "m.h5"), extra)
    for _ in range(2):
        assert_same(twin._restore(tmp_path / "m.h5"), extra)
        fit(twin, 1)
    twin._restore(tmp_path / "m.h5")
    assert_go_on_alike(twin, model)


def test_a_restore_that_fails_at_its_last_part_changes_nothing(tmp_path):
    trained()._save(tmp_path / "m.h5")
    model = compiled(sequential(), "sgd")
    fit(model, 1)
    twin = copy.deepcopy(model)
    with pytest.raises(CheckpointError, match="state of Adam"):
        model._restore(tmp_path / "m.h5")
    assert_go_on_alike(model, twin)
