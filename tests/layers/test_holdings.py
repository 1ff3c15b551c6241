"""Where weights are found, that the remembered lists stay right, and that paths are distinct."""

import collections
import copy
import dataclasses
import gc
import sys
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dnn
from dnn import layers
from dnn.saving.checkpoint.contents import Contents

X = np.random.default_rng(0).standard_normal((8, 3)).astype("float32")


@dataclasses.dataclass
class Record:
    part: object


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    part: object


HOLDERS = {
    "dataclass": (Record, lambda held: held.part),
    "slots": (Slotted, lambda held: held.part),
    "namespace": (lambda x: types.SimpleNamespace(part=x), lambda held: held.part),
    "deque": (lambda x: collections.deque([x]), lambda held: held[0]),
    "frozenset": (lambda x: frozenset([x]), lambda held: next(iter(held))),
    "UserDict": (lambda x: collections.UserDict(a=x), lambda held: held["a"]),
    "nested": (lambda x: [Record({"a": collections.UserList([x])})], lambda h: h[0].part["a"][0]),
}


class Holding(layers.Layer):
    def __init__(self, kind, **kwargs):
        super().__init__(**kwargs)
        self.kind, self.held = kind, HOLDERS[kind][0](layers.Dense(2))

    @property
    def inner(self):
        return HOLDERS[self.kind][1](self.held)

    def call(self, x):
        return self.inner(x)


def python_calls(action):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("kind", HOLDERS)
def test_a_layer_in_any_container_is_trained_and_saved(kind, tmp_path):
    model = dnn.Sequential([dnn.Input((3,)), Holding(kind)])
    kernel = model.layers[0].inner.kernel
    before = kernel.numpy()
    model.compile("sgd", "mse")
    model.fit(X, X[:, :2], verbose=0)
    assert not np.array_equal(kernel.numpy(), before)
    model.save(tmp_path / "model.h5")
    loaded = dnn.models.load_model(tmp_path / "model.h5", {"Holding": Holding})
    assert_array_equal(loaded.layers[0].inner.kernel.numpy(), kernel.numpy())


def test_a_file_from_before_such_containers_were_searched_opens(tmp_path, monkeypatch):
    def make():
        return dnn.Sequential([dnn.Input((3,)), Holding("namespace"), layers.Dense(1)])

    old, new = make(), make()
    del old.layers[0].held
    with monkeypatch.context() as patch:
        patch.setattr(Contents, "_attributes", lambda self, layer: {})
        old.save_weights(tmp_path / "model.h5")
    with pytest.warns(dnn.DNNWarning, match=r"keep the values that they have.*kernel"):
        new.load_weights(tmp_path / "model.h5")
    np.testing.assert_equal(new.layers[1].get_weights(), old.layers[1].get_weights())


def test_the_layers_in_a_set_are_listed_in_the_order_of_their_making():
    layer = layers.Layer()
    layer.parts = {layers.Dense(units) for units in range(1, 20)}
    for part in layer.parts:
        part.build((None, 1))
    assert [weight.size for weight in layer.weights[::2]] == list(range(1, 20))


EDITS = [
    lambda layer, w: layer.items.append(w),
    lambda layer, w: layer.items.__setitem__(0, w),
    lambda layer, w: layer.items[1].append(w),
    lambda layer, w: layer._table.update(a=w),
    lambda layer, w: layer._table["b"][0].append(w),
    lambda layer, w: setattr(layer.record, "part", w),
    lambda layer, w: setattr(layer, "plain", w),
    lambda layer, w: setattr(layer, "new", (w,)),
    lambda layer, w: setattr(layer.dense, "extra", w),
    lambda layer, w: layer.dense.attached.append(w),
]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_at_any_depth_shows_in_the_weights(edit):
    inner = type("Inner", (layers.Layer,), {})()
    inner.items, inner._table, inner.record = [None, []], {"a": 1, "b": ([],)}, Record(None)
    inner.plain, inner.dense = None, layers.Dense(1)
    inner.dense.attached = []
    model = dnn.Sequential([dnn.Sequential([inner])])
    assert model.trainable_weights == []
    edit(inner, weight := dnn.Variable(1.0))
    assert [id(w) for w in model.trainable_weights] == [id(weight)]
    weight.trainable = False
    assert (len(model.trainable_weights), len(model.non_trainable_weights)) == (0, 1)


