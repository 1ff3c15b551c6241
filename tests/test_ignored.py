"""An assignment, a hook or an edit of a list either has its effect, or raises."""

import copy
import operator
import pickle
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dnn
from dnn import callbacks, layers, metrics, optimizers
from tests.layers.cases import CASES

X = np.random.default_rng(0).standard_normal((8, 3)).astype("float32")


def compiled(optimizer="sgd"):
    model = dnn.Sequential([dnn.Input((3,)), layers.Dense(4), layers.Dense(3)])
    model.compile(optimizer, "mse")
    return model


@pytest.mark.parametrize(
    ("make", "name", "value", "advice"),
    [
        (optimizers.SGD, "lr", 0.0, "`learning_rate`"),
        (type("Own", (optimizers.Adam,), {}), "lr", 0.1, "`learning_rate`"),
        (optimizers.Adam, "decay", 0.1, "schedule"),
        (optimizers.Adam, "beta1", 0.1, "`beta_1`"),
        (optimizers.Adam, "iterations", 0, "assign"),
        (optimizers.AdamW, "momentum", 0.5, "`beta_1`"),
        (lambda: layers.Dropout(0.1), "p", 0.5, "`rate`"),
        (compiled, "lr", 0.1, "`optimizer.learning_rate`"),
        (compiled, "loss", "mae", "`compile`"),
        (compiled, "loss_weights", [2.0], "`compile`"),
        (compiled, "metrics", ["mae"], "`compile`"),
        (compiled, "layers", [], "`pop`"),
        (compiled, "outputs", [], "new `Model"),
        (compiled, "trainable_weights", [], "`trainable`"),
        (compiled, "trainble", False, "`trainable`"),
        (compiled, "stop_trainig", True, "`stop_training`"),
        (compiled, "training", True, "in the call"),
        (lambda: compiled().layers[0], "units", 2, "new layer"),
        (lambda: compiled().layers[0], "kernel_initializer", "ones", "assign"),
        (lambda: compiled().layers[0], "kernel_regularizer", "l2", "kernel.regularizer"),
        (lambda: compiled().weights[0], "overwrite_with_gradient", True, "assign"),
        (metrics.BinaryAccuracy, "threshold", 0.9, "new one"),
        (metrics.Precision, "thresholds", 0.9, "new one"),
        (dnn.losses.BinaryCrossentropy, "from_logit", True, "`from_logits`"),
        (lambda: callbacks.ModelCheckpoint("m.h5"), "save_freq", 2, "new one"),
    ],
)
def test_an_assignment_without_effect_names_what_to_write(make, name, value, advice):
    owner = make()
    before = dict(vars(owner))
    with pytest.raises(dnn.DNNError, match=f"`{name}` of .* has no effect.*{advice}"):
        setattr(owner, name, value)
    assert vars(owner).get(name) is before.get(name)


def test_your_own_names_and_notes_are_left_alone():
    class Weighted(dnn.Model):
        def __init__(self, **settings):
            super().__init__()
            self.loss, self.loss_weights = "kept", None
            for name, value in settings.items():
                setattr(self, name, value)

        def call(self, x):
            return x * self.loss_weights

    model = Weighted(training=True)
    model.loss_weights = 2.0
    assert_allclose(model(X).numpy(), 2 * X)
    plain = compiled()
    plain.seed, plain.name2, plain.class_names, plain.run_eagerly = 1, "b", ["a"], True
    plain.layers[0].units, plain.weights[0].overwrite_with_gradient = 4, False


def test_a_constructor_is_told_of_the_names_that_are_taken():
    class Stack(dnn.Model):
        def __init__(self):
            super().__init__()
            self.layers = [layers.Dense(1)]

    with pytest.raises(dnn.DNNError, match="another name"):
        Stack()


def other_value(name, value):
    if name == "seed":
        return 7
    if type(value) is bool:
        return not value
    return {int: lambda: value + 1, float: lambda: value / 2 + 0.2}.get(type(value), type(None))()


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", {case.layer: case for case in reversed(CASES)}.values(), ids=str)
def test_no_setting_of_a_built_layer_is_ignored(case):
    def run(options, assigned):
        dnn.utils.set_random_seed(0)
        layer = case._replace(options=case.options | options).make(layers)
        case.call(layer, case.data())
        for name, value in assigned.items():
            setattr(layer, name, value)
        layer.set_weights([np.random.default_rng(1).uniform(size=w.shape) for w in layer.weights])
        outputs = case.call(layer, case.data(), training=True)
        return [np.asarray(y).tolist() for y in dnn.tree.flatten([outputs, layer.losses])]

    usual = run({}, {})
    for name, value in case.make(layers).get_config().items():
        if (other := other_value(name, value)) is not None and name != "trainable":
            try:
                assigned, constructed = run({}, {name: other}), run({name: other}, {})
            except (ArithmeticError, AttributeError, TypeError, ValueError):
                continue
            assert assigned != usual or constructed == usual, name


