"""Whatever saving, pickling and copying accept predicts afterwards as it did before."""

import copy
import io
import itertools
import pickle
import threading

import numpy as np
import pytest
import scipy.sparse

import dnn
from dnn import layers
from dnn.layers.base import assignments
from dnn.models import clone_model, load_model
from tests.layers.cases import CASES
from tests.saving import own_layers
from tests.saving.helpers import assert_same, reloaded, stack
from tests.saving.own_layers import CUSTOM, KINDS, X, change, joined, made
from tests.saving.test_fresh_process import run_child

CHILD = """
import pathlib, pickle, sys, dnn, numpy as np
from tests.saving.own_layers import CUSTOM, X
for path in sorted(pathlib.Path(sys.argv[1]).glob("model*")):
    if path.suffix == ".pickle":
        model = pickle.loads(path.read_bytes())
    else:
        model = dnn.models.load_model(path, CUSTOM)
    np.save(path.with_name(f"predicted_{path.stem}"), model.predict_on_batch(X))
"""


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:.*but Keras cannot")
def test_seeded_models_predict_the_same_in_a_new_process_or_are_refused(tmp_path):
    expected = {}
    for seed, suffix in zip(range(30), itertools.cycle(["h5", "keras", "pickle"])):
        (model, has_lambda), path = own_layers.seeded(seed), tmp_path / f"model{seed}.{suffix}"
        predicted = model.predict_on_batch(X)
        try:
            path.write_bytes(pickle.dumps(model)) if suffix == "pickle" else model.save(path)
        except dnn.DNNError:
            if not has_lambda:
                raise
        else:
            expected[seed] = predicted
    assert len(expected) > 22
    run_child(CHILD, tmp_path)
    for seed, predicted in expected.items():
        np.testing.assert_array_equal(
            np.load(tmp_path / f"predicted_model{seed}.npy"), predicted, seed
        )


def changed(kind, text):
    model = joined([layer := made(kind)], "sequential")
    change(layer, text)
    return model, model(X).numpy()


def by_weights(model, twin):
    model.save_weights(file := io.BytesIO())
    twin.load_weights(file)
    return twin


CHANGES = [(kind, text) for kind in KINDS for text in ("pass", *kind.changes)]


@pytest.mark.parametrize(("kind", "text"), CHANGES)
def test_each_change_outlasts_each_kind_of_copy(kind, text):
    model, expected = changed(kind, text)
    twins = [copy.deepcopy(model)]
    if kind is not own_layers.Lazy:  # What its calls have assigned goes with the old weights.
        twins.append(clone := clone_model(model))
        clone(X)
        clone.set_weights(model.get_weights())
    if "lambda" in text:
        with pytest.raises(dnn.DNNError, match="No file can hold"):
            reloaded(model)
    else:
        twins.append(reloaded(pickle.loads(pickle.dumps(reloaded(twins[0], CUSTOM))), CUSTOM))
    # Layers, functions and the settings of built-in layers are for the new model's code to choose.
    if kind is not own_layers.Functions and not any(
        map(text.__contains__, ("blocks", "last", "activ"))
    ):
        twins.append(by_weights(model, changed(kind, "pass")[0]))
    for number, twin in enumerate(twins):
        np.testing.assert_allclose(twin(X).numpy(), expected, 1e-6, 1e-6, err_msg=number)


def test_tables_come_back_and_a_drawn_object_that_could_not_is_refused():
    pd = pytest.importorskip("pandas")

    class Tables(dnn.Layer):
        helper = None

        def build(self, shape):
            self.frame = pd.DataFrame(own_layers.drawn(4, 2), columns=["a", "b"])
            self.series = pd.Series(own_layers.drawn(4), index=list("wxyz"))

        def call(self, x, training=False):
            if training and self.helper is None:
                self.helper = own_layers.Helper()
                self.helper.lock = threading.Lock()
            x = self.helper.apply(x) if self.helper else x
            return x * self.frame["b"].to_numpy() + self.series["y"]

    model = stack(Tables())
    assert_same(reloaded(model, {"Tables": Tables})(X).numpy(), model(X).numpy())
    model(X, training=True)
    with pytest.raises(dnn.DNNError, match="No file can hold `helper`"):
        reloaded(model)


