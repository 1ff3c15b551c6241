"""Files from Keras 1, 2 and 3 predict what their writers did, and go on training as they would."""

import io
import json
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

import dnn
from dnn import layers
from dnn.core import tree
from dnn.core.errors import DNNWarning
from dnn.models import load_model, model_from_json
from dnn.saving import CheckpointError
from tests.keras_files import zoo
from tests.keras_files.helpers import assert_close, edited, numbered, randomized, repack, sample
from tests.keras_files.uncompiled import predicted, undrawn  # noqa: F401
from tests.saving.helpers import assert_same, reloaded

pytestmark = pytest.mark.cpu_only

PUBLISHED = sorted((Path(__file__).parents[3] / "shared" / "keras_files").glob("*.npz"))
BOTH = [f"{name}{end}" for name in ("images", "sequences", "users") for end in (".h5", ".keras")]
OTHERS = ["functions.h5", "nodes.h5", "keras_1.h5", "cudnn.h5"]
VOCABULARIES = ["vocabularies_2.keras", "vocabularies_3.keras"]
OPTIMIZERS = ["adam", "rmsprop", "nadam", "sgd"]
OPTIMIZERS += ["old_adam", "old_rmsprop", "old_sgd", "old_adadelta"]


class Gain(dnn.Layer):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units, self.dense = units, layers.Dense(units)

    def build(self, shape):
        self.gain = self.add_weight((self.units,), name="gain")

    def call(self, x):
        return self.dense(x) * self.gain


CUSTOM = {"Gain": Gain, "double": lambda x, by: x * by}


def assert_trains_and_saves(model, x):
    before = model.get_weights()
    if not model.compiled:
        model.compile("sgd", "mse")
    targets = tree.map_structure(np.ones_like, model.predict_on_batch(x))
    assert np.isfinite(model.train_on_batch(x, targets)).all()
    changed = [(a != b).any() for a, b in zip(before, model.get_weights(), strict=True)]
    assert any(changed)
    assert_same(reloaded(model, CUSTOM).predict_on_batch(x), model.predict_on_batch(x))


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)
def test_published_files(path):
    model, arrays = load_model(path.with_suffix("")), np.load(path)
    assert_close(model.predict_on_batch(x := numbered(arrays, "x")), arrays["y"])
    assert_trains_and_saves(model, x)


@pytest.mark.filterwarnings("ignore:A checkpoint holds no code")
@pytest.mark.parametrize("name", BOTH + OTHERS + VOCABULARIES)
def test_samples(name):
    model, arrays = load_model(sample(name), CUSTOM), np.load(sample(f"{name}.npz"))
    assert_close(model.predict_on_batch(x := numbered(arrays, "x")), numbered(arrays, "y"))
    if model.weights and not name.endswith(".keras"):
        assert_trains_and_saves(model, x)


@pytest.mark.parametrize("name", ["tangle.h5", "tangle.keras", *(f"{n}.h5" for n in OPTIMIZERS)])
def test_the_next_step_is_the_one_that_keras_2_took(name):
    model, arrays = load_model(sample(name)), np.load(sample(f"{name}.npz"))
    x, y = numbered(arrays, "x"), numbered(arrays, "y")
    assert_close(model.predict_on_batch(x), y)
    logs = model.train_on_batch(x, tree.map_structure(np.ones_like, y), return_dict=True)
    assert_close(logs["loss"], arrays["loss"])
    assert_close(model.predict_on_batch(x), numbered(arrays, "z"))
    if name.startswith("tangle"):
        assert {"u_mae", "v_mae", "v_root_mean_squared_error"} <= logs.keys()
    assert not load_model(sample(name), compile=False).compiled


