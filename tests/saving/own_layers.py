"""Layers as users write them, each with changes that users make, and seeded models of them.

All take four features and give four. Whatever they draw differs in each process.
"""

import collections
import dataclasses
import enum
import functools
import logging
import random
import re
import threading
import types

import numpy as np
import scipy.sparse

import dnn
from dnn import layers, ops

X = np.random.default_rng(0).normal(size=(6, 4)).astype("float32")


def drawn(*shape):
    return np.random.default_rng().normal(size=shape).astype("float32") / 2


def negated(x):
    return -x


class Private(dnn.Layer):
    changes = ("layer._basis[0] = 1", "layer._basis = drawn(4, 4)", "layer._shift += 1")

    def build(self, shape):
        self._basis, self._shift = drawn(shape[-1], 4), random.SystemRandom().random()

    def call(self, x):
        return x @ self._basis + self._shift


class Nested(dnn.Layer):
    changes = (
        "layer.tables['all'].append(drawn(4))",
        "layer.tables['all'].pop()",
        "layer.order.reverse()",
    )

    def __init__(self):
        super().__init__()
        self.tables = {"all": [drawn(4), drawn(4)], (1, 2): (dnn.Tensor(drawn(4)),)}
        self.order, self.waves = random.SystemRandom().sample(range(4), 4), np.exp(1j * drawn(4))

    def call(self, x):
        x = ops.take(x, np.array(self.order), axis=1) + self.waves.real.astype("float32")
        return x + sum(self.tables["all"]) + self.tables[1, 2][0]


class Mode(enum.Enum):
    UP, DOWN = 1, -1


@dataclasses.dataclass(frozen=True, slots=True)
class Options:
    gain: float = 1.0


Range = collections.namedtuple("Range", "low high")


class Settings(dnn.Layer):
    changes = (
        "layer.settings['gain'] = 3",
        "layer.settings.update(bias=0.5)",
        "layer.options = dataclasses.replace(layer.options, gain=2.0)",
        "layer.space.inner['shift'] = 2",
        "layer.mode = Mode.DOWN",
        "layer.range = layer.range._replace(high=0.1)",
        "layer.extra = 4",
        "layer.flags.add('square')",
    )

    def __init__(self, settings=None):
        super().__init__()
        self.settings, self.options, self.mode = settings or {"gain": 1}, Options(), Mode.UP
        self.space, self.range = types.SimpleNamespace(inner={"shift": 0}), Range(-9, 9)
        self.flags, self.log, self._lock = set(), logging.getLogger("settings"), threading.Lock

    def call(self, x):
        x = x * self.settings["gain"] * self.options.gain * self.mode.value
        x += self.settings.get("bias", 0) + self.space.inner["shift"] + getattr(self, "extra", 0)
        return ops.clip(x * x if "square" in self.flags else x, *self.range)


class Functions(dnn.Layer):
    changes = (
        "layer.steps.reverse()",
        "layer.steps.pop(0)",
        "layer.steps.append(negated)",
        "layer.steps[0] = ops.sin",
        "layer.steps[0] = layer.halved",
        "layer.steps[0] = lambda x: x + 1",
        "layer.shared['gain'] = 2",
    )

    def __init__(self):
        super().__init__()
        basis, shift, self.shared = drawn(4, 4), drawn(4), (shared := {"gain": 1})
        self.dense, self.inner = layers.Dense(4), layers.Lambda(lambda x: x + shift)
        self.steps = [lambda x: x @ basis * shared["gain"], lambda x: self.dense(x)]
        self.steps += [functools.partial(ops.add, drawn(4))]
        self.steps += [random.SystemRandom().choice([ops.tanh, ops.relu, ops.cos])]

    def halved(self, x):
        return x / 2

    def call(self, x):
        x = self.inner(x) + self.dense(x)
        for step in self.steps:
            x = step(x)
        return x


class Blocks(dnn.Layer):
    changes = (
        "layer.blocks.reverse()",
        "layer.blocks.pop(0)",
        "layer.blocks.insert(1, layers.Dense(4, 'elu'))",
        "layer.blocks.append(Private())",
        "layer.blocks[0].activation = ops.sin",
        "layer.blocks[0].activation = lambda x: x",
        "layer.last.arguments['by'] = 5.0",
    )

    def __init__(self):
        super().__init__()
        self.blocks = [layers.Dense(4, "tanh"), layers.Dense(4, "softplus"), Private()]
        self.scaling = layers.Rescaling(float(drawn()))
        self.last = layers.Lambda(lambda x, by: x * by, arguments={"by": 1.0})

    def call(self, x):
        for block in self.blocks:
            x = block(x)
        return self.last(self.scaling(x))