def test_the_closures_of_a_deep_copy_use_the_copy():
    model, expected = changed(own_layers.Functions, "layer.steps[-1] = ops.sin")
    twin = copy.deepcopy(model)
    model.set_weights([weight + 1 for weight in model.get_weights()])
    model.layers[0].shared["gain"] = 9
    assert_same(twin(X).numpy(), expected)


class Positions(dnn.Layer):
    def __init__(self, length, gain=1.0, given=None):
        super().__init__()
        self.table, self.gains, self.given = np.arange(length), np.full(4, gain), given
        self.gain = gain

    def call(self, x):
        return x * self.gains * self.gain + self.table[-1] + self.given


def test_loading_weights_leaves_the_settings_of_the_new_model():
    old = stack(Positions(5, 2.0, np.ones(4)), layers.Dropout(0.1), own_layers.OwnConfig(2.0))
    new = stack(Positions(9, 3.0, np.zeros(4)), layers.Dropout(0.5), own_layers.OwnConfig(2.0))
    old.layers[1].rate, old.layers[2].gain, new.layers[2].gain = 0.2, 3.0, 4.0
    before = new.layers[0](X).numpy()
    by_weights(old, new)
    assert_same(new.layers[0](X).numpy(), before)
    assert (new.layers[1].rate, new.layers[2].gain) == (0.5, 4.0)


SETTINGS = {"gain": 1.0}


class Projection(dnn.Layer):
    def __init__(self, shift):
        super().__init__()
        source = np.random.default_rng()
        self.gain, self.shifts = SETTINGS["gain"], np.full(4, shift)
        self.basis, self.size = source.normal(size=(4, 4)), int(source.integers(10**6))

    def call(self, x):
        return x @ self.basis * self.gain * self.size + self.shifts


@pytest.mark.parametrize("shift", [1.0, 2.0])
def test_loading_weights_takes_what_was_drawn_and_leaves_what_is_computed(shift, monkeypatch):
    old = stack(first := Projection(1.0))
    monkeypatch.setitem(SETTINGS, "gain", 3.0)
    by_weights(old, stack(second := Projection(shift)))
    assert_same([second.basis, second.size], [first.basis, first.size])
    assert_same([second.gain, second.shifts], [3.0, np.full(4, shift)])


def test_saving_leaves_no_trace_of_its_trial_runs():
    source = np.random.default_rng(0)

    class Busy(dnn.Layer):
        def __init__(self):
            super().__init__()
            self.calls, self.total, self.seen = 0, np.zeros(2), []

        def call(self, x):
            self.calls += 1
            self.total += 1
            self.seen.append(source.random() + np.random.random())
            return x

    def state():
        drawn = source.bit_generator.state, np.random.get_state()[2]
        return layer.calls, layer.total.tolist(), len(layer.seen), drawn

    model = stack(layer := Busy())
    before = state()
    model.save_weights(io.BytesIO())
    assert state() == before


def test_a_cache_that_no_file_can_hold_is_filled_again():
    class Cached(dnn.Layer):
        ready = False

        def call(self, x, training=False):
            if not self.ready:
                self.ready, self.shift = True, scipy.sparse.csr_array(np.eye(4, k=1, dtype="f"))
            return x @ self.shift.toarray()

    model = joined([Cached()], "subclass")
    expected = model(X).numpy()
    assert_same(reloaded(model, CUSTOM | {"Cached": Cached})(X).numpy(), expected)


def test_counters_caches_and_last_outputs_do_not_stop_a_run(tmp_path):
    model = stack(own_layers.Lazy(), layers.Dense(4))
    model.compile("sgd", "mse")
    savers = (
        dnn.callbacks.ModelCheckpoint(tmp_path / "m.h5"),
        dnn.callbacks.BackupAndRestore(tmp_path / "b"),
    )
    model.fit(X, X, batch_size=2, epochs=2, verbose=0, callbacks=list(savers))
    assert_same(load_model(tmp_path / "m.h5", CUSTOM)(X).numpy(), model(X).numpy())