@pytest.mark.parametrize("make", zoo.MODELS, ids=lambda make: make.__name__)
@pytest.mark.usefixtures("undrawn")
def test_files_of_keras_3(make, tmp_path):
    model, data = make(keras)
    expected = predicted(randomized(model, data), data)
    names = ["m.keras", "m.weights.h5"] + ["m.h5"] * (make is not zoo.subclassed)
    for path in (tmp_path / name for name in names):
        if "weights" in path.name:
            model.save_weights(path)
        else:
            model.save(path)
            assert_close(load_model(path, zoo.classes(dnn))(data), expected)
        twin, _ = make(dnn)
        twin(data)
        twin.load_weights(path)
        assert_close(twin(data), expected)


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_the_next_step_is_the_one_that_keras_3_takes(name, tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
    model.compile(keras.optimizers.Nadam(0.1), keras.losses.mean_absolute_error, metrics=["mse"])
    x, y = zoo.normal(4, 3), np.ones((4, 3), "float32")
    model.train_on_batch(x, y)
    model.save(tmp_path / name)
    twin = load_model(tmp_path / name)
    model.reset_metrics()
    assert_close(twin.train_on_batch(x, y), model.train_on_batch(x, y))
    assert_close(twin.get_weights(), model.get_weights())


def test_dropout_from_keras_3_trains_and_a_frozen_base_does_not(tmp_path):
    base = keras.Sequential([keras.Input((40,)), keras.layers.Dropout(0.5)])
    x = keras.Input((40,))
    free, held = keras.layers.Dropout(0.5), keras.layers.Dropout(0.5)
    model = keras.Model(x, [free(x), base(x, training=False), held(x, training=False)])
    model.save(tmp_path / "m.keras")
    older = {"metadata.json": json.dumps({"keras_version": "3.15.1"})}
    for changes, last in [({}, {1}), (older, {0, 2})]:
        twin = load_model(repack(tmp_path / "m.keras", io.BytesIO(), changes))
        outputs = twin(np.ones((1, 40)), training=True)
        assert [set(y.numpy().ravel()) for y in outputs] == [{0, 2}, {1}, last]
    assert set(np.ravel(model(np.ones((1, 40)), training=True)[2])) == {1}


def two_branches(k, names=(None, None)):
    """Keras is given the mask in the open, as before 3.16 it recorded it unasked."""
    x, (first, second) = k.Input((2, 3)), (k.layers.Dense(3, name=name) for name in names)
    h = second(x)
    mask = k.ops.any(k.ops.not_equal(h, 0), -1) if k is keras else None
    pooled = k.layers.GlobalAveragePooling1D()(k.layers.Masking()(h), mask=mask)
    return k.Model(x, [k.layers.Flatten()(k.layers.ReLU()(first(x))), pooled])


@pytest.mark.usefixtures("undrawn")
def test_layers_that_a_mask_has_renumbered_go_by_name_or_are_refused(tmp_path):
    model, x = randomized(two_branches(keras, "ab")), zoo.normal(2, 2, 3)
    twin, expected = two_branches(dnn, "ab"), model.predict_on_batch(x)
    assert [[y.name for y in m.layers if y.weights] for m in (model, twin)] == [[*"ba"], [*"ab"]]
    model.save_weights(path := tmp_path / "m.weights.h5")
    twin.load_weights(path)
    assert_close(twin(x), expected)
    with pytest.raises(CheckpointError, match=r"may get each other's weights.*use `load_model`"):
        two_branches(dnn).load_weights(path)
    model.save(path := tmp_path / "m.keras")
    assert_close(load_model(path)(x), expected)
    with pytest.warns(DNNWarning, match="may get each other's weights"):
        twin.save(path)


def named_heads(k, order, trunks=False):
    x = k.Input((4,))
    heads = [k.layers.Dense(2, name=name) for name in order]
    return k.Model(x, [head(k.layers.Dense(4)(x) if trunks else x) for head in heads])


@pytest.mark.usefixtures("undrawn")
def test_named_heads_in_another_order_keep_their_weights(tmp_path):
    model, twin = randomized(named_heads(keras, "abc")), named_heads(dnn, "cab")
    model.save_weights(path := tmp_path / "m.weights.h5")
    twin.load_weights(path)
    for name in "abc":
        assert_same(twin.get_layer(name).get_weights(), model.get_layer(name).get_weights())
    named_heads(keras, "ab", trunks=True).save_weights(path)
    named_heads(dnn, "ab", trunks=True).load_weights(path)
    with pytest.raises(CheckpointError, match="may get each other's weights"):
        named_heads(dnn, "ba", trunks=True).load_weights(path)


@pytest.mark.filterwarnings("error")
def test_masked_towers_that_no_mask_renumbers_are_not_warned_of(tmp_path):
    inputs = [dnn.Input((2,), dtype="int32") for _ in range(2)]
    towers = [layers.GRU(2)(layers.Embedding(3, 2, mask_zero=True)(x)) for x in inputs]
    dnn.Model(inputs, layers.Concatenate()(towers)).save(tmp_path / "m.keras")


def test_configs_alone():
    original, data = zoo.operations(keras)
    expected = predicted(original, data)
    for model in (
        model_from_json(original.to_json()),
        dnn.Model.from_config(original.get_config()),
    ):
        assert_close(model(data), expected)
    with h5py.File(sample("cudnn.h5")) as file:
        entries = json.loads(file.attrs["model_config"])["config"]
    assert dnn.Sequential.from_config({"layers": entries}).output_shape == (None, 3)


def test_all_that_cannot_be_converted_is_in_one_error():
    with pytest.raises(CheckpointError) as caught:
        load_model(sample("unconvertible.h5"))
    lines = str(caught.value).splitlines()
    for start, cause in [
        ("Lambda 'code'", "never run"),
        ("LSTM 'major'", "time_major"),
        ("LocallyConnected1D 'local'", "does not know"),
        ("TFOpLambda 'tf.math.bessel_i0'", "does not know"),
        ("`loss`, which `compile=False` leaves out", "<lambda>"),
        ("Pass `custom_objects={", "'code': ..., 'LocallyConnected1D': ..."),
    ]:
        assert any(x.strip().startswith(start) and cause in x for x in lines), (start, lines)


def test_theano_flipped_its_kernels():
    def flip(file):
        file.attrs["backend"] = "theano"
        for name in ("c1", "c2"):
            kernel = file[f"model_weights/{name}/{name}_W:0"]
            kernel[...] = kernel[()][::-1, ::-1]

    arrays = np.load(sample("keras_1.h5.npz"))
    assert_close(load_model(edited("keras_1.h5", flip))(arrays["x0"]), arrays["y0"])


def test_keras_2_before_tensorflow_2_interpolated_from_the_corner():
    first = {"name": "up", "batch_input_shape": [None, 1, 2, 1], "data_format": "channels_last"}
    entry = {"class_name": "UpSampling2D", "config": first | {"size": [1, 2]}}
    entry["config"]["interpolation"] = "bilinear"
    for version, expected in [("2.2.4", [0, 2, 4, 4]), ("2.4.0", [0, 1, 3, 4])]:
        config = {"class_name": "Sequential", "config": [entry], "keras_version": version}
        model = reloaded(model_from_json(json.dumps(config)))
        assert_same(model(np.reshape([0.0, 4.0], (1, 1, 2, 1))).numpy().ravel(), expected)


@pytest.mark.parametrize("version", ["1.2.2", "2.1.5"])
def test_old_slots_follow_their_weights_into_todays_layout(version):
    """With each slot equal to its weight in the file, the two must be equal after loading."""

    def add_state(file):
        root, group = file["model_weights"], file.create_group("optimizer_weights")
        lists = [
            (root[name], root[name].attrs["weight_names"]) for name in root.attrs["layer_names"]
        ]
        arrays = {n: g[n][()] for g, names in lists for n in names if "running" not in n}
        group.attrs["weight_names"] = [f"param_{i}" for i in range(len(arrays))]
        for i, name in enumerate(sorted(arrays) if version < "2" else arrays):
            group[f"param_{i}"] = arrays[name]
        optimizer = {"class_name": "RMSprop", "config": {"lr": 0.5, "epsilon": None, "decay": 0}}
        file.attrs["training_config"] = json.dumps({"optimizer_config": optimizer, "loss": "mse"})

    model = load_model(edited("keras_1.h5" if version < "2" else "cudnn.h5", add_state))
    assert float(model.optimizer.learning_rate) == 0.5
    for weight in model.trainable_weights:
        assert_same(model.optimizer.slots(weight)[0].numpy(), weight.numpy())


def test_state_that_does_not_fit_is_left_with_a_warning():
    def shorten(file):
        attributes = file["optimizer_weights"].attrs
        attributes["weight_names"] = attributes["weight_names"][:-1]

    with pytest.warns(DNNWarning, match="starts afresh"):
        assert int(load_model(edited("adam.h5", shorten)).optimizer.iterations) == 0


def test_an_added_loss_is_left_out_with_a_warning_and_so_is_the_compiled_one():
    def add_loss(file):
        config = json.loads(file.attrs["model_config"])
        entry = {"class_name": "AddLoss", "name": "z", "inbound_nodes": [[["l", 0, 0]]]}
        config["config"]["layers"].append(entry | {"config": {"name": "z"}})
        file.attrs["model_config"] = json.dumps(config)
        optimizer = {"class_name": "SGD", "config": {"lr": 0.5}}
        file.attrs["training_config"] = json.dumps({"optimizer_config": optimizer, "loss": "mse"})

    with pytest.warns(DNNWarning, match="`add_loss` gave 'm' in Keras are left out"):
        model = load_model(edited("keras_1.h5", add_loss))
    assert (model.output_shape, model.compiled) == ((None, 2), False)


def weights_only(name):
    """Return a sample as Keras's old `save_weights` wrote it."""
    with h5py.File(sample(name)) as whole, h5py.File(file := io.BytesIO(), "w") as part:
        for key in whole["model_weights"]:
            whole.copy(f"model_weights/{key}", part)
        part.attrs.update(whole["model_weights"].attrs)
    file.seek(0)
    return file


@pytest.mark.parametrize("name", ["keras_1.h5", "sequences.h5", "tangle.h5"])
def test_old_weights_by_order_whatever_is_frozen_now(name):
    model, arrays = load_model(sample(name), compile=False), np.load(sample(f"{name}.npz"))
    for layer in model.layers:
        layer.name, layer.trainable = f"{layer.name}_renamed", False
    randomized(model).load_weights(weights_only(name))
    assert_close(model(numbered(arrays, "x")), numbered(arrays, "y"))
    with pytest.raises(CheckpointError, match="only weights"):
        load_model(weights_only(name))


def test_old_weights_by_name():
    file, saved = weights_only("keras_1.h5"), load_model(sample("keras_1.h5"))
    stack = [layers.Dense(4, name="new"), layers.Dense(2, name="d"), layers.Dense(4, name="c2")]
    model = dnn.Sequential([dnn.Input((3,)), *stack])
    before = model.get_weights()
    for options in ({}, {"by_name": True}):
        with pytest.raises(CheckpointError, match="does not fit"):
            model.load_weights(file, **options)
        assert_same(model.get_weights(), before)
    with pytest.warns(DNNWarning, match=r"'c2/kernel' has shape \(2, 4\), but \(3, 2, 2, 4\)"):
        model.load_weights(file, skip_mismatch=True, by_name=True)
    assert_same(model.get_weights()[:5], [*before[:2], *saved.layers[-1].get_weights(), before[4]])
    with pytest.raises(CheckpointError, match="No layer of the model has one of its names"):
        model.load_weights(sample("cudnn.h5"), by_name=True)
    with pytest.raises(CheckpointError, match="Only Keras's older"):
        model.load_weights(sample("users.keras"), by_name=True)


@pytest.mark.parametrize("name", ["tangle.h5", "tangle.keras"])
def test_weights_with_no_place_are_not_overlooked(name):
    model = dnn.Sequential([dnn.Input((3,)), layers.Dense(3)])
    with pytest.raises(CheckpointError, match="no place for the weight"):
        model.load_weights(sample(name))
