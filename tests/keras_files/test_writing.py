"""`.keras` archives that dnn writes: Keras 3 predicts the same, and dnn loses nothing."""

import io
import json
import zipfile

import keras
import numpy as np
import pytest

import dnn
from dnn import layers, ops
from dnn.core import tree
from dnn.core.errors import DNNWarning
from dnn.models import load_model
from tests.keras_files import zoo
from tests.keras_files.helpers import assert_close, randomized, repack, sample
from tests.keras_files.uncompiled import predicted, undrawn  # noqa: F401
from tests.layers.cases import CASES
from tests.saving import helpers
from tests.saving.helpers import X, Y, assert_go_on_alike, assert_same, fit

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.usefixtures("undrawn"),
    pytest.mark.filterwarnings("ignore:Skipping variable loading"),
]

NOT_IN_KERAS = ("DropMask", "Lasso", "Ridge", "Split")
# Keras has these only with TensorFlow. It crops at random even when it predicts.
NOT_COMPARED = ("IntegerLookup", "StringLookup", "TextVectorization", "RandomCrop", "InputLayer")
COMPARED = [case for case in CASES if case.layer not in NOT_IN_KERAS + NOT_COMPARED]
FUNCTIONS = {
    value.__name__: value
    for case in CASES
    for value in case.options.values()
    if hasattr(value, "__name__") and not value.__module__.startswith("dnn")
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.keras"


def side_by_side(cases):
    inputs, outputs, data = [], [], []
    for case in cases:
        pairs = list(zip(case.shapes, case.data(), strict=True))
        xs = [dnn.Input(batch_shape=shape, dtype=x.dtype) for shape, x in pairs]
        outputs += tree.flatten(case.call(case.make(layers), xs))
        inputs += xs
        data += [x for _, x in pairs]
    return randomized(dnn.Model(inputs, outputs)), data


def without_checkpoint(path):
    return repack(path, path.with_name("bare.keras"), {"dnn/checkpoint.h5": None})


@pytest.mark.parametrize("part", range(6))
def test_the_catalogue_goes_to_keras_and_comes_back(part, path):
    """One model holds many layers, since JAX takes long to compile each model."""
    model, data = side_by_side(COMPARED[part::6])
    model.save(path)
    twin = keras.saving.load_model(path, FUNCTIONS)
    expected = predicted(twin, data)
    assert_close(model(data, training=False), expected)
    twin.save(path)
    assert_close(load_model(path, FUNCTIONS)(data, training=False), expected)


@pytest.mark.parametrize("case", [c for c in CASES if c.layer in NOT_COMPARED[:-1]], ids=str)
def test_the_rest_of_the_catalogue_is_whole_in_keras_members(case, path):
    model, data = side_by_side([case])
    model.save(path)
    assert_same(
        load_model(without_checkpoint(path)).predict_on_batch(data), model.predict_on_batch(data)
    )


@pytest.mark.parametrize("make", zoo.MODELS, ids=lambda make: make.__name__)
def test_keras_predicts_the_same(make, path):
    model, data = make(dnn)
    expected = randomized(model, data)(data)
    model.save(path)
    twin = keras.saving.load_model(path, zoo.classes(keras))
    assert_close(predicted(twin, data), expected)


def test_a_layer_inside_and_outside_a_nested_model_stays_one(path):
    shared = layers.Dense(4, "tanh")
    inner = dnn.Model(x := dnn.Input((4,)), shared(x))
    stack = dnn.Sequential([dnn.Input((4,)), shared])
    model = dnn.Model(x := dnn.Input((4,)), inner(shared(stack(2 * x))) + shared(x))
    model.save(path)
    twin = keras.saving.load_model(path)
    assert len(twin.weights) == 2
    assert_close(twin.predict_on_batch(X), model(X))


@pytest.mark.parametrize("name", ["Adam", "Nadam", "RMSprop"])
def test_keras_goes_on_training(name, path):
    rate = dnn.optimizers.schedules.CosineDecay(0.1, 9) if name == "RMSprop" else 0.1
    model = helpers.stack(layers.Dense(3))
    model.compile(getattr(dnn.optimizers, name)(rate), dnn.losses.Huber(0.3), metrics=["mae"])
    fit(model, 1)
    model.save(path)
    twin = keras.saving.load_model(path)
    assert_close(twin.train_on_batch(X, Y), model.train_on_batch(X, Y))
    assert_close(twin.get_weights(), model.get_weights())


@pytest.mark.filterwarnings("ignore:dnn can open")
@pytest.mark.parametrize("make", [helpers.sequential, helpers.functional])
def test_dnn_goes_on_exactly(make, path):
    model = helpers.trained(make)
    model.metadata = {"classes": ("a", "b")}
    model.save(path)
    twin = load_model(path)
    assert (twin.metadata, twin.history.history) == (model.metadata, model.history.history)
    assert_go_on_alike(twin, model)


def test_each_array_is_stored_once(path):
    model = helpers.compiled(helpers.stack(layers.Dense(300), layers.Dense(300), layers.Dense(3)))
    fit(model, 1)
    model.save(path)
    assert 3 < path.stat().st_size / (4 * model.count_params()) < 3.1


def test_model_checkpoint_writes_an_archive(path):
    model = helpers.compiled(helpers.sequential())
    fit(model, 1, callbacks=[dnn.callbacks.ModelCheckpoint(path, "loss", save_best_only=True)])
    assert_same(keras.saving.load_model(path, compile=False).get_weights(), model.get_weights())
    worse = helpers.compiled(helpers.sequential(), loss_weights=[9.0])
    fit(worse, callbacks=[dnn.callbacks.ModelCheckpoint(path, "loss", save_best_only=True)])
    path = path.with_name(f"earlier-1-{path.name}")
    worse.load_weights(path)
    assert_same(worse.get_weights(), model.get_weights())
    assert_go_on_alike(load_model(path), model)


def test_what_keras_lacks_is_named_and_dnn_still_opens_the_file(path):
    x = dnn.Input((4,))
    model = dnn.Model(x, [layers.Ridge()(x), ops.digamma(layers.Softplus()(x))])
    for action in (model._check_saving, model.save):
        with pytest.warns(
            DNNWarning, match="Keras cannot: it lacks Ridge, the operation `digamma`"
        ):
            action(path)
    assert_close(load_model(path)(X), model(X), 0)
    with pytest.raises(TypeError, match="Ridge"):
        keras.saving.load_model(path)
    with pytest.warns(DNNWarning, match="lacks keras2_hard_sigmoid"):
        load_model(sample("keras_1.h5")).save(path)


@pytest.mark.parametrize(
    ("optimizer", "loss"), [("adabound", "mse"), ("sgd", dnn.losses.SigmoidCrossEntropy())]
)
def test_keras_predicts_though_it_lacks_the_optimizer_or_the_loss(optimizer, loss, path):
    helpers.compiled(helpers.stack(layers.Dense(3)), optimizer, loss).save(path)
    assert not keras.saving.load_model(path).compiled
    assert load_model(path).compiled


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("kind", ["TimeDistributed", "SimpleRNN"])
def test_a_mask_that_keras_3_drops_is_warned_of_when_writing(kind, path):
    model = helpers.stack(layers.Embedding(3, 2, mask_zero=True))
    recurrent = layers.SimpleRNN(2, return_sequences=True)
    model << (recurrent if kind == "SimpleRNN" else layers.TimeDistributed(layers.Dense(2)))
    model.save(path)
    model << layers.GlobalAveragePooling1D()
    with pytest.warns(DNNWarning, match="Keras 3.16 drops it"):
        model.save(path)
    older = {"metadata.json": json.dumps({"keras_version": "3.15.1"})}
    x = np.array([[1, 2, 0, 0]])
    expected = predicted(keras.saving.load_model(path), x)
    assert abs(expected - model(x).numpy()).max() > 1e-3
    assert_close(load_model(without_checkpoint(path))(x), expected)
    assert_close(load_model(repack(without_checkpoint(path), io.BytesIO(), older))(x), model(x))


def test_a_mask_that_keras_3_ignores_is_warned_of(path):
    h = layers.Masking()(x := dnn.Input((2, 3)))
    model = dnn.Model(x, layers.GRU(3)(h, initial_state=layers.GRU(3)(h)))
    with pytest.warns(DNNWarning, match="gives none to a call with an `initial_state`"):
        model.save(path)


def test_an_edited_config_is_not_overruled(path):
    helpers.stack(layers.Dense(3, "relu")).save(path)
    config = zipfile.ZipFile(path).read("config.json").replace(b"relu", b"tanh")
    assert json.loads(config)["class_name"] == "Sequential"
    with pytest.warns(DNNWarning, match="config.json was changed"):
        model = load_model(repack(path, path, {"config.json": config}))
    kernel, bias = model.get_weights()
    assert_close(model(X), np.tanh(X @ kernel + bias))


def test_weights_alone_are_not_an_archive(path):
    with pytest.raises(ValueError, match=r"weights alone\. End the name with"):
        helpers.sequential().save_weights(path)