def test_a_backup_changes_a_dict_that_the_user_holds_and_loading_changes_no_global(tmp_path):
    model = stack(own_layers.Settings(settings := {"gain": 2}))
    model._save(tmp_path / "m.h5")
    settings["gain"] = 5
    load_model(tmp_path / "m.h5", CUSTOM)
    assert settings == {"gain": 5}
    model._restore(tmp_path / "m.h5")
    assert model.layers[0].settings is settings
    assert settings == {"gain": 2}


def test_a_layers_own_config_entries_stand():
    class Scaled(own_layers.OwnConfig):
        def get_config(self):
            config = super().get_config()
            config["scale"] = config.pop("gain")
            return config

    layer, scaled = own_layers.OwnConfig(2.0), Scaled(3.0)
    layer.gain = 7.0
    assert (layer.get_config()["gain"], scaled.get_config()["scale"]) == (7.0, 3.0)
    with pytest.raises(dnn.DNNError, match=r"(?s)could not be loaded.*scale"):
        reloaded(stack(scaled))


def heads(order, form):
    x = dnn.Input((4,))
    names = {key: None if form == "dict" else key for key in order}
    ys = {key: layers.Dense(2, name=names[key])(layers.Dense(3)(x)) for key in order}
    model = dnn.Model(x, ys if form == "dict" else list(ys.values()))
    return model, lambda: {key: dnn.Model(x, y)(X).numpy() for key, y in ys.items()}


@pytest.mark.parametrize("form", ["list", "dict"])
@pytest.mark.parametrize("order", ["acb", "cab", "cba"])
def test_named_heads_and_their_branches_keep_their_weights_in_any_order(order, form):
    (old, expected), (new, actual) = heads("abc", form), heads(order, form)
    by_weights(old, new)
    assert_same(actual(), expected())


def test_named_layers_in_a_list_keep_their_weights():
    old, new = (
        joined([layers.Dense(4, name=name) for name in x], "subclass") for x in ("ab", "ba")
    )
    old(X), new(X)
    assert_same(by_weights(old, new).get_layer("a").get_weights(), old.get_layer("a").get_weights())


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::3])
def test_what_is_one_object_stays_one_in_a_pickle(order):
    shared = own_layers.Blocks()
    first, second = joined([shared], "subclass"), stack(shared.blocks[0], layers.Dense(4))
    first.compile("adam", "mse")
    first.train_on_batch(X, X)
    things = [first, second, second.layers[1], first.optimizer]
    copies = dict(zip(order, pickle.loads(pickle.dumps([things[i] for i in order])), strict=True))
    assert copies[0].parts[0].blocks[0] is copies[1].layers[0]
    assert (copies[1].layers[1], copies[0].optimizer) == (copies[2], copies[3])
    for model in (first, copies[0]):
        model.train_on_batch(X, X)
    assert_same(copies[1](X).numpy(), second(X).numpy())


def test_a_model_and_its_parts_stay_joined_in_a_pickle():
    encoder = stack(layers.Dense(2))
    whole = stack(encoder, layers.Dense(4))
    inner, outer, kernel = pickle.loads(pickle.dumps((encoder, whole, encoder.weights[0])))
    assert (outer.layers[0], outer.weights[0] is kernel) == (inner, True)
    outer, inner = pickle.loads(pickle.dumps((whole, encoder)))
    assert outer.layers[0] is inner


@pytest.mark.filterwarnings("ignore::dnn.DNNWarning")
def test_none_of_dnns_own_attributes_is_taken_for_a_users():
    model = joined([layers.Dense(4), layers.Dropout(0.1)], "subclass")
    model.compile("adam", "mse", metrics=["mae"])
    model.fit(X, X, validation_split=0.5, verbose=0), model.predict(X, verbose=0)
    assert list(assignments.attributes(model)) == ["parts"]
    for case in CASES:
        layer = case.make(layers)
        case.call(layer, case.data())
        assert vars(layer).keys() <= layer._bookkeeping, case