class Lazy(dnn.Layer):
    """Its first call draws, and its training counts."""

    changes = ("layer(X, training=True)",)
    steps = 0

    def __init__(self):
        super().__init__()
        self.basis, self.mean, self.recent = None, ops.zeros(4), collections.deque(maxlen=2)
        self.cache, self.outputs = {}, []

    def call(self, x, training=False):
        if self.basis is None:
            self.basis = drawn(4, 4)
        if training:
            self.steps += 1
            self.mean = ops.stop_gradient(0.5 * self.mean + ops.mean(x, 0))
            self.recent.append(drawn(4))
        self.cache.setdefault(x.shape[1:], re.compile("a"))
        self.last = y = (x - self.mean) @ self.basis + self.steps + sum(self.recent)
        self.outputs.append(ops.stop_gradient(y))
        return y


class Helper:
    def __init__(self):
        self.gains = drawn(4)

    def apply(self, x):
        return x * self.gains


class Objects(dnn.Layer):
    changes = (
        "layer.options.gain = 3",
        "layer.adapt(X)",
        "layer.sparse.data[:] = 1",
        "layer.apply.__self__.gains += 1",
    )

    def __init__(self, options):
        super().__init__()
        self.options, self.apply, self._mean = options, Helper().apply, 0
        self.sparse, self.rng = scipy.sparse.csr_array(drawn(4, 4)), np.random.default_rng()
        for i in range(2):
            setattr(self, f"_shift{i}", self.rng.random())

    def adapt(self, x):
        self._mean = x.mean(0)

    def call(self, x):
        x = self.apply(x - self._mean) @ self.sparse.toarray() * self.options.gain
        return x + sum(getattr(self, f"_shift{i}") for i in range(2))


@dataclasses.dataclass
class Gain:
    gain: float = 1.0


class OwnConfig(layers.Dense):
    changes = ("layer.gain = 7.0", "layer.activation = dnn.activations.tanh")

    def __init__(self, gain=2.0, **kwargs):
        super().__init__(**{"units": 4} | kwargs)
        self.gain = gain

    def call(self, x):
        return super().call(x) * self.gain

    def get_config(self):
        return {"gain": self.gain, **super().get_config()}


class Wide(dnn.Layer):
    """Its `get_config` forgets an argument, and its width may be changed before the build."""

    changes = ("layer.built or setattr(layer, 'width', 3)",)

    def __init__(self, activation="relu"):
        super().__init__()
        self.width, self.act = 2, layers.Activation(activation)

    def build(self, shape):
        self.down, self.up = self.add_weight((4, self.width)), self.add_weight((self.width, 4))

    def call(self, x):
        return self.act(x @ self.down) @ self.up

    def get_config(self):
        return {}


class Chain(dnn.Model):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


KINDS = [Private, Nested, Settings, Functions, Blocks, Lazy, Objects, OwnConfig, Wide]
CUSTOM = {each.__name__: each for each in [*KINDS, Chain, Gain, negated]}


def made(kind):
    return kind(*{Wide: ["tanh"], Objects: [Gain()]}.get(kind, []))


def change(layer, text):
    exec(text, globals() | {"layer": layer})


def joined(parts, form):
    if form == "functional":
        x = dnn.Input((4,))
        return dnn.Model(x, functools.reduce(lambda y, part: part(y) + x, parts, x))
    return Chain(parts) if form == "subclass" else dnn.Sequential([dnn.Input((4,)), *parts])


def seeded(seed):
    """Return a model that has been changed and trained, and whether a change was a lambda."""
    source, texts = random.Random(seed), []
    parts = [made(kind) for kind in source.choices(KINDS, k=3)]

    def change_some(allowed):
        for part in parts:
            if source.random() < 0.7 and allowed(text := source.choice(part.changes)):
                change(part, text)
                texts.append(text)

    change_some(
        lambda text: (
            "_basis" not in text and "_shift" not in text and "X" not in text and "[0]" not in text
        )
    )
    model = joined(
        [*parts, layers.Dense(4)], source.choice(["functional", "subclass", "sequential"])
    )
    model.compile(dnn.optimizers.SGD(1e-3, clipnorm=1), "mse")
    if source.random() < 0.5:
        model.train_on_batch(X, X)
    model(X)
    change_some(lambda text: "activation" not in text or not any("blocks." in x for x in texts))
    return model, any("lambda" in text for text in texts)