def test_layers_follow_edits_and_new_names():
    model = dnn.Model()
    model.blocks = [layers.Dense(1), layers.Dense(2)]
    first, second = model.layers
    model.blocks.reverse()
    assert model.layers == [second, first]
    second.name = "head"
    assert model.get_layer("head") is second


def test_a_remembered_list_keeps_neither_a_model_nor_its_activations():
    model = dnn.Sequential([dnn.Input((3,)), Holding("deque")])
    model.layers[0].seen = [y := model(X)]
    assert len(model.weights) == 2
    output, whole = weakref.ref(y), weakref.ref(model)
    gc.disable()
    try:
        model.layers[0].seen.clear()
        del y
        assert output() is None
        del model
        assert whole() is None
    finally:
        gc.enable()


def test_reading_and_adding_layers_take_no_more_work_in_a_deep_model():
    def work(depth):
        stack = dnn.Sequential([dnn.Input((2,)), *(layers.Dense(2) for _ in range(depth))])
        model = dnn.Model(stack.inputs, stack.outputs)
        reading = python_calls(lambda: (model.layers[1], model.weights, model.trainable_weights))
        return reading, python_calls(
            lambda: (stack.add(layers.Dense(2)), stack.layers[-1], stack.output_shape)
        )

    work(2)
    assert all(deep <= 1.05 * flat for deep, flat in zip(work(60), work(3), strict=True))


def test_adding_goes_on_from_names_that_have_changed():
    model = dnn.Sequential([layers.Dense(1), layers.Dense(1)])
    model.layers[0].name = "dense_2"
    model.add(layers.Dense(1))
    with pytest.raises(ValueError, match="two layers named 'dense_2'"):
        model.add(layers.Dense(1, name="dense_2"))
    twin = copy.copy(model)
    twin.add(layers.Dense(1))
    assert [layer.name for layer in model.layers] == ["dense_2", "dense_1", "dense"]
    assert twin.layers[-1].name == "dense_3"


class Unnamed(layers.Layer):
    def build(self, input_shape):
        self.a, self.b, self.c = self.add_weight(()), self.add_weight(()), dnn.Variable(1.0)

    def call(self, x):
        return x * self.a + self.b * self.c


def numbered_elsewhere():
    return dnn.Sequential([layers.Dense(3)]).layers[0]


@pytest.mark.parametrize(
    "make",
    [
        Unnamed,
        numbered_elsewhere,
        lambda: dnn.Sequential([layers.Dense(3), dnn.Sequential([layers.Dense(3)])]),
        lambda: layers.Bidirectional(layers.GRU(2, return_sequences=True)),
        lambda: layers.TimeDistributed(layers.Dense(3, name="same")),
    ],
)
def test_each_weight_has_its_own_path_and_keeps_it(make, tmp_path):
    model = dnn.Sequential([dnn.Input((2, 3)), make(), make(), make()])
    paths = [weight.path for layer in model.layers for weight in layer.weights]
    assert len(set(paths)) == len(paths)
    assert [weight.path for weight in model.weights] == paths
    model.save(tmp_path / "model.h5")
    loaded = dnn.models.load_model(tmp_path / "model.h5", {"Unnamed": Unnamed})
    assert [weight.path for weight in loaded.weights] == paths


def test_paths_that_collide_are_lengthened_as_in_keras():
    x = inputs = dnn.Input((3, 4))
    for _ in range(2):
        x = layers.MultiHeadAttention(1, 2)(x, x)
    paths = [weight.path for weight in dnn.Model(inputs, layers.Dense(1)(x)).weights]
    assert paths[::8] == [
        "multi_head_attention/query/kernel",
        "multi_head_attention_1/query/kernel",
        "dense/kernel",
    ]
