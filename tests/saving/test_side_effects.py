"""Saving and loading take all that a model needs, and do nothing else."""

import io
import itertools

import numpy as np
import pytest

import dnn
from dnn import layers
from dnn.layers.base.outlines import Part
from dnn.saving.checkpoint import hdf5
from dnn.saving.checkpoint.contents import Contents
from tests.saving.helpers import assert_same, compiled, reloaded, stack
from tests.saving.own_layers import X
from tests.saving.test_same_predictions import by_weights


def test_a_checkpoint_callback_leaves_the_run_as_it_is(tmp_path):
    class Noisy(dnn.Layer):
        calls = 0

        def call(self, x):
            self.calls += 1
            return x + np.random.random() + self.calls

    def losses(*callbacks):
        dnn.utils.set_random_seed(0)
        model = compiled(stack(Noisy(), layers.Dense(4)))
        return model.fit(X, X, epochs=2, verbose=0, callbacks=list(callbacks)).history

    assert losses(dnn.callbacks.ModelCheckpoint(tmp_path / "m.h5")) == losses()


class Remembering(dnn.Layer):
    def build(self, shape):
        self.total = dnn.ops.zeros(2**17)

    def call(self, x):
        self.total = self.total + dnn.ops.mean(x)
        self.last = dnn.ops.tile(x, (1, 2**17))
        return x + self.total[0]


def test_a_last_output_is_left_out_and_a_running_total_is_not():
    class Last(dnn.Layer):
        def call(self, x):
            self.last = dnn.ops.tile(x, (1, 2**15))
            return x

    (model := stack(layer := Last()))(X)
    model.save(file := io.BytesIO())
    assert len(file.getvalue()) < 2**16
    assert layer.last.shape[0] == len(X)
    (model := stack(Remembering()))(X)
    assert_same(reloaded(model, {"Remembering": Remembering})(X).numpy(), model(X).numpy())


@pytest.mark.parametrize(("read", "runs"), [(False, 2), (True, 3)])
def test_loading_weights_runs_a_constructor_only_as_often_as_it_must(read, runs):
    clock = itertools.count()

    class Stamped(dnn.Layer):
        def __init__(self):
            super().__init__()
            self.stamp = next(clock)

        def call(self, x):
            return x + self.stamp if read else x

    by_weights(stack(Stamped()), stack(layer := Stamped()))
    assert (next(clock), layer.stamp) == (runs, int(not read))


class Tables(dnn.Layer):
    __slots__ = ("slot",)

    def build(self, shape):
        draw = np.random.default_rng().random
        self.matrix, self.masked = draw((4, 4)).view(np.matrix), np.ma.masked_less(draw(4), 0.5)
        self.ragged, self.curve = np.array([draw(4), draw(2)], object), np.poly1d(draw(2))
        self.slot, self.gain = draw(), 3.0

    def call(self, x):
        shift = self.masked.filled(9) + self.ragged[0] + self.curve(1) + self.slot
        return x @ self.matrix.A * getattr(self, "gain", 1.0) + shift


def test_other_kinds_of_arrays_slots_and_deleted_attributes_come_back():
    model = stack(layer := Tables())
    del layer.gain
    assert_same(reloaded(model, {"Tables": Tables})(X).numpy(), model(X).numpy())


class Scaler:
    gain = 1.0

    def apply(self, x):
        return x * self.gain


class Helped(dnn.Layer):
    def __init__(self):
        super().__init__()
        self.helper = None

    def call(self, x):
        return self.helper.apply(x) if self.helper else x


def test_the_class_of_an_object_that_was_assigned_must_be_supplied():
    model = stack(layer := Helped())
    layer.helper = Scaler()
    layer.helper.gain = 2.0
    with pytest.raises(dnn.DNNError, match=r"custom_objects.*Scaler"):
        reloaded(model, {"Helped": Helped})
    assert_same(reloaded(model, {"Helped": Helped, "Scaler": Scaler})(X).numpy(), 2 * X)


@pytest.mark.parametrize("name", ["__dict__", "__class__", "__init__", "_made", "add_weight"])
def test_a_file_names_no_member_of_a_layer_but_the_users_methods(name):
    contents = Contents(stack(Helped()), "model")
    record = next(each for each in contents.tree["layers"] if each["class"] == "Helped")
    record["attributes"] = contents._data({"helper": Part(None, "method", name, ".helper")})
    record["origins"] = {"helper": "set"}
    hdf5.write(file := io.BytesIO(), contents.tree)
    file.seek(0)
    with pytest.raises(dnn.saving.CheckpointError, match=f"the method {name}"):
        dnn.models.load_model(file, {"Helped": Helped})


def test_an_archive_takes_layers_that_were_reordered_after_training(tmp_path):
    class Two(dnn.Layer):
        def __init__(self):
            super().__init__()
            self.parts = [layers.Dense(4), layers.Dense(4)]

        def call(self, x):
            return self.parts[1](self.parts[0](x))

    model = compiled(stack(layer := Two()))
    model.fit(X, X, verbose=0)
    layer.parts.reverse()
    model.save(tmp_path / "m.keras")
    loaded = dnn.models.load_model(tmp_path / "m.keras", {"Two": Two})
    assert_same(loaded(X).numpy(), model(X).numpy())