@pytest.mark.parametrize(
    ("base", "old", "new"),
    [
        (metrics.Metric, "reset_states", "reset_state"),
        (metrics.Mean, "reset_states", "reset_state"),
        (optimizers.Adam, "_resource_apply_dense", "update_step"),
        (optimizers.Optimizer, "get_updates", "update_step"),
        (dnn.Sequential, "make_train_function", "train_step"),
        (callbacks.Callback, "on_validation_end", "on_test_end"),
        (callbacks.Callback, "on_epoch_ends", "on_epoch_end"),
        (callbacks.EarlyStopping, "on_train_start", "on_train_begin"),
    ],
)
def test_a_hook_that_is_never_called_names_the_one_that_is(base, old, new):
    hooks = {old: lambda self: None}
    for bases, members in [((base,), hooks), ((type("Mixin", (), hooks), base), {})]:
        with pytest.raises(dnn.DNNError, match=f"`{old}`, which dnn never calls. Define `{new}`"):
            type("Own", bases, members)
    type("Both", (base,), hooks | {new: lambda self: None})


def test_a_subclass_has_the_names_that_its_own_code_assigns():
    class Own(dnn.Model):
        training: bool

        def compile(self, loss):
            super().compile("sgd")
            self.loss, self.weighted_metrics = loss, []

        def train_step(self, data):
            self.loss_weights = 2.0
            return {"loss": self.loss(*data) * self.loss_weights}

        def call(self, x):
            return x * self.gain

        def build(self, shape):
            self.gain = self.add_weight(())

    class Decaying(optimizers.SGD):
        def __init__(self):
            super().__init__()
            self.decay = 0.1

    model, optimizer = Own(), Decaying()
    model.compile(dnn.losses.MeanSquaredError())
    model.training, optimizer.decay = True, 0.2
    assert_allclose(model.train_on_batch(X, X + 1), 2, 1e-6)
    with pytest.raises(dnn.DNNError, match="assign it in `__init__` first"):
        optimizer.lr = 0.1


def test_fit_goes_through_an_optimizers_own_apply_gradients():
    class Still(optimizers.SGD):
        def apply_gradients(self, pairs):
            return super().apply_gradients([(gradient * 0, weight) for gradient, weight in pairs])

    model = compiled(Still())
    before = model.get_weights()
    model.fit(X, X, batch_size=2, verbose=0)
    np.testing.assert_equal(model.get_weights(), before)
    assert int(model.optimizer.iterations) == 4


def test_editing_the_list_of_layers_raises():
    model = compiled()
    for edit in [
        lambda: model.layers.pop(),
        lambda: model.layers.append(1),
        lambda: model.layers.extend([1]),
        lambda: model.layers.insert(0, 1),
        lambda: model.layers.clear(),
        lambda: model.layers.reverse(),
        lambda: operator.setitem(model.layers, 0, 1),
        lambda: operator.delitem(model.layers, -1),
    ]:
        with pytest.raises(dnn.DNNError, match="would not change the model"):
            edit()


def test_the_lists_can_be_read_combined_and_kept():
    first, second = compiled(), compiled()
    both = first.trainable_weights
    both += second.trainable_weights
    kept, holder = first.weights, types.SimpleNamespace(weights=first.weights)
    kept.extend(second.weights)
    holder.weights.extend(second.weights)
    for joined in (both, kept, holder.weights):
        assert list(map(id, joined)) == list(map(id, first.weights + second.weights))
    assert len(first.weights) == 4
    for own in (first.layers[:], first.layers.copy(), copy.copy(first.layers)):
        own.sort(key=lambda layer: layer.units)
        assert [layer.units for layer in own] == [3, 4]
    assert type(pickle.loads(pickle.dumps(first.weights))) is list
    second.borrowed = first.layers
    second.borrowed.pop()
    assert len(second.weights) == 6
    assert_allclose(dnn.Sequential(first.layers)(X).numpy(), first(X).numpy())
